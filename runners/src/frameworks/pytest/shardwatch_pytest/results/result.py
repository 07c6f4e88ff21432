"""Adds pytest's reports up to one result."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..common import problems
from ..transport.channel import Message

if TYPE_CHECKING:
    import pytest

# By pytest's name for it: the phase as shardwatch names it.
PHASES = {
    "setup": "set-up",
    "call": "call",
    "teardown": "teardown",
    "collect": "collection",
}
STRICT_XPASS = "[XPASS(strict)]"
MOST_PROPERTIES = 1000


class Result:
    """What the reports of one test, or of one file's collection, add up to."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.status = "not-run"
        self.reason = "pytest reported no result for it"
        # The set-up step for want of which it was not tried.
        self.disabled_step: str | None = None
        self.failed = False
        # The exceptions that were being handled when it was skipped.
        self.skipped_after: list[Message] = []
        # A subtest of it was skipped.
        self.partly_skipped = False
        # What `record_property` was given.
        self.properties: list[tuple[str, str]] = []

    def set(self, status: str, reason: str) -> None:
        self.status = status
        self.reason = reason

    def final_status(self) -> str:
        return "failed" if self.failed else self.status

    def message(self, **fields: object) -> Message:
        return {
            "event": "finished",
            "status": self.final_status(),
            "reason": self.reason,
            "disabled_step": self.disabled_step,
            "skipped_after": self.skipped_after,
            "partly_skipped": self.partly_skipped,
            "properties": self.properties,
            **fields,
        }

    def take_report(self, report: Any, path: Path) -> list[Message]:
        """Returns what must be sent at once, so that a crash later in the test does not
        lose it. `path` is the test's file.
        """
        phase = PHASES.get(report.when, "call")
        if report.user_properties:
            self.properties = properties_of(report)
        if report.outcome == "rerun":
            self.reset()
            return [problems.from_report(report, phase, path), {"event": "rerun"}]
        if report.failed:
            self.take_failure(report, phase)
            return [problems.from_report(report, phase, path)] if self.failed else []
        self.take_pass_or_skip(report, phase)
        is_xfail = report.skipped and hasattr(report, "wasxfail")
        return [problems.from_report(report, phase, path)] if is_xfail else []

    def take_failure(self, report: Any, phase: str) -> None:
        text = report.longrepr if isinstance(report.longrepr, str) else ""
        if text.startswith(STRICT_XPASS):
            reason = text.removeprefix(STRICT_XPASS).strip()
            self.set("strict-xpassed", reason or "it passed under a strict xfail")
        elif phase == "call" and report.longreprtext.startswith("Unexpected success"):
            self.set("strict-xpassed", "unittest expected it to fail")
        else:
            self.failed = True

    def take_pass_or_skip(self, report: Any, phase: str) -> None:
        expectation = getattr(report, "wasxfail", None)
        # A subtest that does not fail leaves the outcome to its test.
        if hasattr(report, "context"):
            self.partly_skipped |= report.skipped
        elif report.skipped and expectation is not None:
            self.set("xfailed", str(expectation).removeprefix("reason: "))
        elif report.skipped and (phase != "teardown" or self.status == "not-run"):
            self.set("skipped", problems.skip_reason(report))
            self.skipped_after = problems.causes_of(report)
        elif report.passed and phase == "call" and expectation is None:
            self.set("passed", "")
        elif report.passed and phase == "call":
            self.set("xpassed", str(expectation))


def properties_of(report: pytest.TestReport) -> list[tuple[str, str]]:
    longest = problems.LONGEST_MESSAGE
    return [
        (str(name)[:longest], str(value)[:longest])
        for name, value in report.user_properties[:MOST_PROPERTIES]
    ]


def defining_line(item: pytest.Item, file_name: str) -> int | None:
    """The test's line in its file, from 1. An inherited test is defined in another
    file, and has none.
    """
    file, line, _ = item.location
    if line is None or line < 0 or not file.endswith(file_name):
        return None
    return line + 1
