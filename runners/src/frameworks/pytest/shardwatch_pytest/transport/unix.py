"""How a process reaches shardwatch on Linux and macOS: by named pipes and signals.

Every function that is needed later is bound early, since tests may patch anything.
"""

from __future__ import annotations

import sys

assert sys.platform != "win32"

import contextlib
import faulthandler
import fcntl
import os
import resource
import select
import signal
from pathlib import Path

from . import dumps

# Signals that hardly any program uses.
if sys.platform == "darwin":
    STACK_SIGNAL: int = signal.SIGINFO
    INTERRUPT_SIGNAL: int | None = signal.SIGEMT
else:
    STACK_SIGNAL: int = signal.SIGRTMIN + 7
    INTERRUPT_SIGNAL: int | None = signal.SIGRTMIN + 8

CAN_BYPASS_WRAPPERS = True
PR_SET_PTRACER = 0x59616D61
STANDARD_ERROR = 2
HIGH_DESCRIPTOR = 700
SPARE_DESCRIPTORS = 32

read_at = os.pread
write_at = os.pwrite


def copy_out_of_the_way(descriptor: int) -> int:
    """Copies a descriptor to a high number, which tests that close or reuse low
    descriptors leave alone.
    """
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    lowest = (
        HIGH_DESCRIPTOR
        if limit < 0
        else max(3, min(HIGH_DESCRIPTOR, limit - SPARE_DESCRIPTORS))
    )
    return fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, lowest)


def open_out_of_the_way(path: str | Path, flags: int) -> int:
    low = os.open(path, flags, 0o600)
    high = copy_out_of_the_way(low)
    os.close(low)
    return high


def open_crash_pipe(path: Path) -> int | None:
    """Opens the pipe in which a crash waits for its native stacks to be taken.

    It holds one packet, so `faulthandler`'s second write waits for the keeper.
    """
    if sys.platform != "linux":
        return None
    try:
        pipe = open_out_of_the_way(path, os.O_WRONLY | os.O_NONBLOCK)
        fcntl.fcntl(pipe, fcntl.F_SETFL, os.O_DIRECT)
    except OSError:
        return None
    return pipe


def make_own_pipes(folder: Path) -> None:
    os.mkfifo(folder / "requests")
    keeper = open_crash_pipe(folder.parent / "crashes")
    if keeper is not None:
        os.mkfifo(folder / "crashes")
        # Nothing can open a pipe for writing before it has a reader.
        open_out_of_the_way(folder / "crashes", os.O_RDONLY | os.O_NONBLOCK)
        os.write(keeper, f"Listen also in {folder.name}".encode())
        os.close(keeper)


def prepare_process() -> None:
    """Under Yama only ancestors may attach.

    The keeper lifts that for its child, but not behind a wrapper.
    """
    runner = os.environ.pop("SHARDWATCH_RUNNER_PID", None)
    if runner and os.path.exists("/proc/sys/kernel/yama"):
        with contextlib.suppress(ImportError, OSError, AttributeError):
            import ctypes

            ctypes.CDLL(None).prctl(
                PR_SET_PTRACER, ctypes.c_ulong(int(runner)), 0, 0, 0
            )


class EventPipe:
    def __init__(self, path: Path) -> None:
        self._write = os.write
        self._flock = fcntl.flock
        self._pipe = open_out_of_the_way(path, os.O_WRONLY)
        # macOS cannot lock a pipe.
        self._folder = open_out_of_the_way(path.parent, os.O_RDONLY)

    def write(self, data: bytes) -> None:
        while data:
            data = data[self._write(self._pipe, data) :]

    def write_shared(self, data: bytes) -> None:
        """Writes where other processes do too, which only keeps short lines whole."""
        self._flock(self._folder, fcntl.LOCK_EX)
        try:
            self.write(data)
        finally:
            self._flock(self._folder, fcntl.LOCK_UN)


class RequestPipe:
    def __init__(self, path: Path, is_first_to_open: bool) -> None:
        self._read = os.read
        self._select = select.select
        access = os.O_RDWR if is_first_to_open else os.O_RDONLY
        self._pipe = open_out_of_the_way(path, access)

    def read(self) -> bytes:
        """Waits for some bytes. There are none once shardwatch has gone."""
        return self._read(self._pipe, 1 << 16)

    def has_more_within(self, seconds: float) -> bool:
        readable, _, _ = self._select([self._pipe], [], [], seconds)
        return bool(readable)


class Stacks:
    """Has Python's stacks written to a file, at a signal and in a crash."""

    def __init__(self, path: Path, is_rank: bool) -> None:
        self._is_rank = is_rank
        file = open_out_of_the_way(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        self._crashes = open_crash_pipe(path.with_name("crashes")) or file
        faulthandler.register(STACK_SIGNAL, file)
        if is_rank:
            # With this a launcher ends the other ranks when one has died.
            faulthandler.register(signal.SIGTERM, file, chain=True)
        os.register_at_fork(after_in_child=self._leave_crash_pipe)

    def catch_crashes(self) -> None:
        dumps.enable(self._crashes)

    def _leave_crash_pipe(self) -> None:
        """A forked child must die at once. While it waited, another of its threads
        could exit, and its parent would see a success.
        """
        self._crashes = STANDARD_ERROR
        if self._is_rank:
            faulthandler.unregister(signal.SIGTERM)
        if faulthandler.is_enabled():
            self.catch_crashes()
