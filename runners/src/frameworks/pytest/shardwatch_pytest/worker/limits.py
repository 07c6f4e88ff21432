"""Hands a test's own time limit to shardwatch, which enforces it from outside."""

from __future__ import annotations

from typing import Any

import pytest

from ..common.options import marked_limit
from ..results.state import State
from ..transport.channel import Wrapper


class Limits:
    def __init__(self, state: State) -> None:
        self.channel = state.channel
        self.ends_with_call = False

    def start_test(self, item: pytest.Item) -> None:
        """Sends the limit in the test's marker, unless pytest-timeout is about to."""
        self.ends_with_call = False
        seconds = marked_limit(item)
        # pytest-timeout starts no timer for 0, which means no limit.
        if seconds == 0 or (
            seconds and not item.config.pluginmanager.hasplugin("timeout")
        ):
            self.send(seconds, is_own=True)

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_timeout_set_timer(self, item: pytest.Item, settings: Any) -> bool:
        """Disarms pytest-timeout, whose timer cannot fire under the interpreter
        lock, and takes over its limit.
        """
        self.ends_with_call = bool(settings.func_only)
        self.send(
            float(settings.timeout),
            is_own=item.get_closest_marker("timeout") is not None,
        )
        return True

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_teardown(self) -> Wrapper:
        if self.ends_with_call:
            self.send(None, is_own=False)
        yield

    def send(self, seconds: float | None, *, is_own: bool) -> None:
        self.channel.send({"event": "limit", "seconds": seconds, "own": is_own})
