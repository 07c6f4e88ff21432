"""Keeps one file's change of the current folder from reaching the next file."""

from __future__ import annotations

import contextlib
import os


class WorkingFolder:
    """Files are imported in the folder where pytest started.

    Tests run there too, unless a session or package fixture has moved them.
    """

    def __init__(self) -> None:
        # Bound now, since a test may patch them.
        self._getcwd = os.getcwd
        self._chdir = os.chdir
        self.start_here()

    def start_here(self) -> None:
        self._for_imports = self._getcwd()
        self._for_tests = self._for_imports

    def current(self) -> str:
        try:
            return self._getcwd()
        except OSError:
            return self._for_tests

    def run_tests_in(self, folder: str) -> None:
        self._for_tests = folder

    def go_to_imports(self) -> None:
        self._chdir(self._for_imports)

    def go_to_tests(self) -> None:
        if self._for_tests != self._for_imports:
            with contextlib.suppress(OSError):
                self._chdir(self._for_tests)
