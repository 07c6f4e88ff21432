"""What has come of importing one file."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import pytest

from .channel import Message

PASSED_OVER: Message = {"event": "passed-over"}


@dataclass
class File:
    # Its collectors. Without any, `answer` or the result says why it has no tests.
    nodes: list[Any] = field(default_factory=list)
    answer: Message | None = None
    items: list[pytest.Item] = field(default_factory=list)
    needs_met: list[str] = field(default_factory=list)
