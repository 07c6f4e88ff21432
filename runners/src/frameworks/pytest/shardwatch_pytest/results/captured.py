"""Gives reports the output that shardwatch has captured in pytest's place."""

from __future__ import annotations

import pytest

from .. import PACKAGE
from ..transport.channel import Wrapper
from .state import State


def has_reader(config: pytest.Config) -> bool:
    """Whether anything may look at a report's output. Fetching it takes time."""
    if (
        getattr(config.option, "xmlpath", None)
        and config.getini("junit_logging") != "no"
    ):
        return True
    if set(getattr(config.option, "reportchars", "")) & {"P", "A"}:
        return True
    hooks = (
        config.hook.pytest_runtest_makereport,
        config.hook.pytest_runtest_logreport,
    )
    modules = (
        str(implementation.function.__module__)
        for hook in hooks
        for implementation in hook.get_hookimpls()
    )
    return any(not name.startswith(("_pytest.", PACKAGE)) for name in modules)


class Captured:
    def __init__(self, state: State) -> None:
        self.state = state
        self.channel = state.channel

    @pytest.hookimpl(trylast=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self.state.output_has_reader |= has_reader(session.config)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Wrapper:
        outcome = yield
        if outcome.excinfo:
            self.add_output(item, "setup")

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Wrapper:
        yield
        self.add_output(item, "call")

    def add_output(self, item: pytest.Item, when: str) -> None:
        is_forked = self.channel.getpid() != self.channel.pid
        if self.state.output_has_reader and not is_forked:
            self.channel.send({"event": "output"})
            item.add_report_section(when, "stdout", self.channel.receive_mail())
