"""Hears pytest's reports in a worker, and sends each failure as it comes."""

from __future__ import annotations

from typing import Any

import pytest

from ..common import problems
from ..settling.for_pytest import TeardownSettler
from ..settling.settler import Settler
from ..transport.channel import Wrapper
from .state import State


class Reports:
    def __init__(self, state: State) -> None:
        self.state = state
        self.channel = state.channel
        self.settler = TeardownSettler(Settler.of(state.settings.settling, self.tell))

    def tell(self, event: str, **fields: object) -> None:
        self.channel.send_shared({"event": event, **fields})

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> None:
        self.settler.settle(item)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Wrapper:
        self.settler.report(item, call)
        outcome = yield
        if call.excinfo and outcome.excinfo is None:
            report = outcome.get_result()
            problems.annotate(report, call.excinfo.value)
            if report.failed:
                # A rerun plugin holds reports back until after the teardown, which
                # may crash.
                self.channel.send(
                    {
                        "event": "failing",
                        "message": problems.summary(call.excinfo.value),
                    }
                )

    def pytest_exception_interact(
        self, call: pytest.CallInfo[Any], report: Any
    ) -> None:
        if call.when == "collect" and call.excinfo:
            problems.annotate(report, call.excinfo.value)
            self.state.obey(call.excinfo.value)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self.session = session

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_collectreport(self, report: pytest.CollectReport) -> Wrapper:
        if not self.state.is_collecting_lane:
            take_collect_report(self.state, report)
        yield from self.count_failures()

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_logreport(self, report: Any) -> Wrapper:
        had_failed = self.state.result.failed
        if messages := self.state.result.take_report(report, self.state.path):
            self.channel.send(*messages)
        if had_failed and report.passed and report.when == "call":
            # This is where pytest 9 fails a test for the failure of a subtest.
            config = self.session.config
            config.hook.pytest_report_teststatus(report=report, config=config)
        yield from self.count_failures()

    def count_failures(self) -> Wrapper:
        """Finds out what pytest adds to `testsfailed` for a report."""
        before = self.session.testsfailed
        yield
        self.state.failed_reports += self.session.testsfailed - before


def take_collect_report(state: State, report: pytest.CollectReport) -> None:
    if not report.passed:
        state.transcript.add_report(report)
    if report.failed:
        state.fail(problems.from_report(report, "collection", state.path))
    elif report.skipped:
        state.result.set("skipped", problems.skip_reason(report))
