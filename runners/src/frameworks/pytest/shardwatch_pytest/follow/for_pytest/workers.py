"""In xdist's controller: has its workers followed, and explains the loss of one.

Nothing here touches xdist's scheduler. Where that leaves a test out or reports one
twice after a loss, shardwatch has the whole session started again, to replay.
"""

from __future__ import annotations

import subprocess
from typing import Any

import pytest

from ...results import judged
from ...transport.channel import Message
from .. import environment
from ..member import Member

# A process closes its pipes a moment before it can be waited for.
DEATH_WAIT = 1.0


def status_of(node: Any) -> int | None:
    """How a worker's process has ended, if it is a child of this one."""
    try:
        status: int = node.gateway._io.popen.wait(DEATH_WAIT)
    except (AttributeError, OSError, subprocess.TimeoutExpired):
        return None
    return status


class Workers:
    def __init__(self, member: Member) -> None:
        self.member = member
        # So far, plugins have heard of each test once, and with its true outcome.
        self.have_whole_reports = True
        # The ruling on the test that the latest worker was lost in, if any.
        self.ruling: Message | None = None
        # By worker: the test whose set-up it has reported, and nothing since.
        self.in_call: dict[Any, str | None] = {}
        self.crash_report: Any = None

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_xdist_setupnodes(self, config: pytest.Config) -> None:
        self.config = config
        environment.expose(self.member.harness)

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_testnodedown(self, node: Any, error: object) -> None:
        self.ruling = None
        if error is not None and not hasattr(node, "workeroutput"):
            self.ruling = self.member.link.ask(
                "worker-lost", worker=node.gateway.id, status=status_of(node)
            )

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_handlecrashitem(self, crashitem: str, report: Any) -> None:
        report.when = "call"
        was_in_call = self.in_call.get(report.node) == crashitem
        self.have_whole_reports &= self.ruling is not None and was_in_call
        # Otherwise xdist blames a test that has finished, or has not begun.
        ruling = self.ruling or {"outcome": "xfail", "message": "its worker has left"}
        result = judged.of_ruling({"is_bad": False, **ruling}, crashitem)
        if result["is_bad"]:
            judged.fail(report, result)
        else:
            judged.mark_as_skipped(report, result)
        self.crash_report = report

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report: Any) -> None:
        node = getattr(report, "node", None)
        self.in_call[node] = report.nodeid if report.when == "setup" else None
        if report is self.crash_report:
            # pytest-html drops a test that lacks its teardown.
            test = {"id": report.nodeid, "module": report.location[0], "line": None}
            teardown: Any = judged.passing_report(test, "teardown")
            teardown.node = node
            self.config.hook.pytest_runtest_logreport(report=teardown)
