"""Talks to shardwatch from a process whose tests may patch anything.

Every function that is needed later is bound here, before any test code is imported.
"""

from __future__ import annotations

import json
import os
import sys
import threading
from collections.abc import Generator
from pathlib import Path
from typing import Any

from .. import SEARCH_FOLDER
from .system import system

Message = dict[str, Any]
# What a hook with `hookwrapper=True` returns.
Wrapper = Generator[None, Any, None]


def make_own_folder(shared: Path, name: str) -> Path:
    """Makes for a further process what shardwatch has made for the first."""
    folder = shared / name
    folder.mkdir()
    (folder / "mail").touch()
    system.make_own_pipes(folder)
    return folder


class Channel:
    """Sends events as lines of JSON through a named pipe."""

    def __init__(
        self, folder: Path, rank: int | None = None, own_name: str | None = None
    ) -> None:
        self.rank = rank
        own_name = f"rank-{rank}" if rank else own_name
        self.own_folder = make_own_folder(folder, own_name) if own_name else folder
        self._prefix = b"" if rank is None else b"%d" % rank
        self.getpid = os.getpid
        self.exit_now = os._exit
        self._encode = json.JSONEncoder(ensure_ascii=False).encode
        self._lock = threading.Lock()
        self.pid = os.getpid()
        self._events = system.EventPipe(Path(folder, "events"))
        self._stacks = system.Stacks(self.own_folder / "stacks", rank is not None)
        self.catch_crashes()
        system.prepare_process()

    def catch_crashes(self) -> None:
        """Has a crash write the Python stacks where shardwatch reads them.

        pytest points them elsewhere at times.
        """
        self._stacks.catch_crashes()

    def encode(self, message: object) -> bytes:
        return self._encode(message).encode("utf-8", "replace") + b"\n"

    def send(self, *messages: Message) -> None:
        if self.rank is None:
            with self._lock:
                self._events.write(self._lines(messages))
        else:
            self.send_shared(*messages)

    def _lines(self, messages: tuple[Message, ...]) -> bytes:
        return b"".join([self._prefix + self.encode(message) for message in messages])

    def send_notes(self, notes: list[str]) -> None:
        self.send(*({"event": "note", "text": text} for text in notes))

    def send_from_handler(self, message: Message) -> None:
        """Sends a short message from a signal's handler, which cannot wait for the
        lock.
        """
        self._events.write(self._lines((message,)))

    def send_shared(self, *messages: Message) -> None:
        """Sends where other processes write too."""
        with self._lock:
            self._events.write_shared(self._lines(messages))


class Conversation(Channel):
    """A channel that also takes requests, and keeps a file saying where the worker
    is.
    """

    def __init__(
        self, shared_folder: Path, rank: int | None, own_name: str | None = None
    ) -> None:
        super().__init__(shared_folder, rank, own_name)
        folder = self.own_folder
        self._decode = json.JSONDecoder().decode
        # A process that has made its own pipe opens it first, and must not wait.
        self._requests = system.RequestPipe(
            folder / "requests", folder != shared_folder
        )
        self._position = system.open_out_of_the_way(
            folder / "position", os.O_WRONLY | os.O_CREAT
        )
        self._mail = system.open_out_of_the_way(folder / "mail", os.O_RDONLY)
        # The latest set-up steps and their JSON, since the next test's are the same.
        self._steps: list[Message] = []
        self._listed_steps = b"[]"
        self._unread = b""
        self._put_off: list[Message] = []

    def receive(self) -> Message:
        return self._put_off.pop(0) if self._put_off else self._read_request()

    def receive_mail(self) -> str:
        """Waits for a text that may be too long for the pipe."""
        while (request := self._read_request())["do"] != "read":
            self._put_off.append(request)
        return self.read_mail(request)

    def read_mail(self, notice: Message) -> str:
        return system.read_at(self._mail, notice["bytes"], 0).decode()

    def _read_request(self) -> Message:
        while b"\n" not in self._unread:
            more = self._requests.read()
            if not more:
                self.exit_now(1)
            self._unread += more
        line, _, self._unread = self._unread.partition(b"\n")
        request: Message = self._decode(line.decode())
        return request

    def answer(self, *messages: Message, **about: object) -> None:
        """Ends a request.

        A forked copy of the worker that has strayed back into pytest ends instead.
        """
        if self.getpid() != self.pid:
            self.exit_now(0)
        self.send(*messages, {"event": "done", **about})

    def write_position(
        self, phase: str, line: int | None, steps: list[Message] | None
    ) -> None:
        """Overwrites the position file.

        Only its first line counts, so what follows may be stale.
        """
        if steps and steps != self._steps:
            self._steps = steps
            self._listed_steps = self.encode(steps)[:-1]
        text = b'{"phase": "%s", "line": %s, "set_up": %s}\n' % (
            phase.encode(),
            b"%d" % line if line else b"null",
            self._listed_steps if steps else b"[]",
        )
        system.write_at(self._position, text, 0)


def hide_from_children() -> None:
    """Takes the plugin off the paths that tests and their subprocesses see."""
    ours = SEARCH_FOLDER
    rest = [
        entry
        for entry in os.environ.pop("PYTHONPATH", ours).split(os.pathsep)
        if entry != ours
    ]
    if rest:
        os.environ["PYTHONPATH"] = os.pathsep.join(rest)
    sys.path[:] = [entry for entry in sys.path if entry != ours]
