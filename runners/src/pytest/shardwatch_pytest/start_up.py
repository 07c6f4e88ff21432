"""Takes a worker from its command line to a session, and reports what pytest exits
with.
"""

from __future__ import annotations

import pytest
from _pytest.config import ConftestImportFailure

from . import options, problems
from .channel import Wrapper
from .state import State


class StartUp:
    def __init__(self, state: State) -> None:
        self.state = state
        self.channel = state.channel

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(
        self, early_config: pytest.Config, args: list[str]
    ) -> Wrapper:
        self.send_notes(options.before_conftests(early_config, args))
        outcome = yield
        error = outcome.excinfo and outcome.excinfo[1]
        if isinstance(error, ConftestImportFailure):
            self.state.fail(
                problems.from_exception(error.__cause__ or error, "start-up")
            )

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Wrapper:
        settings = self.state.settings
        self.send_notes(
            options.before_session(config, settings["arguments"], settings["paths"])
        )
        config.pluginmanager.register(options.xdist_fixtures(), "shardwatch-fixtures")
        outcome = yield
        self.channel.catch_crashes()
        if self.channel.getpid() == self.channel.pid:
            status = (
                problems.exit_status(outcome.excinfo[1])
                if outcome.excinfo
                else outcome.get_result()
            )
            self.channel.send({"event": "status", "code": int(status or 0) % 256})

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_sessionstart(self) -> Wrapper:
        self.channel.catch_crashes()
        yield

    def pytest_internalerror(
        self, excinfo: pytest.ExceptionInfo[BaseException]
    ) -> None:
        if self.state.phase == "start-up":
            self.state.fail(problems.from_exception(excinfo.value, "start-up"))

    def pytest_keyboard_interrupt(
        self, excinfo: pytest.ExceptionInfo[BaseException]
    ) -> None:
        self.pytest_internalerror(excinfo)

    def send_notes(self, notes: list[str]) -> None:
        self.channel.send(*({"event": "note", "text": text} for text in notes))
