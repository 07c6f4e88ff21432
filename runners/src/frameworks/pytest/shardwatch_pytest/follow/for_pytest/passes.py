"""Keeps only the times of a report that says no more than "passed".

To serialise each report would be a third of what following costs a short test. The
process that replays one has the test too, and so can make the report again.
"""

from __future__ import annotations

from typing import Any

import pytest

from ...results.transcript import Transcript

KIND = "pass"
# pytest has the last two from 7.3 on.
KEPT_FIELDS = ("when", "duration", "start", "stop")


class BriefTranscript(Transcript):
    def __init__(self) -> None:
        super().__init__()
        bare = pytest.TestReport("", ("", 0, ""), {}, "passed", None, "call")
        # A report with any other field has something of a plugin's.
        self.bare_fields = vars(bare).keys()

    def add_report(self, report: Any) -> None:
        fields = vars(report)
        is_bare = fields.keys() == self.bare_fields and report.passed
        if is_bare and not report.sections and not report.user_properties:
            self.calls.append((KIND, tuple(map(fields.get, KEPT_FIELDS))))
        else:
            super().add_report(report)


def restore(call: tuple[str, Any], item: pytest.Item) -> tuple[str, Any]:
    """The `call` with its report, if that was not kept."""
    kind, values = call
    if kind != KIND:
        return call
    kept = {
        name: value for name, value in zip(KEPT_FIELDS, values) if value is not None
    }
    keywords: Any = dict.fromkeys(item.keywords, 1)
    return "report", pytest.TestReport(
        item.nodeid, item.location, keywords, "passed", None, **kept
    )
