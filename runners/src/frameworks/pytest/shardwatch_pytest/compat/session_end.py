"""Prepares a process for the end of its session, by how much of the run it has seen.

One process runs the gates: the controller, or a plain pytest that ran everything.
Its summary reaches the console.
"""

from __future__ import annotations

import sys

import pytest

from ..common.settings import Settings
from ..transport.channel import Channel, Wrapper
from . import coverage_data, snapshots, terminal


class SessionEnd:
    def __init__(self, channel: Channel, settings: Settings) -> None:
        self.channel = channel
        self.settings = settings
        self.runs_gates = False
        self.failures_of_tests = 0
        self.gate_has_failed = False

    def run_gates(self, session: pytest.Session, *, saw_every_test: bool) -> None:
        """This must be the last thing in `pytest_runtestloop`."""
        self.runs_gates = True
        self.failures_of_tests = session.testsfailed
        terminal.shorten_summary(session.config)
        if saw_every_test:
            snapshots.join_collections(session.config)
        else:
            self.channel.send_notes(snapshots.spare_unused(session.config))

    def leave_to_another(self, config: pytest.Config) -> None:
        coverage_data.withhold_report(config)
        config.option.max_warnings = sys.maxsize
        terminal.shorten_summary(config)
        if self.settings.has_workers:
            return
        snapshots.spare_unused(config)
        # The next process must find the same last failures.
        last_failed = config.pluginmanager.getplugin("lfplugin")
        if last_failed is not None:
            config.pluginmanager.unregister(last_failed)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Wrapper:
        """pytest-cov fails a run by counting a failure, which shows even if tests
        have failed too.
        """
        yield
        if self.runs_gates:
            self.gate_has_failed = session.testsfailed > self.failures_of_tests
            # Some suites leave by `os._exit` in `pytest_sessionfinish`.
            self.send_status(int(self.gate_has_failed))

    def after_session(self, config: pytest.Config, status: int) -> None:
        if self.runs_gates:
            coverage_data.copy_to_usual_file(
                config, self.settings.scope, self.settings.data_name
            )
        self.send_status(status % 256)

    def send_status(self, code: int) -> None:
        self.channel.send(
            {"event": "status", "code": code, "gate": self.gate_has_failed}
        )
