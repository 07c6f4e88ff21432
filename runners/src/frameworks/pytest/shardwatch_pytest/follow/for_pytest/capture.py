"""Has pytest capture into files with names, so that a crash does not take the dying
test's output with it.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any

from _pytest import capture

FILES = ("stdout", "stderr")


def keep_in_files(folder: Path) -> None:
    """The next two temporary files are those of the capture for the whole session."""
    module: Any = capture
    temporary_file = module.TemporaryFile
    start = module.CaptureManager.start_global_capturing
    names = iter(FILES)

    def named_file(**options: Any) -> Any:
        return open(folder / next(names), "w+b", **options)

    def start_with_named_files(manager: Any) -> None:
        module.CaptureManager.start_global_capturing = start
        module.TemporaryFile = named_file
        try:
            start(manager)
        finally:
            module.TemporaryFile = temporary_file

    module.CaptureManager.start_global_capturing = start_with_named_files
