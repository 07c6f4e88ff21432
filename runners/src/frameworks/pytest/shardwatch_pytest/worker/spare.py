"""Lets a spare worker import the slow GPU libraries before it is needed.

A worker notes which of them it has imported, from where and with which variables. A
spare imports the same, and waits. None of the suite's own code runs until it is woken.
"""

from __future__ import annotations

import json
import os
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ..transport.system import system

# Each is slow to import, and its import makes no context on a device.
LIBRARIES = {"cupy", "jax", "numba", "tensorflow", "torch"}

# A variable that is not set has `None`.
Variables = dict[str, "str | None"]


class LibraryImports:
    """A finder that finds nothing, and a plugin."""

    def __init__(self, file: str, first_variables: dict[str, str]) -> None:
        self.file = file
        self.first_variables = first_variables
        self.unnoted: dict[str, Variables] = {}
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, *_place: Any) -> None:
        if name in LIBRARIES:
            now = os.environ
            self.unnoted[name] = {
                variable: now.get(variable)
                for variable in {*now, *self.first_variables}
                if now.get(variable) != self.first_variables.get(variable)
            }

    def pytest_runtest_logstart(self) -> None:
        for name, variables in self.unnoted.items():
            # A search may have been all, and a test may have put a mock there.
            origin = getattr(sys.modules.get(name), "__file__", None)
            if isinstance(origin, str):
                self.note({"name": name, "origin": origin, "variables": variables})
        self.unnoted.clear()

    def note(self, library: dict[str, Any]) -> None:
        try:
            with open(self.file, "a") as file:
                file.write(json.dumps(library) + "\n")
        except OSError:
            # That costs only the spare.
            pass


def wait_if_spare(folder: Path) -> None:
    libraries = folder / "libraries"
    if not libraries.exists():
        return
    wake = system.RequestPipe(folder / "wake", False)
    for line in libraries.read_text().splitlines():
        import_library(**json.loads(line))
    if not wake.read():
        os._exit(1)


def import_library(name: str, origin: str, variables: Variables) -> None:
    spec = find_spec(name)
    if spec is None or spec.origin != origin:
        return
    earlier = {variable: os.environ.get(variable) for variable in variables}
    set_variables(variables)
    import_module(name)
    set_variables(earlier)


def set_variables(variables: Variables) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
