"""How a process reaches shardwatch on Windows: by files that are only added to, each
with an event that says when.

Every function that is needed later is bound early, since tests may patch anything.
"""

from __future__ import annotations

import sys

assert sys.platform == "win32"

import ctypes
import io
import itertools
import msvcrt
import os
from ctypes.wintypes import BOOL, DWORD, HANDLE, LPCWSTR, LPVOID
from os import lseek, read, write
from pathlib import Path
from typing import Any

from . import dumps

# Windows has no signals. shardwatch gets the stacks by raising an exception in here.
STACK_SIGNAL = 0
INTERRUPT_SIGNAL: int | None = None

CAN_BYPASS_WRAPPERS = False
FILE_APPEND_DATA = 0x4
SHARE_ALL = 0x7
OPEN_EXISTING = 3
INVALID_HANDLE = HANDLE(-1).value
# A request is read after this long even if its event was missed.
LONGEST_WAIT = 1.0

HIGH_DESCRIPTORS = itertools.count(700)
# A copy of our own, since the types that are set on its functions are shared.
KERNEL = ctypes.WinDLL("kernel32", use_last_error=True)


def declare(name: str, result: Any, *parameters: Any) -> Any:
    function = KERNEL[name]
    function.restype = result
    function.argtypes = parameters
    return function


create_event = declare("CreateEventW", HANDLE, LPVOID, BOOL, BOOL, LPCWSTR)
set_event = declare("SetEvent", BOOL, HANDLE)
wait_for_event = declare("WaitForSingleObject", DWORD, HANDLE, DWORD)
create_file = declare(
    "CreateFileW", HANDLE, LPCWSTR, DWORD, DWORD, LPVOID, DWORD, DWORD, HANDLE
)


def read_at(descriptor: int, count: int, position: int) -> bytes:
    lseek(descriptor, position, os.SEEK_SET)
    return read(descriptor, count)


def write_at(descriptor: int, data: bytes, position: int) -> int:
    lseek(descriptor, position, os.SEEK_SET)
    return write(descriptor, data)


def copy_out_of_the_way(descriptor: int) -> int:
    """Copies a descriptor to a high number, which tests that close or reuse low
    descriptors leave alone.
    """
    return os.dup2(descriptor, next(HIGH_DESCRIPTORS), inheritable=False)


def move_out_of_the_way(low: int) -> int:
    high = copy_out_of_the_way(low)
    os.close(low)
    return high


def open_out_of_the_way(path: str | Path, flags: int) -> int:
    return move_out_of_the_way(os.open(path, flags | os.O_BINARY, 0o600))


def make_own_pipes(folder: Path) -> None:
    (folder / "requests").touch()


def prepare_process() -> None:
    """Has tests print in UTF-8, as under pytest's own capture. Python would write to a
    pipe in an old code page, and fail on most of the world's letters.
    """
    os.environ.pop("SHARDWATCH_RUNNER_PID", None)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")


def event_of(path: Path) -> int:
    """shardwatch names it in the same way."""
    name = "/".join(("shardwatch", *path.parts[-3:]))
    event: int | None = create_event(None, False, False, name)
    if event is None:
        raise ctypes.WinError(ctypes.get_last_error())
    return event


class EventPipe:
    def __init__(self, path: Path) -> None:
        self._event = event_of(path)
        # Only so is each write added whole. C's way is to seek first.
        handle = create_file(
            str(path), FILE_APPEND_DATA, SHARE_ALL, None, OPEN_EXISTING, 0, None
        )
        if handle == INVALID_HANDLE:
            raise ctypes.WinError(ctypes.get_last_error())
        self._file = move_out_of_the_way(msvcrt.open_osfhandle(handle, os.O_WRONLY))

    def write(self, data: bytes) -> None:
        while data:
            data = data[write(self._file, data) :]
        set_event(self._event)

    def write_shared(self, data: bytes) -> None:
        self.write(data)


class RequestPipe:
    def __init__(self, path: Path, is_first_to_open: bool) -> None:
        self._event = event_of(path)
        self._file = open_out_of_the_way(path, os.O_RDONLY)
        self._position = 0
        self._unread = b""

    def read(self) -> bytes:
        """Waits for some bytes. If shardwatch goes, its job ends this process."""
        while not self.has_more_within(LONGEST_WAIT):
            pass
        more = self._unread
        self._unread = b""
        return more

    def has_more_within(self, seconds: float) -> bool:
        if not self._has_more():
            wait_for_event(self._event, round(seconds * 1000))
        return self._has_more()

    def _has_more(self) -> bool:
        if not self._unread:
            self._unread = read_at(self._file, 1 << 16, self._position)
            self._position += len(self._unread)
        return bool(self._unread)


class Stacks:
    """Has Python's stacks written to a file at any exception of Windows'."""

    def __init__(self, path: Path, is_rank: bool) -> None:
        self._file = open_out_of_the_way(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)

    def catch_crashes(self) -> None:
        dumps.enable(self._file)
