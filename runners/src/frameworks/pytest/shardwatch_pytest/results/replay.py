"""Repeats in one process what others have reported."""

from __future__ import annotations

import sys
import warnings
from typing import Any

import pytest

from ..transport import wire
from ..transport.channel import Message
from . import judged

Call = tuple[str, Any]
# What stands for a worker in xdist's hooks.
Node = Any


class Replay:
    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        self.hook = config.hook
        # Several processes may collect one file, and each would tell of it.
        self.seen: set[tuple[object, ...]] = set()
        # By test: a red attempt that is to be retried. A test is reported only once.
        self.awaiting_retry: dict[str, tuple[Message, Node | None]] = {}
        self.failed_reports = 0

    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage) -> None:
        """Workers meet the same warnings at start-up as the controller does."""
        text = str(warning_message.message)
        self.seen.add((text, warning_message.filename, warning_message.lineno))

    def result(self, result: Message, node: Node | None) -> None:
        earlier = self.awaiting_retry.pop(result["id"], None)
        is_cleared = result["outcome"] == "flaky"
        if result["retrying"]:
            self.awaiting_retry[result["id"]] = (result, node)
        elif earlier and not is_cleared and not result["is_red"]:
            # Only a pass clears a failure.
            self.final_result(*earlier)
        else:
            self.final_result(result, node)

    def finish(self) -> None:
        for result, node in self.awaiting_retry.values():
            self.final_result(result, node)

    def final_result(self, result: Message, node: Node | None) -> None:
        calls = self.unpack(result["calls"])
        reports = [value for kind, value in calls if kind == "report"]
        if is_whole(reports, result):
            judged.bring_in_line(reports, result)
        else:
            calls = [call for call in calls if call[0] == "warning"] + made_up(result)
        self.repeat(calls, node)

    def unpack(self, packed: str) -> list[Call]:
        calls: list[Call] = wire.unpack(packed) if packed else []
        return [
            (kind, self.read_report(value) if kind == "report" else value)
            for kind, value in calls
        ]

    def read_report(self, data: Message) -> Any:
        return self.hook.pytest_report_from_serializable(config=self.config, data=data)

    def repeat(self, calls: list[Call], node: Node | None) -> None:
        for kind, value in calls:
            if kind == "report":
                self.report(value, node)
            elif kind == "warning":
                self.warning(value)
            elif kind == "logstart":
                self.hook.pytest_runtest_logstart(**value)
            else:
                self.hook.pytest_runtest_logfinish(**value)

    def report(self, report: Any, node: Node | None) -> None:
        if node is not None:
            report.node = node
            report.worker_id = node.gateway.id
            report.testrun_uid = node.workerinput["testrunuid"]
        key = (report.nodeid, report.outcome)
        if report.when != "collect":
            self.hook.pytest_runtest_logreport(report=report)
        elif key in self.seen:
            return
        else:
            self.seen.add(key)
            self.hook.pytest_collectreport(report=report)
        if report.failed and not hasattr(report, "wasxfail"):
            self.failed_reports += 1

    def warning(self, warning: Message) -> None:
        place = (warning["filename"], warning["lineno"])
        if warning["when"] != "runtest" and (warning["text"], *place) in self.seen:
            return
        category = category_of(warning)
        # The class's own constructor may want other arguments.
        instance = category.__new__(category)
        instance.args = (warning["text"],)
        arguments = {key: warning[key] for key in ("when", "nodeid", "location")}
        message = warnings.WarningMessage(instance, category, *place)
        self.hook.pytest_warning_recorded.call_historic(
            kwargs={"warning_message": message, **arguments}
        )


def is_whole(reports: list[Any], result: Message) -> bool:
    """Whether the worker got to report all of the attempt."""
    if result["phase"] is not None or not reports:
        return False
    return not result["is_test"] or reports[-1].when == "teardown"


def made_up(result: Message) -> list[Call]:
    calls: list[Call] = [("report", report) for report in judged.made_up(result)]
    if not result["is_test"]:
        return calls
    test = {"nodeid": result["id"], "location": judged.location(result)}
    return [("logstart", test), *calls, ("logfinish", test)]


def category_of(warning: Message) -> type[Warning]:
    """A class of the same name. Importing the real one could import a test file."""
    module = sys.modules.get(warning["module"])
    known = getattr(module, warning["category"], None)
    is_usable = isinstance(known, type) and issubclass(known, Warning)
    base: Any = known if is_usable else Warning
    if is_usable and base.__str__ is Warning.__str__:
        return known  # type: ignore[return-value]
    namespace = {"__module__": warning["module"], "__str__": Warning.__str__}
    return type(warning["category"], (base,), namespace)
