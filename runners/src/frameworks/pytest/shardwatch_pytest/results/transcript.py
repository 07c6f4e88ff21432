"""Writes down the calls to a worker's reporting hooks, for the controller to repeat."""

from __future__ import annotations

import warnings
from typing import Any

import pytest

from ..transport import wire

# Longer ones are dropped. The controller then makes up reports from the outcome.
LONGEST = 32 << 20


class Transcript:
    def __init__(self) -> None:
        self.calls: list[tuple[str, Any]] = []

    def take(self) -> str:
        """The calls since the last time, or nothing if they cannot be sent."""
        calls = self.calls
        self.calls = []
        try:
            packed = wire.pack(calls) if calls else ""
        except Exception:
            return ""
        return packed if len(packed) <= LONGEST else ""

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        self.config = config

    def pytest_runtest_logstart(self, nodeid: str, location: Any) -> None:
        self.calls.append(("logstart", {"nodeid": nodeid, "location": location}))

    def pytest_runtest_logfinish(self, nodeid: str, location: Any) -> None:
        self.calls.append(("logfinish", {"nodeid": nodeid, "location": location}))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self.add_report(report)

    def add_report(self, report: Any) -> None:
        data = self.config.hook.pytest_report_to_serializable(
            config=self.config, report=report
        )
        data.pop("shardwatch", None)
        self.calls.append(("report", data))

    def pytest_warning_recorded(
        self,
        warning_message: warnings.WarningMessage,
        when: str,
        nodeid: str,
        location: Any,
    ) -> None:
        category = warning_message.category
        warning = {
            "text": str(warning_message.message),
            "module": category.__module__,
            "category": category.__name__,
            "filename": warning_message.filename,
            "lineno": warning_message.lineno,
            "when": when,
            "nodeid": nodeid,
            "location": location,
        }
        self.calls.append(("warning", warning))
