"""Tells shardwatch of each test as it starts, fails and ends."""

from __future__ import annotations

import contextlib
import math
from typing import Any

import pytest

from ...collect.collection import holder_of, name_of
from ...common import problems
from ...common.options import marked_limit
from ...results import judged
from ...results.result import Result, defining_line
from ...settling.for_pytest import TeardownSettler
from ...transport.channel import Message, Wrapper
from ...worker import set_up_steps
from ..member import Hung, Member
from .finished import FinishedTests
from .passes import BriefTranscript


class Attempt:
    def __init__(self, item: Any, number: int | None, began: float) -> None:
        self.item = item
        # Its place in the plan, unless it was not collected in the usual way.
        self.number = number
        self.began = began
        self.line = defining_line(item, item.path.name)
        self.result = Result()
        self.sections_told = 0
        # shardwatch may want this process to run no further test.
        self.needs_ruling = False
        self.is_set_up = False
        # When pytest-timeout's timer fires.
        self.timer_ends = math.inf


class Tests:
    def __init__(self, session: pytest.Session, member: Member) -> None:
        self.session = session
        self.config = session.config
        self.member = member
        self.link = member.link
        self.numbers: dict[pytest.Item, int] = {}
        # By the collector whose tests share it.
        self.units: dict[object, str] = {}
        self.set_up_advice: Message = {}
        self.finished = FinishedTests(session, member)
        self.transcript = BriefTranscript()
        self.config.pluginmanager.register(self.transcript, "shardwatch-transcript")
        self.attempt: Attempt | None = None
        # By id: the reports of tests that a plugin runs past pytest's own protocol.
        self.loose_reports: dict[str, list[Any]] = {}
        self.is_in_fixture = False
        self.settler = TeardownSettler(member.settler)
        is_worker = hasattr(self.config, "workerinput")
        self.prints_to_the_line = self.config.getoption("capture", "no") != "fd"
        self.prints_to_the_line &= not is_worker

    def take_work(self, items: list[pytest.Item], work: Message) -> list[pytest.Item]:
        """Returns the tests that are wanted, in their order."""
        self.set_up_advice = work["set_up"]
        wanted = []
        for position, number, treatment in work["tests"]:
            item = items[position]
            wanted.append(item)
            self.numbers[item] = number
            if treatment != "run":
                self.finished.add(item, number, treatment)
        self.finished.register()
        return wanted

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Wrapper:
        if self.attempt is not None or item in self.finished:
            yield
            return
        attempt = self.start(item)
        steps = self.steps_of(item)
        disabled = [step for step in steps if step in self.set_up_advice["disabled"]]
        if disabled:
            attempt.result.disabled_step = disabled[0]
            self.finished.add(item, None, {"replay": self.finish(attempt, waits=True)})
            yield
            return
        outcome = yield
        error = outcome.excinfo and outcome.excinfo[1]
        if isinstance(error, Hung):
            self.abandon()
        if error:
            attempt.result.failed = True
            self.link.tell(
                **problems.from_exception(error, "call", stopped_session=True)
            )
        met = steps if attempt.is_set_up else []
        ruling = self.finish(attempt, waits=attempt.needs_ruling, met=met)
        if ruling and ruling["must_leave"]:
            self.abandon()

    def steps_of(self, item: pytest.Item) -> list[str]:
        if not self.set_up_advice["wants_successes"]:
            return []
        return set_up_steps.of_test(item, self.unit_of(item))

    def unit_of(self, item: pytest.Item) -> str:
        if item.parent not in self.units:
            self.units[item.parent] = self.member.unit_of(str(holder_of(item).path))
        return self.units[item.parent]

    def start(self, item: pytest.Item) -> Attempt:
        attempt = Attempt(item, self.numbers.get(item), self.member.now())
        attempt.needs_ruling = self.prints_to_the_line
        self.attempt = attempt
        self.transcript.calls.clear()
        self.enter("set-up", set_up_steps.of_hooks(self.unit_of(item)))
        test = attempt.number
        self.link.tell(
            "started",
            test=[self.unit_of(item), name_of(item)] if test is None else test,
            is_captured=not self.prints_to_the_line,
        )
        seconds = marked_limit(item)
        # pytest-timeout starts no timer for 0, which means no limit.
        if seconds == 0 or (
            seconds and not self.config.pluginmanager.hasplugin("timeout")
        ):
            self.link.tell("limit", seconds=seconds, is_own=True, is_enforced=False)
        self.member.is_in_a_test = True
        return attempt

    def finish(self, attempt: Attempt, *, waits: bool, **about: object) -> Any:
        self.attempt = None
        if self.link.is_in_a_forked_copy():
            self.link.exit_now(0)
        self.member.store.add((attempt.number, self.transcript.take()))
        seconds = self.member.now() - attempt.began
        result = attempt.result.message(line=attempt.line, seconds=seconds, **about)
        return self.member.finish_test(result, waits=waits)

    def abandon(self) -> None:
        """Lets the fixtures release what they hold. shardwatch bounds the wait."""
        self.member.is_in_a_test = False
        with contextlib.suppress(BaseException):
            self.session._setupstate.teardown_exact(None)
        self.member.abandon()

    def enter(self, phase: str, steps: list[Message] | None = None) -> None:
        if self.attempt is not None:
            self.link.write_position(phase, self.attempt.line, steps)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Wrapper:
        attempt = self.attempt
        if attempt is not None and fixturedef.scope in ("session", "package"):
            self.link.tell("shared-set-up")
        if attempt is None or attempt.is_set_up or self.is_in_fixture:
            yield
            return
        self.is_in_fixture = True
        self.enter("set-up", set_up_steps.of_fixture(fixturedef, attempt.item))
        yield
        self.is_in_fixture = False
        self.enter("set-up", set_up_steps.of_hooks(self.unit_of(attempt.item)))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_call(self, item: pytest.Item) -> None:
        problems.keep_expected_failures(item)
        if self.attempt is not None:
            self.attempt.is_set_up = True
        self.enter("call")

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self) -> None:
        self.enter("teardown")

    @pytest.hookimpl(specname="pytest_runtest_teardown", trylast=True)
    def pytest_runtest_teardown_last(self, item: pytest.Item) -> None:
        if self.attempt is not None:
            self.settler.settle(item, self.time_to_settle(self.attempt))

    def time_to_settle(self, attempt: Attempt) -> float:
        """The wait must not be what sets off the suite's own timer."""
        return (attempt.timer_ends - self.member.now()) / 2

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_timeout_set_timer(self, item: pytest.Item, settings: Any) -> None:
        if self.attempt is not None:
            is_own = item.get_closest_marker("timeout") is not None
            seconds = float(settings.timeout)
            self.attempt.timer_ends = self.member.now() + seconds
            self.link.tell("limit", seconds=seconds, is_own=is_own, is_enforced=True)

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_timeout_cancel_timer(self, item: pytest.Item) -> None:
        """With `func_only`, the teardown has no limit of the suite's."""
        if self.attempt is not None and self.attempt.result.status == "not-run":
            self.tell_of_timer(self.attempt)
            self.attempt.timer_ends = math.inf
            self.link.tell("limit", seconds=None, is_own=False, is_enforced=False)

    def tell_of_timer(self, attempt: Attempt) -> None:
        if self.member.now() >= attempt.timer_ends:
            attempt.timer_ends = math.inf
            self.link.tell("timed-out")

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Wrapper:
        if self.attempt is not None:
            self.settler.report(item, call, self.time_to_settle(self.attempt))
        outcome = yield
        if call.excinfo and outcome.excinfo is None:
            problems.annotate(outcome.get_result(), call.excinfo.value)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: Any) -> None:
        """Comes before other plugins take the report in, so that a failure which the
        user's rules excuse is none to pytest either.
        """
        attempt = self.attempt
        if attempt is not None and attempt.item.nodeid == report.nodeid:
            self.take_report(attempt, report)
        elif attempt is None and not self.finished.is_replaying:
            self.take_loose_report(report)

    def take_report(self, attempt: Attempt, report: Any) -> None:
        if self.link.is_in_a_forked_copy():
            return
        self.tell_of_timer(attempt)
        for title, text in report.sections[attempt.sections_told :]:
            if title.startswith(problems.CAPTURED):
                attempt.needs_ruling = True
                self.link.tell_output(text)
        attempt.sections_told = len(report.sections)
        if attempt.result.failed and report.passed and report.when == "call":
            # This is where pytest 9 fails a test for the failure of a subtest.
            self.config.hook.pytest_report_teststatus(report=report, config=self.config)
        for message in attempt.result.take_report(report, attempt.item.path):
            attempt.needs_ruling = True
            self.link.tell(**message)
        vars(report).pop("shardwatch", None)
        if report.failed:
            ruling = self.link.ask("failing", status=attempt.result.final_status())
            if not ruling["is_bad"]:
                judged.mark_as_skipped(report, judged.of_ruling(ruling, report.nodeid))

    def take_loose_report(self, report: Any) -> None:
        reports = self.loose_reports.setdefault(report.nodeid, [])
        reports.append(report)
        if report.when != "teardown":
            return
        del self.loose_reports[report.nodeid]
        items = (item for item in self.session.items if item.nodeid == report.nodeid)
        for item in list(items)[:1]:
            attempt = self.start(item)
            for earlier in reports:
                self.take_report(attempt, earlier)
            self.finish(attempt, waits=False)
