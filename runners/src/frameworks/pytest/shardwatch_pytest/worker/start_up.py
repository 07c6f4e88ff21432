"""Takes a worker from its command line to a session, and reports what pytest exits
with.
"""

from __future__ import annotations

import os
from typing import Any

import pytest
from _pytest.config import ConftestImportFailure

from ..common import options, problems
from ..compat import coverage_data, snapshots, without_xdist
from ..compat.session_end import SessionEnd
from ..results.state import State
from ..transport import wire
from ..transport.channel import Wrapper
from . import worker_input


class StartUp:
    def __init__(self, state: State, session_end: SessionEnd) -> None:
        self.state = state
        self.channel = state.channel
        self.settings = state.settings
        self.session_end = session_end
        self.starts_run = self.settings.is_first and not self.settings.has_workers

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(
        self, early_config: pytest.Config, args: list[str]
    ) -> Wrapper:
        self.refuse_redaction()
        if self.settings.has_workers:
            worker_input.wait(self.state, early_config)
            without_xdist.add_hooks(early_config)
        early = early_config.known_args_namespace
        self.channel.send_notes(options.stop_capture(early, args))
        options.set_distribution(early, "no", None)
        self.state.has_coverage_gate = coverage_data.before_conftests(
            early,
            args,
            self.settings.scope,
            self.settings.data_name,
            starts_run=self.starts_run,
            rank=self.state.rank.number if self.state.rank else 0,
        )
        if self.state.has_coverage_gate and self.settings.scope == "selection":
            self.channel.send_notes([coverage_data.SELECTION_NOTE])
        outcome = yield
        without_xdist.add_options(early_config)
        error = outcome.excinfo and outcome.excinfo[1]
        if isinstance(error, ConftestImportFailure):
            self.state.obey(error.__cause__ or error)
            self.state.fail(
                problems.from_exception(error.__cause__ or error, "start-up")
            )

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Wrapper:
        self.adapt_options(config)
        without_xdist.add_marker(config)
        fixtures = without_xdist.fixtures(self.settings.run_id)
        config.pluginmanager.register(fixtures, "shardwatch-fixtures")
        outcome = yield
        self.channel.catch_crashes()
        if self.channel.getpid() == self.channel.pid:
            status = problems.status_of(outcome)
            self.send_worker_output(config, status)
            self.session_end.after_session(config, status)

    def refuse_redaction(self) -> None:
        if self.settings.has_mask:
            return
        if name := self.state.bypass.rewriting_filter():
            raise pytest.UsageError(
                f"pytest is piped into `{name}`, which cannot redact what goes into "
                "the reports; remove it, or name the secret variables in `mask`"
            )

    def adapt_options(self, config: pytest.Config) -> None:
        settings = self.settings
        options.refuse_unusable(config, settings)
        self.channel.send_notes(options.notes(config, settings))
        self.state.most_failures = config.option.maxfail or 0
        options.take_over(config, settings, starts_run=self.starts_run)
        if not settings.has_workers:
            snapshots.confine(config, settings)
            return
        basetemp = self.state.basetemp
        if basetemp is None and getattr(config.option, "basetemp", None):
            name = f"popen-{os.environ['PYTEST_XDIST_WORKER']}"
            basetemp = os.path.join(config.option.basetemp, name)
        if basetemp is not None:
            os.makedirs(os.path.dirname(basetemp), mode=0o700, exist_ok=True)
            config.option.basetemp = basetemp

    def send_worker_output(self, config: Any, status: int) -> None:
        """Sends the last warnings, and what plugins have left for the controller."""
        output = None
        if hasattr(config, "workeroutput") and self.state.phase != "start-up":
            known = {"exitstatus": status, "shouldfail": False, "shouldstop": False}
            output = wire.pack({**known, **config.workeroutput})
        calls = self.state.transcript.take()
        self.channel.send({"event": "worker-output", "calls": calls, "output": output})

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> Wrapper:
        self.channel.catch_crashes()
        if hasattr(session.config, "workerinput"):
            coverage_data.keep_start_up(session.config)
        yield

    def pytest_internalerror(
        self, excinfo: pytest.ExceptionInfo[BaseException]
    ) -> None:
        if self.state.phase == "start-up":
            self.state.fail(problems.from_exception(excinfo.value, "start-up"))

    def pytest_keyboard_interrupt(
        self, excinfo: pytest.ExceptionInfo[BaseException]
    ) -> None:
        if self.state.phase == "start-up":
            self.state.obey(excinfo.value)
        self.pytest_internalerror(excinfo)
