"""One process's link to shardwatch: what it tells, and the questions that it asks."""

from __future__ import annotations

import os
import time
from pathlib import Path
from typing import Any

from ..transport.channel import Conversation, Message
from ..transport.system import system
from . import environment

# Output is sent in pieces of so many characters, which keeps each message short.
OUTPUT_PIECE = 1 << 20


class Link(Conversation):
    _latest: Link | None = None

    @classmethod
    def of_this_process(cls) -> Link:
        if cls._latest is None or cls._latest.is_in_a_forked_copy():
            cls._latest = cls()
        return cls._latest

    def __init__(self) -> None:
        name = f"process-{os.getpid()}-{time.time_ns()}"
        super().__init__(Path(environment.LINE_FOLDER), None, own_name=name)
        self._unanswered = 0
        self.tell(
            "hello",
            folder=name,
            pid=self.pid,
            signal=system.STACK_SIGNAL,
            interrupt=system.INTERRUPT_SIGNAL,
        )

    def is_in_a_forked_copy(self) -> bool:
        return self.getpid() != self.pid

    def tell(self, event: str, **fields: object) -> None:
        if not self.is_in_a_forked_copy():
            self.send_shared(self.envelope(event, fields))

    def tell_from_handler(self, event: str) -> None:
        self.send_from_handler(self.envelope(event, {}))

    def envelope(self, event: str, fields: Message) -> Message:
        return {"from": self.pid, "event": event, **fields}

    def tell_output(self, text: str) -> None:
        for start in range(0, len(text), OUTPUT_PIECE):
            self.tell("output", text=text[start : start + OUTPUT_PIECE])

    def ask(self, event: str, **fields: object) -> Any:
        """Waits for the answer. A forked copy that has strayed here ends instead."""
        if self.is_in_a_forked_copy():
            self.exit_now(0)
        self.tell(event, **fields)
        # A signal's handler, such as a time limit's, may have broken off a question.
        self._unanswered += 1
        while True:
            notice = self._read_request()
            self._unanswered -= 1
            if self._unanswered == 0:
                return self._decode(self.read_mail(notice))
