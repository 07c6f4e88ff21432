"""Follows a test through its set-up, call and teardown, so that a hang or a crash
can be placed.
"""

from __future__ import annotations

from typing import Any

import pytest

from ..common import problems
from ..results.state import State
from ..transport.channel import Wrapper
from . import set_up_steps


class Phases:
    def __init__(self, state: State) -> None:
        self.state = state
        self.is_in_fixture = False

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_setup(self) -> Wrapper:
        # A rerun plugin starts the test again without a new request.
        if self.state.phase != "set-up":
            self.state.enter("set-up", set_up_steps.of_hooks(self.state.unit))
        yield from self.end_forked_child()

    @pytest.hookimpl(specname="pytest_runtest_setup", tryfirst=True)
    def pytest_runtest_setup_after_another(self, item: pytest.Item) -> None:
        """Finishes the previous teardown, which was for a successor that another
        worker may have taken.
        """
        if self.state.expected_next is not item:
            item.session._setupstate.teardown_exact(item)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Wrapper:
        state = self.state
        outlives_file = fixturedef.scope in ("session", "package")
        if outlives_file and state.item is not None:
            state.channel.send_shared({"event": "shared-set-up"})
        if self.is_in_fixture or state.phase != "set-up" or state.item is None:
            yield
            return
        self.is_in_fixture = True
        state.enter("set-up", set_up_steps.of_fixture(fixturedef, state.item))
        folder_before = state.working_folder.current() if outlives_file else None
        yield
        self.is_in_fixture = False
        state.enter("set-up", set_up_steps.of_hooks(state.unit))
        if outlives_file and state.working_folder.current() != folder_before:
            state.working_folder.run_tests_in(state.working_folder.current())

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Wrapper:
        problems.keep_expected_failures(item)
        self.state.is_set_up = True
        self.state.enter("call")
        yield from self.end_forked_child()

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_teardown(self) -> Wrapper:
        self.state.enter("teardown")
        yield from self.end_forked_child()

    def end_forked_child(self) -> Wrapper:
        """Ends a forked child that returns from the test.

        It would tear down its parent's fixtures and run on.
        """
        channel = self.state.channel
        pid = channel.getpid()
        outcome = yield
        if channel.getpid() != pid:
            channel.exit_now(
                problems.exit_status(outcome.excinfo[1]) if outcome.excinfo else 0
            )
