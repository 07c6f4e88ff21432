"""Follows a pytest process from its command line to its exit status."""

from __future__ import annotations

import os
import sys
from typing import Any

import pytest
from _pytest.config import ConftestImportFailure

from ...common import problems
from ...compat import coverage_data, snapshots
from ...transport.channel import Message, Wrapper
from .. import environment
from ..member import Member
from ..restart.recipes import Recipe
from . import capture, resuming
from .collection import Collection
from .workers import Workers

# By its name within pytest: an option with which no test is run.
RUN_NO_TEST = {
    "collectonly": "--collect-only",
    "setuponly": "--setup-only",
    "setupplan": "--setup-plan",
    "showfixtures": "--fixtures",
    "show_fixtures_per_test": "--fixtures-per-test",
}
CONSOLE_ENTRIES = ("console_main", "_console_main")


class Session:
    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        self.idle_option: str | None = None
        self.has_coverage_gate = False
        self.has_another_round = False
        self.gate_has_failed = False
        self.is_past_tests = False

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_parse(self) -> Wrapper:
        leader = environment.leader()
        if leader:
            worker = os.environ["PYTEST_XDIST_WORKER"]
            self.member = Member(leader, is_leader=False, worker=worker)
        else:
            self.member = Member.lead(self.call(), is_script=is_called_by_a_script())
        self.is_leader = not leader
        self.workers = Workers(self.member)
        environment.hide()
        outcome = yield
        if outcome.excinfo:
            self.leave(pytest.ExitCode.USAGE_ERROR, outcome.excinfo[1])

    def call(self) -> Message | None:
        """A plugin that was given as an object cannot be given to a new Python."""
        given = self.config.invocation_params
        plugins = list(given.plugins or ())
        if not all(isinstance(plugin, str) for plugin in plugins):
            return None
        options = [word for plugin in plugins for word in ("-p", plugin)]
        return {"pytest": options + [str(word) for word in given.args]}

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(
        self, early_config: pytest.Config, args: list[str]
    ) -> Wrapper:
        member = self.member
        scope = member.settings["scope"]
        data_name = member.settings["data_name"]
        if member.is_resumed or scope != "whole" or data_name:
            early = early_config.known_args_namespace
            self.has_coverage_gate = coverage_data.before_conftests(
                early, args, scope, data_name, starts_run=member.is_first
            )
        capture.keep_in_files(member.link.own_folder)
        yield

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Wrapper:
        member = self.member
        given = (
            flag for name, flag in RUN_NO_TEST.items() if config.getoption(name, 0)
        )
        self.idle_option = next(given, None)
        resuming.adapt_options(config, member)
        if member.settings["keeps_tests_together"]:
            config.option.maxprocesses = 1
        outcome = yield
        status = problems.status_of(outcome)
        # A script must not take a shard with none of these tests for a mistake.
        is_narrowed = member.settings["scope"] != "whole"
        if status == pytest.ExitCode.NO_TESTS_COLLECTED and is_narrowed:
            status = pytest.ExitCode.OK
        if self.is_leader:
            settings = member.settings
            coverage_data.copy_to_usual_file(
                config, settings["scope"], settings["data_name"]
            )
        final = self.leave(status, outcome.excinfo and outcome.excinfo[1])
        if final != problems.status_of(outcome):
            outcome.force_result(final)

    def leave(self, status: int, error: BaseException | None) -> int:
        link = self.member.link
        if link.is_in_a_forked_copy():
            return status
        is_mistake = isinstance(error, pytest.UsageError)
        if isinstance(error, ConftestImportFailure):
            error = error.__cause__ or error
        if isinstance(error, Exception) and not is_mistake:
            self.tell_error(error)
        is_mistake |= status == pytest.ExitCode.USAGE_ERROR and error is None
        return self.member.leave(
            int(status),
            has_another_round=self.has_another_round,
            gate=self.gate_has_failed,
            is_mistake=is_mistake,
            idle_option=self.idle_option,
        )

    def tell_error(self, error: BaseException) -> None:
        phase = "exit" if self.is_past_tests else "start-up"
        self.member.link.tell(**problems.from_exception(error, phase))

    def pytest_internalerror(self, excinfo: pytest.ExceptionInfo[Any]) -> None:
        if not self.has_another_round:
            self.tell_error(excinfo.value)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> Wrapper:
        member = self.member
        manager = self.config.pluginmanager
        member.link.catch_crashes()
        resuming.keep_temporary_files(self.config, member)
        if self.idle_option is None:
            manager.register(Collection(session, member), "shardwatch-collection")
        if manager.hasplugin("dsession"):
            manager.register(self.workers, "shardwatch-workers")
        yield

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Wrapper:
        """This is the innermost wrapper, so it ends before any gate begins."""
        outcome = yield
        if self.member.link.is_in_a_forked_copy():
            return
        self.is_past_tests = True
        self.failures_of_tests = session.testsfailed
        self.member.link.write_position("exit", None, None)
        error = outcome.excinfo and outcome.excinfo[1]
        ending = self.member.link.ask(
            "closing",
            stopped_by=reason_to_stop(session, error),
            has_whole_reports=self.workers.have_whole_reports,
            gates=resuming.gates_left_out(
                self.config, self.member, self.has_coverage_gate
            ),
        )
        self.has_another_round = ending["has_another_round"]
        if self.has_another_round:
            coverage_data.withhold_report(self.config)
        if ending["was_disturbed"]:
            snapshots.spare_unused(self.config)
        if ending["was_disturbed"] and self.is_leader:
            self.member.measured.restore()

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        """pytest-cov fails a run by counting a failure, which shows even if tests have
        failed too.
        """
        if self.is_past_tests:
            self.gate_has_failed = session.testsfailed > self.failures_of_tests


def is_called_by_a_script() -> bool:
    frame: Any = sys._getframe()
    while frame is not None and frame.f_code.co_name not in CONSOLE_ENTRIES:
        frame = frame.f_back
    return frame is None and not Recipe.inherited_name


def reason_to_stop(session: pytest.Session, error: BaseException | None) -> str | None:
    """Only if the user's own settings or code have ended the session."""
    if isinstance(error, pytest.exit.Exception):
        return f"the suite called pytest.exit: {error.msg}"
    reason = session.shouldfail or session.shouldstop
    if not reason and isinstance(error, KeyboardInterrupt):
        reason = str(error) or "KeyboardInterrupt"
    if not reason:
        return None
    option = " (--maxfail)" if str(reason).startswith("stopping after") else ""
    return f"pytest stopped early: {reason}{option}"
