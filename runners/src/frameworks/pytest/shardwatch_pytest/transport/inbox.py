"""The controller's end of its channel.

Results come through a file, so that shardwatch never waits for the controller. What a
worker is waiting for comes through a pipe, and goes first.
"""

from __future__ import annotations

import json
import os
import time
from pathlib import Path

from .channel import Channel, Message
from .system import system

# Reading results in batches saves waking up for each.
PAUSE_SECONDS = 0.1
PROGRESS_SECONDS = 0.1
BEGIN = b"begin\n"


class Inbox(Channel):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self._results = os.fdopen(
            system.open_out_of_the_way(folder / "results", os.O_RDONLY), "rb"
        )
        self._requests = system.RequestPipe(folder / "requests", False)
        self._unread_requests = b""
        self._partial_result = b""
        self._bytes_read = 0
        self._bytes_told = 0
        self._told_at = 0.0

    def wait_for_leave_to_begin(self) -> None:
        """shardwatch gives that once it has read all that was printed so far."""
        while BEGIN not in self._unread_requests:
            self._read_requests()
        self._unread_requests = self._unread_requests.replace(BEGIN, b"")

    def _read_requests(self) -> None:
        more = self._requests.read()
        if not more:
            self.exit_now(1)
        self._unread_requests += more

    def receive(self) -> Message:
        pause = 0.0
        while True:
            if pause or time.monotonic() > self._told_at + PROGRESS_SECONDS:
                self._tell_progress()
            line = self._next_request(pause) or self._next_result()
            if line:
                message: Message = json.loads(line)
                return message
            pause = PAUSE_SECONDS

    def _next_request(self, pause: float) -> bytes:
        """An empty line only says that there is a result to read."""
        if b"\n" not in self._unread_requests and self._requests.has_more_within(pause):
            self._read_requests()
        line, end, rest = self._unread_requests.partition(b"\n")
        if not end:
            return b""
        self._unread_requests = rest
        return line

    def _next_result(self) -> bytes:
        line = self._partial_result + self._results.readline()
        if not line.endswith(b"\n"):
            # Some C libraries read no further, once at a file's end, until they seek.
            os.lseek(self._results.fileno(), 0, os.SEEK_CUR)
            self._partial_result = line
            return b""
        self._partial_result = b""
        self._bytes_read += len(line)
        return line

    def _tell_progress(self) -> None:
        if self._bytes_read > self._bytes_told:
            self._bytes_told = self._bytes_read
            self._told_at = time.monotonic()
            self.send({"event": "progress", "read": self._bytes_read})
