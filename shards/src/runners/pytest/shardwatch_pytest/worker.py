"""Makes a pytest session a shardwatch worker, which collects files and runs tests as it is asked.

PYTEST_DONT_REWRITE
"""

from __future__ import annotations

import contextlib
import gc
import json
import os
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest
from _pytest.config import ConftestImportFailure

from . import filters, named, needs, options, problems, terminal
from .channel import STACK_SIGNAL, Conversation, Message, hide_from_children
from .collection import Tree, folder_of, is_ignored
from .streams import Bypass, Streams

Wrapper = Generator[None, Any, None]

PHASES = {"setup": "set-up", "call": "call", "teardown": "teardown", "collect": "collection"}
STRICT_XPASS = "[XPASS(strict)]"


def pytest_addoption(pluginmanager: pytest.PytestPluginManager) -> None:
    """The earliest hook. A pytest that a test starts finds no settings, and stays an ordinary one."""
    settings = os.environ.pop("SHARDWATCH_PYTEST", None)
    if settings:
        hide_from_children()
        # Only Python and pytest are loaded yet. They live for ever, so no garbage collection need walk them.
        gc.freeze()
        pluginmanager.register(Worker(json.loads(settings)), "shardwatch-worker")


def status_for(error: BaseException) -> int:
    """What Python exits with when `error` reaches the top."""
    code = error.code if isinstance(error, SystemExit) else error
    return code if isinstance(code, int) else int(code is not None)


class Result:
    """What the reports of one test, or of one file's collection, add up to."""

    def __init__(self) -> None:
        self.status, self.reason = "not-run", "pytest reported no result for it"
        self.failed = False

    def message(self, **fields: object) -> Message:
        return {
            "event": "finished",
            "status": "failed" if self.failed else self.status,
            "reason": self.reason,
            **fields,
        }


class Worker:
    def __init__(self, settings: Message) -> None:
        self.channel = Conversation(settings["folder"])
        self.bypass = Bypass(os.path.join(settings["folder"], "output"))
        self.named_files = json.loads(Path(settings["folder"], "named").read_bytes())
        piped = self.bypass.is_needed()
        self.channel.send({"event": "hello", "pid": self.channel.pid, "signal": STACK_SIGNAL, "piped": piped})
        self.root, self.arguments = Path(settings["root"]), settings["arguments"]
        self.own_paths = settings["paths"]
        self.bases = [Path(os.path.normpath(self.root / base)) for base in settings["bases"]]
        self.getcwd, self.chdir = os.getcwd, os.chdir
        # Files are imported from where pytest started. Tests run there too, unless a long-lived fixture moves them.
        self.start = self.home = os.getcwd()
        self.unit, self.path = "", self.root
        self.items: list[pytest.Item] = []
        self.item: pytest.Item | None = None
        self.announced: Any = None
        self.phase = "start-up"
        self.line: int | None = None
        self.in_fixture = self.set_up = self.call_only_limit = False
        self.result = Result()

    # Start-up

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: pytest.Config, args: list[str]) -> Wrapper:
        self.note(options.before_conftests(early_config, args))
        outcome = yield
        error = outcome.excinfo and outcome.excinfo[1]
        if isinstance(error, ConftestImportFailure):
            self.fail(problems.from_exception(error.__cause__ or error, "start-up"))
        elif isinstance(error, pytest.skip.Exception):
            # pytest cannot go on from a skip in a `conftest.py` that it loads this early.
            self.result.status, self.result.reason = "skipped", str(error)
            self.channel.receive()
            self.channel.answer({"event": "ready"}, self.result.message(), last=True)
            self.channel.receive()
            self.locate("exit")
            self.channel.exit_now(0)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Wrapper:
        self.note(options.before_session(config, self.arguments, self.own_paths))
        config.pluginmanager.register(options.xdist_fixtures(), "shardwatch-fixtures")
        outcome = yield
        self.channel.catch_crashes()
        if self.channel.getpid() == self.channel.pid:
            status = status_for(outcome.excinfo[1]) if outcome.excinfo else outcome.get_result()
            self.channel.send({"event": "status", "code": int(status or 0) % 256})

    def note(self, notes: list[str]) -> None:
        self.channel.send(*({"event": "note", "text": text} for text in notes))

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> Wrapper:
        self.session, self.tree = session, Tree(session)
        self.channel.catch_crashes()
        yield

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self) -> bool:
        self.named = named.admit(self.session.config, self.root, self.named_files)
        self.tree.plant()
        return True

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> Wrapper:
        """Here pytest 9.1 and later forget the fixtures of folders not yet listed, which we may still come to."""
        pending = getattr(session._fixturemanager, "_pending_conftests", {})
        kept = dict(pending)
        yield
        pending.update(kept)

    def pytest_internalerror(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        if self.phase == "start-up":
            self.fail(problems.from_exception(excinfo.value, "start-up"))

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self.pytest_internalerror(excinfo)

    # Requests

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self) -> bool:
        if self.result.failed:
            return True
        # A `conftest.py` that skips at start-up, as pytest 7 reports it, skips every file.
        skipped = self.result if self.result.status == "skipped" else None
        self.start = self.home = self.getcwd()
        self.locate("collection")
        self.channel.send({"event": "ready"})
        streams = Streams()
        handlers = {"collect": self.collect, "run": self.run, "leave": self.leave}
        with terminal.quietened(self.session.config):
            while (request := self.channel.receive())["do"] != "exit":
                self.result = Result()
                streams.restore()
                try:
                    answer = [skipped.message()] if skipped else handlers[request["do"]](request)
                except BaseException as error:
                    self.fail(problems.from_exception(error, self.phase, stopped_session=True))
                    self.channel.answer(self.result.message(line=self.line), last=True)
                    break
                stop_reason = self.session.shouldfail or self.session.shouldstop
                last = bool(stop_reason)
                if last and not self.result.failed and (request["do"] != "collect" or not self.items):
                    # Under pytest itself this fails the run. Here no failed or unrun test would show it.
                    answer += self.stopped_by_plugin(stop_reason)
                self.channel.answer(*answer, last=last)
                if last:
                    break
            if request["do"] != "exit":
                request = self.channel.receive()
            if not request["red"]:
                # What failed was expected or refused, so any status but 0 will be news.
                self.session.testsfailed = 0
            self.result, self.item, self.line = Result(), None, None
            streams.restore()
            self.channel.send(*self.tear_down_to(None, "exit"))
        self.bypass.end()
        return True

    def stopped_by_plugin(self, reason: object) -> list[Message]:
        self.result = Result()
        self.result.failed = True
        message = f"a hook stopped the pytest session: {reason}"
        return [problems.problem(self.phase, message, "", stopped_session=True), self.result.message()]

    def collect(self, request: Message) -> list[Message]:
        with filters.applied(self.session.config, "collect"):
            return self.collect_file(request)

    def collect_file(self, request: Message) -> list[Message]:
        self.unit, self.path = request["unit"], Path(os.path.normpath(self.root / request["unit"]))
        self.items, self.item, self.line = [], None, None
        self.chdir(self.start)
        met = []
        for folder in self.tree.unlisted_above(self.path):
            need = f"loading {os.path.relpath(folder, self.root)}/conftest.py"
            if need in request["needs"]["banned"]:
                self.result.reason = need
                return [self.result.message()]
            self.locate("collection", [{"what": need}])
            self.tree.list_folder(folder)
            met.append(need)
        self.locate("collection")
        obstacle = self.tree.obstacle(self.path)
        if obstacle is not None:
            self.pytest_collectreport(obstacle)
            return [self.result.message()]
        nodes = self.tree.take(self.path)
        if not nodes or (self.session.isinitpath(self.path) and is_ignored(self.session, self.path, self.bases)):
            return [self.tree.explain_absence(self.path, self.bases, self.unit in self.named)]

        session, hook = self.session, self.session.config.hook
        session.items = self.items = [item for node in nodes for item in session.genitems(node)]
        hook.pytest_collection_modifyitems(session=session, config=session.config, items=self.items)
        hook.pytest_collection_finish(session=session)
        self.items = session.items
        session.testscollected += len(self.items)
        self.parent = nodes[0].parent
        if self.home != self.start:
            with contextlib.suppress(OSError):
                self.chdir(self.home)
        names = [item.nodeid.partition("::")[2] or item.name for item in self.items]
        # A skipped class leaves the file's other tests to speak for it.
        trouble = self.result.failed or (self.result.status == "skipped" and not names)
        collected = {"event": "collected", "tests": names, "module": nodes[0].nodeid, "met": met}
        return [self.result.message(), collected] if trouble else [collected]

    def run(self, request: Message) -> list[Message]:
        item = self.item = self.items[request["index"]]
        # An inherited test is defined in another file.
        file, line, _ = item.location
        self.line = line + 1 if line is not None and line >= 0 and file.endswith(self.path.name) else None
        self.set_up = self.call_only_limit = False
        its_needs = needs.of_test(item, self.unit) if request["needs"]["watch"] else []
        banned = [need for need in its_needs if need in request["needs"]["banned"]]
        if banned:
            self.result.reason = banned[0]
            return [self.result.message()]
        self.locate("set-up", needs.of_hooks(self.unit))
        limit = options.marked_limit(item)
        # pytest-timeout announces any other limit itself, when its timer would start.
        if limit == 0 or (limit and not item.config.pluginmanager.hasplugin("timeout")):
            self.channel.send({"event": "limit", "seconds": limit, "own": True})
        # With no next item pytest would tear down the session's fixtures too.
        following = self.parent if request["next"] is None else self.items[request["next"]]
        item.config.hook.pytest_runtest_protocol(item=item, nextitem=following)
        self.announced = following
        return [self.result.message(line=self.line, met=its_needs if self.set_up else [])]

    def leave(self, request: Message) -> list[Message]:
        self.item, self.line, self.announced = None, None, None
        above = Path(os.path.normpath(self.root / request["next"])).parents
        shared = [node for node in self.session._setupstate.stack if node is self.session or folder_of(node) in above]
        return self.tear_down_to(shared[-1] if shared else None, "teardown")

    def tear_down_to(self, node: Any, phase: str) -> list[Message]:
        self.locate(phase)
        try:
            with filters.applied(self.session.config, "runtest"):
                self.session._setupstate.teardown_exact(node)
        except BaseException as error:
            self.fail(problems.from_exception(error, "teardown"))
            return [self.result.message()]
        return []

    def locate(self, phase: str, its_needs: list[Message] | None = None) -> None:
        self.phase = phase
        self.channel.locate(phase, self.line, its_needs)

    def fail(self, problem: Message) -> None:
        """Problems are sent at once, so that a crash later in the test does not lose them."""
        self.result.failed = True
        self.channel.send(problem)

    # Phases

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Wrapper:
        if self.phase != "set-up":
            self.locate("set-up", needs.of_hooks(self.unit))
        yield from self.stay_in_process()

    @pytest.hookimpl(specname="pytest_runtest_setup", tryfirst=True)
    def pytest_runtest_setup_after_another(self, item: pytest.Item) -> None:
        """The previous test was torn down for a successor that another worker may have taken."""
        if self.announced is not item:
            self.session._setupstate.teardown_exact(item)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Wrapper:
        if self.in_fixture or self.phase != "set-up" or self.item is None:
            yield
            return
        self.in_fixture = True
        self.locate("set-up", needs.of_fixture(fixturedef, self.item))
        before = self.folder() if fixturedef.scope in ("session", "package") else None
        yield
        self.in_fixture = False
        self.locate("set-up", needs.of_hooks(self.unit))
        if before is not None and self.folder() != before:
            self.home = self.folder()

    def folder(self) -> str:
        try:
            return self.getcwd()
        except OSError:
            return self.home

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_call(self) -> Wrapper:
        self.set_up = True
        self.locate("call")
        yield from self.stay_in_process()

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_teardown(self) -> Wrapper:
        self.locate("teardown")
        if self.call_only_limit:
            self.channel.send({"event": "limit", "seconds": None, "own": False})
        yield from self.stay_in_process()

    def stay_in_process(self) -> Wrapper:
        """A forked child that returns from the test would tear down its parent's fixtures and run on as a twin."""
        pid = self.channel.getpid()
        outcome = yield
        if self.channel.getpid() != pid:
            self.channel.exit_now(status_for(outcome.excinfo[1]) if outcome.excinfo else 0)

    # Limits

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_timeout_set_timer(self, item: pytest.Item, settings: Any) -> bool:
        """Disarms pytest-timeout, whose timer cannot fire under the interpreter lock, and takes over its limit."""
        self.call_only_limit = bool(settings.func_only)
        own = item.get_closest_marker("timeout") is not None
        self.channel.send({"event": "limit", "seconds": float(settings.timeout), "own": own})
        return True

    # Reports

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> Wrapper:
        outcome = yield
        if call.excinfo and outcome.excinfo is None:
            report = outcome.get_result()
            problems.annotate(report, call.excinfo.value)
            if report.failed:
                # A rerun plugin holds reports back until after the teardown, which may crash.
                self.channel.send({"event": "failing", "message": problems.summary(call.excinfo.value)})

    def pytest_exception_interact(self, call: pytest.CallInfo[Any], report: Any) -> None:
        if call.when == "collect" and call.excinfo:
            problems.annotate(report, call.excinfo.value)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self.fail(problems.from_report(report, "collection", self.path))
        elif report.skipped:
            self.result.status, self.result.reason = "skipped", problems.skip_reason(report)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: Any) -> None:
        result, phase = self.result, PHASES.get(report.when, "call")
        expectation = getattr(report, "wasxfail", None)
        text = report.longrepr if isinstance(report.longrepr, str) else ""
        if report.outcome == "rerun":
            self.channel.send(problems.from_report(report, phase, self.path), {"event": "rerun"})
            self.result = Result()
        elif report.failed and text.startswith(STRICT_XPASS):
            result.status, result.reason = "strict-xpassed", text.removeprefix(STRICT_XPASS).strip()
        elif report.failed and phase == "call" and report.longreprtext.startswith("Unexpected success"):
            result.status, result.reason = "strict-xpassed", "unittest expected it to fail"
        elif report.failed:
            self.fail(problems.from_report(report, phase, self.path))
        elif report.skipped and expectation is not None:
            self.channel.send(problems.from_report(report, phase, self.path))
            if not hasattr(report, "context"):
                result.status, result.reason = "xfailed", str(expectation).removeprefix("reason: ")
        elif hasattr(report, "context"):
            pass  # A subtest that passes or skips leaves the verdict to its test.
        elif report.skipped and (phase != "teardown" or result.status == "not-run"):
            result.status, result.reason = "skipped", problems.skip_reason(report)
        elif report.passed and phase == "call":
            result.status, result.reason = ("passed", "") if expectation is None else ("xpassed", str(expectation))
