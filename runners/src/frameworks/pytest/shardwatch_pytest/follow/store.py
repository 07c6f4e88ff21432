"""What a harness's processes keep for the one that takes over from them."""

from __future__ import annotations

import contextlib
import marshal
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..transport.system import system
from . import environment


class Store:
    """Each process adds plain values to a file of its own."""

    def __init__(self, harness: str, kind: str = "results") -> None:
        self.folder = Path(environment.LINE_FOLDER, f"{kind}-{harness}")
        self.folder.mkdir(exist_ok=True)
        path = self.folder / f"{time.time_ns()}-{os.getpid()}"
        self._file = system.open_out_of_the_way(path, os.O_WRONLY | os.O_CREAT)
        # Bound now, since a test may patch it.
        self._write = os.write

    def add(self, value: Any) -> None:
        data = marshal.dumps(value)
        while data:
            data = data[self._write(self._file, data) :]

    def read(self) -> Iterator[Any]:
        """The values of all processes, the latest process's last."""
        for path in sorted(self.folder.iterdir()):
            with path.open("rb") as file, contextlib.suppress(EOFError):
                while True:
                    yield marshal.load(file)

    def close(self) -> None:
        os.close(self._file)
