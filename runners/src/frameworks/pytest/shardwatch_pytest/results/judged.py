"""Makes a test's reports show the outcome that shardwatch gave it.

Plugins' files then agree with the lane's verdict, and hold hangs and crashes too.
"""

from __future__ import annotations

import time
from typing import Any

import pytest

from ..transport.channel import Message

PASSES = ("pass", "xpass", "flaky")
# By the phase in which a process was lost: the phase of the report that says so.
FAILING_PHASE = {"set-up": "setup", "teardown": "teardown"}


def of_ruling(ruling: Message, nodeid: str, *, is_test: bool = True) -> Message:
    """A result as a controller is told it, from the little that a line is told."""
    unknown = {"line": None, "phase": None, "seconds": 0.0, "detail": ""}
    module = nodeid.partition("::")[0]
    return {**unknown, **ruling, "id": nodeid, "module": module, "is_test": is_test}


def bring_in_line(reports: list[Any], result: Message) -> None:
    failures = [report for report in reports if report.failed]
    if result["is_bad"] and not failures:
        shown = [report for report in reports if report.when != "teardown"][-1]
        vars(shown).pop("wasxfail", None)
        fail(shown, result)
    elif result["outcome"] not in PASSES and not result["is_bad"]:
        for report in failures:
            mark_as_skipped(report, result)


def fail(report: Any, result: Message) -> None:
    report.outcome = "failed"
    text = f"{result['outcome']}: {result['message']}\n\n{result['detail']}"
    report.longrepr = text.rstrip()


def mark_as_skipped(report: Any, result: Message) -> None:
    report.outcome = "skipped"
    if result["outcome"] == "xfail" and report.when != "collect":
        report.wasxfail = result["message"]
    report.longrepr = (result["module"], result["line"] or 0, result["message"])


def location(result: Message) -> tuple[str, int | None, str]:
    line = result["line"] - 1 if result["line"] else None
    return result["module"], line, result["id"].partition("::")[2]


def made_up(result: Message) -> list[Any]:
    """Reports for a result that has none, as that of a hang or a crash."""
    if not result["is_test"]:
        reports: list[Any] = [pytest.CollectReport(result["id"], "passed", None, [])]
        decisive = reports[0]
    else:
        # pytest-html drops a test that lacks its teardown.
        phase = FAILING_PHASE.get(result["phase"], "call")
        phases = (
            ["setup", "teardown"] if phase == "setup" else ["setup", "call", "teardown"]
        )
        reports = [passing_report(result, when) for when in phases]
        decisive = reports[phases.index(phase)]
        decisive.duration = result["seconds"]
        decisive.start = decisive.stop - result["seconds"]
    if result["is_bad"]:
        fail(decisive, result)
    elif result["outcome"] not in PASSES:
        mark_as_skipped(decisive, result)
    return reports


def passing_report(result: Message, when: Any) -> pytest.TestReport:
    now = time.time()
    return pytest.TestReport(
        result["id"], location(result), {}, "passed", None, when, start=now, stop=now
    )
