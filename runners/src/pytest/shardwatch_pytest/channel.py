"""Talks to shardwatch from a process whose tests may patch anything.

Every function that is needed later is bound here, before any test code is imported.
"""

from __future__ import annotations

import contextlib
import faulthandler
import fcntl
import json
import os
import resource
import signal
import sys
import threading
from collections.abc import Generator
from pathlib import Path
from typing import Any

Message = dict[str, Any]
# What a hook with `hookwrapper=True` returns.
Wrapper = Generator[None, Any, None]

STACK_SIGNAL = signal.SIGRTMIN + 7
PR_SET_PTRACER = 0x59616D61
STANDARD_ERROR = 2
HIGH_DESCRIPTOR = 700
SPARE_DESCRIPTORS = 32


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


def open_crash_pipe(path: str) -> int | None:
    """Opens the pipe in which a crash waits for its native stacks to be taken.

    It holds one packet, so `faulthandler`'s second write waits for the keeper.
    """
    try:
        pipe = open_out_of_the_way(path, os.O_WRONLY | os.O_NONBLOCK)
        fcntl.fcntl(pipe, fcntl.F_SETFL, os.O_DIRECT)
    except OSError:
        return None
    return pipe


def make_rank_folder(shared: Path, rank: int) -> Path:
    """Makes for a further rank what shardwatch has made for the first."""
    folder = shared / f"rank-{rank}"
    folder.mkdir()
    os.mkfifo(folder / "requests")
    (folder / "mail").touch()
    keeper = open_crash_pipe(str(shared / "crashes"))
    if keeper is not None:
        os.mkfifo(folder / "crashes")
        # Nothing can open a pipe for writing before it has a reader.
        open_out_of_the_way(folder / "crashes", os.O_RDONLY | os.O_NONBLOCK)
        os.write(keeper, f"Listen also in {folder.name}".encode())
        os.close(keeper)
    return folder


class Channel:
    """Sends events as lines of JSON through a named pipe."""

    def __init__(
        self, folder: str | Path, stacks: str, rank: int | None = None
    ) -> None:
        self.rank = rank
        self.own_folder = make_rank_folder(Path(folder), rank) if rank else Path(folder)
        self._prefix = b"" if rank is None else b"%d" % rank
        self.getpid = os.getpid
        self.exit_now = os._exit
        self._write = os.write
        self._flock = fcntl.flock
        self._encode = json.JSONEncoder(ensure_ascii=False).encode
        self._lock = threading.Lock()
        self.pid = os.getpid()
        self._events = open_out_of_the_way(os.path.join(folder, "events"), os.O_WRONLY)
        self._stacks = open_out_of_the_way(
            self.own_folder / stacks, os.O_WRONLY | os.O_CREAT | os.O_APPEND
        )
        self._crashes = (
            open_crash_pipe(str(self.own_folder / "crashes")) or self._stacks
        )
        faulthandler.register(STACK_SIGNAL, self._stacks)
        if rank is not None:
            # With this a launcher ends the other ranks when one has died.
            faulthandler.register(signal.SIGTERM, self._stacks, chain=True)
        self.catch_crashes()
        os.register_at_fork(after_in_child=self._leave_crash_pipe)
        allow_debuggers()

    def catch_crashes(self) -> None:
        """Has a crash write the Python stacks where shardwatch reads them.

        pytest points them elsewhere at times.
        """
        faulthandler.enable(self._crashes)

    def _leave_crash_pipe(self) -> None:
        """A forked child must die at once. While it waited, another of its threads
        could exit, and its parent would see a success.
        """
        self._crashes = STANDARD_ERROR
        if self.rank is not None:
            faulthandler.unregister(signal.SIGTERM)
        if faulthandler.is_enabled():
            self.catch_crashes()

    def encode(self, message: object) -> bytes:
        return self._encode(message).encode("utf-8", "replace") + b"\n"

    def send(self, *messages: Message) -> None:
        if self.rank is None:
            with self._lock:
                self._write_all(messages)
        else:
            self.send_shared(*messages)

    def _write_all(self, messages: tuple[Message, ...]) -> None:
        data = b"".join([self._prefix + self.encode(message) for message in messages])
        while data:
            data = data[self._write(self._events, data) :]

    def send_notes(self, notes: list[str]) -> None:
        self.send(*({"event": "note", "text": text} for text in notes))

    def send_from_handler(self, message: Message) -> None:
        """Sends a short message from a signal's handler, which cannot wait for the
        lock.
        """
        self._write_all((message,))

    def send_shared(self, *messages: Message) -> None:
        """Sends where other processes write too, which only keeps short lines whole."""
        with self._lock:
            self._flock(self._events, fcntl.LOCK_EX)
            try:
                self._write_all(messages)
            finally:
                self._flock(self._events, fcntl.LOCK_UN)


class Conversation(Channel):
    """A channel that also takes requests, and keeps a file saying where the worker
    is.
    """

    def __init__(self, shared_folder: Path, rank: int | None) -> None:
        super().__init__(shared_folder, "stacks", rank)
        folder = self.own_folder
        self._read = os.read
        self._pwrite = os.pwrite
        self._decode = json.JSONDecoder().decode
        # A further rank opens its pipe before shardwatch does, and must not wait.
        access = os.O_RDWR if rank else os.O_RDONLY
        self._requests = open_out_of_the_way(folder / "requests", access)
        self._position = open_out_of_the_way(
            os.path.join(folder, "position"), os.O_WRONLY | os.O_CREAT
        )
        self._mail = open_out_of_the_way(folder / "mail", os.O_RDONLY)
        self._pread = os.pread
        self._unread = b""
        self._put_off: list[Message] = []

    def receive(self) -> Message:
        return self._put_off.pop(0) if self._put_off else self._read_request()

    def receive_mail(self) -> str:
        """Waits for a text that may be too long for the pipe."""
        while (request := self._read_request())["do"] != "read":
            self._put_off.append(request)
        return self._pread(self._mail, request["bytes"], 0).decode()

    def _read_request(self) -> Message:
        while b"\n" not in self._unread:
            more = self._read(self._requests, 1 << 16)
            if not more:
                self.exit_now(1)
            self._unread += more
        line, _, self._unread = self._unread.partition(b"\n")
        request: Message = self._decode(line.decode())
        return request

    def answer(self, *messages: Message, last: bool, calls: str) -> None:
        """Ends a request.

        A forked copy of the worker that has strayed back into pytest ends instead.
        """
        if self.getpid() != self.pid:
            self.exit_now(0)
        self.send(*messages, {"event": "done", "last": last, "calls": calls})

    def write_position(
        self, phase: str, line: int | None, needs: list[Message] | None
    ) -> None:
        """Overwrites the position file.

        Only its first line counts, so what follows may be stale.
        """
        listed = self.encode(needs)[:-1] if needs else b"[]"
        text = b'{"phase": "%s", "line": %s, "needs": %s}\n' % (
            phase.encode(),
            b"%d" % line if line else b"null",
            listed,
        )
        self._pwrite(self._position, text, 0)


def allow_debuggers() -> None:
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


def hide_from_children() -> None:
    """Takes the plugin off the paths that tests and their subprocesses see."""
    ours = os.path.dirname(os.path.dirname(__file__))
    rest = [
        entry
        for entry in os.environ.pop("PYTHONPATH", ours).split(os.pathsep)
        if entry != ours
    ]
    if rest:
        os.environ["PYTHONPATH"] = os.pathsep.join(rest)
    sys.path[:] = [entry for entry in sys.path if entry != ours]
