"""Adds pytest's reports up to one result, and sends each failure as it comes."""

from __future__ import annotations

from typing import Any

import pytest

from ..common import problems
from ..transport.channel import Wrapper
from .state import Result, State

# By pytest's name for it: the phase as shardwatch names it.
PHASES = {
    "setup": "set-up",
    "call": "call",
    "teardown": "teardown",
    "collect": "collection",
}
STRICT_XPASS = "[XPASS(strict)]"
MOST_PROPERTIES = 1000


class Reports:
    def __init__(self, state: State) -> None:
        self.state = state
        self.channel = state.channel

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> Wrapper:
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
        self.take_test_report(report)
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

    def take_test_report(self, report: Any) -> None:
        phase = PHASES.get(report.when, "call")
        if report.user_properties:
            self.state.result.properties = properties_of(report)
        if report.outcome == "rerun":
            self.channel.send(
                problems.from_report(report, phase, self.state.path), {"event": "rerun"}
            )
            self.state.result = Result()
        elif report.failed:
            self.take_failure(report, phase)
        else:
            self.take_pass_or_skip(report, phase)

    def take_failure(self, report: Any, phase: str) -> None:
        result = self.state.result
        text = report.longrepr if isinstance(report.longrepr, str) else ""
        if text.startswith(STRICT_XPASS):
            reason = text.removeprefix(STRICT_XPASS).strip()
            result.set("strict-xpassed", reason or "it passed under a strict xfail")
        elif phase == "call" and report.longreprtext.startswith("Unexpected success"):
            result.set("strict-xpassed", "unittest expected it to fail")
        else:
            self.state.fail(problems.from_report(report, phase, self.state.path))

    def take_pass_or_skip(self, report: Any, phase: str) -> None:
        result = self.state.result
        expectation = getattr(report, "wasxfail", None)
        is_xfail = report.skipped and expectation is not None
        if is_xfail:
            self.channel.send(problems.from_report(report, phase, self.state.path))
        # A subtest that does not fail leaves the outcome to its test.
        if hasattr(report, "context"):
            result.partly_skipped |= report.skipped
            return
        if is_xfail:
            result.set("xfailed", str(expectation).removeprefix("reason: "))
        elif report.skipped and (phase != "teardown" or result.status == "not-run"):
            result.set("skipped", problems.skip_reason(report))
        elif report.passed and phase == "call" and expectation is None:
            result.set("passed", "")
        elif report.passed and phase == "call":
            result.set("xpassed", str(expectation))


def properties_of(report: pytest.TestReport) -> list[tuple[str, str]]:
    longest = problems.LONGEST_MESSAGE
    return [
        (str(name)[:longest], str(value)[:longest])
        for name, value in report.user_properties[:MOST_PROPERTIES]
    ]


def take_collect_report(state: State, report: pytest.CollectReport) -> None:
    if not report.passed:
        state.transcript.add_report(report)
    if report.failed:
        state.fail(problems.from_report(report, "collection", state.path))
    elif report.skipped:
        state.result.set("skipped", problems.skip_reason(report))
