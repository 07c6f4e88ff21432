"""Makes a pytest session the controller of a run, as xdist's first process is.

It imports no test file. It does what a suite and its plugins do once for the whole run,
and hears every worker's reports.

In a lane of plain pytest processes it starts only after the last, and only if one
process did not run everything.

PYTEST_DONT_REWRITE
"""

from __future__ import annotations

import gc
import os
from collections.abc import Iterator

import pytest
from _pytest.config import ConftestImportFailure

from ..common import options, problems, ranks
from ..common.settings import Settings
from ..compat import coverage_data, snapshots, terminal, without_xdist
from ..compat.session_end import SessionEnd
from ..results.replay import Replay
from ..transport.channel import Channel, Message, Wrapper, hide_from_children
from ..transport.inbox import Inbox
from ..transport.system import system
from .nodes import Nodes


def pytest_addoption(pluginmanager: pytest.PytestPluginManager) -> None:
    settings = Settings.take("SHARDWATCH_CONTROLLER")
    if settings is None:
        return
    if ranks.find(settings):
        Channel(settings.folder).send({"event": "ranks"})
        os._exit(0)
    hide_from_children()
    gc.freeze()
    controller = Controller(settings)
    # Some plugins know xdist's controller by this name.
    name = "dsession" if settings.has_workers else "shardwatch-controller"
    pluginmanager.register(controller, name)
    pluginmanager.register(controller.session_end, "shardwatch-session-end")


class Controller:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.channel = Inbox(settings.folder)
        self.channel.send(
            {"event": "hello", "pid": self.channel.pid, "signal": system.STACK_SIGNAL}
        )
        self.environment = dict(os.environ)
        self.session_end = SessionEnd(self.channel, settings)
        self.phase = "start-up"
        self.ids: list[str] = []

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(
        self, early_config: pytest.Config, args: list[str]
    ) -> Wrapper:
        settings = self.settings
        early = early_config.known_args_namespace
        options.stop_capture(early, args)
        options.set_distribution(early, "load" if settings.has_workers else "no", None)
        coverage_data.before_conftests(
            early,
            args,
            settings.scope,
            settings.data_name,
            starts_run=settings.has_workers,
        )
        if settings.has_workers:
            without_xdist.add_hooks(early_config)
        outcome = yield
        without_xdist.add_options(early_config)
        error = outcome.excinfo and outcome.excinfo[1]
        if isinstance(error, ConftestImportFailure):
            self.fail(error.__cause__ or error, is_refusal=False)
        elif error:
            self.fail(error, is_refusal=False)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Wrapper:
        options.refuse_unusable(config, self.settings)
        options.take_over(config, self.settings, starts_run=self.settings.has_workers)
        snapshots.confine(config, self.settings)
        outcome = yield
        self.channel.catch_crashes()
        if outcome.excinfo:
            self.fail(outcome.excinfo[1])
        self.session_end.after_session(config, problems.status_of(outcome))

    @pytest.hookimpl(specname="pytest_cmdline_main")
    def pytest_cmdline_main_after_xdist(self, config: pytest.Config) -> None:
        """xdist has looked at these by now, and starts no worker of its own."""
        if self.settings.has_workers:
            options.set_distribution(config.option, "load", self.settings.slots)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> Wrapper:
        config = session.config
        self.channel.catch_crashes()
        self.nodemanager = Nodes(config, self.settings, self.environment)
        self.replay = Replay(config)
        config.pluginmanager.register(self.replay, "shardwatch-replay")
        outcome = yield
        if self.settings.has_workers and not outcome.excinfo:
            specs = self.nodemanager.specs
            config.hook.pytest_xdist_setupnodes(config=config, specs=specs)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self) -> bool:
        return True

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        terminal.skip_progress(session.config)
        self.phase = "call"
        self.channel.send({"event": "ready"})
        self.channel.wait_for_leave_to_begin()
        for message in self.messages_until_finish(session):
            self.take(session, message)
        return True

    def messages_until_finish(self, session: pytest.Session) -> Iterator[Message]:
        has_told_stop = False
        while self.phase != "exit":
            yield self.channel.receive()
            reason = session.shouldfail or session.shouldstop
            if reason and not has_told_stop:
                has_told_stop = True
                self.channel.send({"event": "stop", "reason": str(reason)})

    def take(self, session: pytest.Session, message: Message) -> None:
        number = message.get("node", 0)
        node = self.nodemanager.living.get(number)
        if message["do"] == "worker-input":
            worker_input = self.nodemanager.add(number, message["slot"])
            self.channel.send(
                {"event": "worker-input", "node": number, "data": worker_input}
            )
        elif message["do"] == "listed":
            self.ids += message["ids"]
            session.testscollected = len(self.ids)
        elif message["do"] == "calls":
            self.replay.repeat(self.replay.unpack(message["calls"]), node)
        elif message["do"] == "result":
            self.replay.result(message, node)
        elif message["do"] == "down":
            self.nodemanager.remove(number, message["output"])
        else:
            self.finish(session, message)

    def finish(self, session: pytest.Session, message: Message) -> None:
        self.replay.finish()
        if self.nodemanager.latest is not None:
            session.config.hook.pytest_xdist_node_collection_finished(
                node=self.nodemanager.latest, ids=self.ids
            )
        if message["green"] and not (session.shouldfail or session.shouldstop):
            # Any status but 0 will then be a gate's.
            counted = min(session.testsfailed, self.replay.failed_reports)
            session.testsfailed -= counted
        else:
            session.testsfailed = max(session.testsfailed, 1)
        self.phase = "exit"
        self.session_end.run_gates(session, saw_every_test=message["saw_every_test"])

    def pytest_internalerror(
        self, excinfo: pytest.ExceptionInfo[BaseException]
    ) -> bool:
        self.fail(excinfo.value)
        # The traceback is in the result, so pytest need not print it.
        return True

    def pytest_keyboard_interrupt(
        self, excinfo: pytest.ExceptionInfo[BaseException]
    ) -> None:
        self.fail(excinfo.value)

    def fail(self, error: BaseException, *, is_refusal: bool = True) -> None:
        """A hook that raises at start-up `is_refusal`: no test is to run then."""
        problem = problems.from_exception(error, self.phase)
        if self.settings.has_workers and may_need_plain_pytest(error):
            problem["message"] += " (in the controller; see xdist = false)"
        if self.phase == "start-up" and is_refusal:
            self.channel.send({"event": "refusal", "reason": problems.summary(error)})
        self.channel.send(problem)


def may_need_plain_pytest(error: BaseException) -> bool:
    """Whether it looks like a want of something that only the tests' process has."""
    missing_state = (AttributeError, LookupError, NameError, ZeroDivisionError)
    return isinstance(error, missing_state) or type(error).__name__ == "DistCovError"
