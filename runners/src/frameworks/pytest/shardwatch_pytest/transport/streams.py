"""Keeps standard output and error leading to shardwatch, whatever a wrapper or a
test does with them.
"""

from __future__ import annotations

import contextlib
import os
import sys

from . import pipelines
from .system import system

DESCRIPTORS = (1, 2)


class Bypass:
    """Leads output past a wrapper's pipe or file.

    A filter passes a test's output on late, when it would be taken for a later test's.
    """

    def __init__(self, pipe: str) -> None:
        self._dup2 = os.dup2
        self._write = os.write
        ours = os.open(pipe, os.O_WRONLY)
        diverted = [
            descriptor
            for descriptor in DESCRIPTORS
            if system.CAN_BYPASS_WRAPPERS and not os.path.sameopenfile(descriptor, ours)
        ]
        self._originals = [
            (system.copy_out_of_the_way(descriptor), descriptor)
            for descriptor in diverted
        ]
        for descriptor in diverted:
            os.dup2(ours, descriptor)
        os.close(ours)

    def is_needed(self) -> bool:
        return bool(self._originals)

    def rewriting_filter(self) -> str | None:
        """A program that it leads past, and that may have redacted the output."""
        filters = (pipelines.rewriting_filter(copy) for copy, _ in self._originals)
        return next(filter(None, filters), None)

    def write_line(self, text: str) -> None:
        with contextlib.suppress(OSError):
            self._write(1, f"{text}\n".encode())

    def end(self) -> None:
        """The wrapper still gets pytest's closing summary."""
        for original, descriptor in self._originals:
            with contextlib.suppress(OSError):
                self._dup2(original, descriptor)


class Streams:
    """Puts standard output and error back between tests, as pytest's own capture
    would.
    """

    def __init__(self) -> None:
        self._dup2 = os.dup2
        self._objects = (sys.stdout, sys.stderr)
        self._copies = [
            (system.copy_out_of_the_way(descriptor), descriptor)
            for descriptor in DESCRIPTORS
        ]

    def restore(self) -> None:
        sys.stdout, sys.stderr = self._objects
        for copy, descriptor in self._copies:
            with contextlib.suppress(OSError):
                self._dup2(copy, descriptor)
