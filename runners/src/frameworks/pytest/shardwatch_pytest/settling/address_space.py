"""Tells cheaply whether the process may have loaded a library since the last time."""

from __future__ import annotations

import sys
from os import O_RDONLY, getpid

from ..transport.system import system


class AddressSpace:
    def __init__(self) -> None:
        self.size = b""
        # The file stays open, since to open it takes longer than to read it.
        self.file = 0
        # A forked copy must open its own.
        self.files_process = 0
        # This opens it before any test can patch `os`.
        self.read_size()

    def may_have_changed(self) -> bool:
        earlier = self.size
        self.size = self.read_size()
        return not self.size or self.size != earlier

    def read_size(self) -> bytes:
        """Empty where the system does not tell."""
        if sys.platform != "linux":
            return b""
        try:
            if self.files_process != getpid():
                self.file = system.open_out_of_the_way("/proc/self/statm", O_RDONLY)
                self.files_process = getpid()
            return system.read_at(self.file, 64, 0).partition(b" ")[0]
        except OSError:
            return b""
