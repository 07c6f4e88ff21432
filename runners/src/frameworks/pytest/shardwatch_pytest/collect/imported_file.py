"""What has come of importing one file."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import pytest

from ..transport.channel import Message
from . import prerequisites, traits, values
from .collection import name_of

PASSED_OVER: Message = {"event": "passed-over"}


@dataclass
class File:
    # Its collectors. Without any, `answer` or the result says why it has no tests.
    nodes: list[Any] = field(default_factory=list)
    answer: Message | None = None
    items: list[pytest.Item] = field(default_factory=list)
    steps_done: list[str] = field(default_factory=list)

    def listing(self, markers: list[str], *, needs_successor: bool) -> Message:
        """Its tests, and what shardwatch must know of them and of these `markers`."""
        return {
            "tests": [name_of(item) for item in self.items],
            "module": self.nodes[0].nodeid,
            "met": self.steps_done,
            "traits": traits.of_tests(self.items, markers),
            "values": values.digests(self.items),
            "has_prerequisites": prerequisites.are_declared(self.items),
            "needs_successor": needs_successor,
        }
