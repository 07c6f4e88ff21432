"""One process's part in a run of unittest: its plan, its fixtures and its tests."""

from __future__ import annotations

import contextlib
import sys
import unittest
from collections.abc import Callable, Iterator
from typing import Any

from ...transport.channel import Message
from .. import environment
from ..member import Hung, Member
from . import results, suites
from .results import Listener

__unittest = True

Call = Callable[[], Any]


class Run(Member):
    is_of_unittest = True

    def __init__(self, harness: str, **about: object) -> None:
        super().__init__(harness, **about)
        self.has_plan = False
        self.has_left_tests_out = False
        self.is_importing = False
        # By a test's `id`: its place in the plan.
        self.numbers: dict[int, int] = {}
        # The tests that an earlier process has finished, each with its ruling.
        self.finished: list[tuple[Any, Message]] = []
        self.has_earlier_failure = False
        self.set_up_advice: Message = {"disabled": [], "wants_successes": False}
        # The test that shardwatch has been told of, and when.
        self.running: tuple[Any, float] | None = None
        # What the latest `setUpModule` and `setUpClass` have told the result.
        self.set_ups: dict[bool, Listener] = {}
        self.met_steps: list[str] = []
        self.result: Any = None

    @contextlib.contextmanager
    def hidden(self) -> Iterator[None]:
        """Around the suite's own code, whose processes are no workers of this run."""
        environment.hide()
        try:
            yield
        except Hung:
            self.abandon()
        finally:
            environment.expose(self.harness)

    @contextlib.contextmanager
    def importing(self, name: str) -> Iterator[None]:
        unit = self.unit_of(suites.file_of_module(name))
        is_package = unit.endswith("__init__.py")
        is_unwanted = self.only_units is not None and unit not in self.only_units
        if unit in self.unimportable or (is_unwanted and not is_package):
            raise suites.PassedOver("shardwatch does not import it")
        self.is_importing = True
        self.link.write_position("collection", None, None)
        self.link.tell("in-unit", unit=unit)
        try:
            yield
        finally:
            self.is_importing = False
            self.link.tell("in-unit", unit=None)

    def plan(self, suite: Any) -> Any:
        """Returns the suite, with only the tests that are still to run."""
        self.has_plan = True
        tests = [
            test for test in suites.tests_in(suite) if not self.is_passed_over(test)
        ]
        units: dict[str, Message] = {}
        for position, test in enumerate(tests):
            unit = self.unit_of(suites.file_of(test))
            listed = units.setdefault(
                unit, {"unit": unit, "positions": [], "tests": []}
            )
            listed["positions"].append(position)
            listed["tests"].append(suites.name_of(test))
        work = self.link.ask("collected", units=list(units.values()))
        self.set_up_advice = work["set_up"]
        for position, number, treatment in work["tests"]:
            if treatment == "run":
                self.numbers[id(tests[position])] = number
            elif treatment != "pass-over":
                self.finished.append((tests[position], treatment["replay"]))
        rulings = [
            *self.unimportable.values(),
            *(ruling for _, ruling in self.finished),
        ]
        self.has_earlier_failure = any(ruling["is_bad"] for ruling in rulings)
        self.has_left_tests_out = len(self.numbers) < len(list(suites.tests_in(suite)))
        if not self.has_left_tests_out:
            return suite
        return suites.keep_only(suite, set(self.numbers))

    def is_passed_over(self, test: Any) -> bool:
        if not suites.stands_for_a_module(test):
            return False
        unit = self.unit_of(suites.file_of(test))
        is_unwanted = self.only_units is not None and unit not in self.only_units
        return is_unwanted or unit in self.unimportable

    def key_of(self, test: Any) -> tuple[str, str]:
        return self.unit_of(suites.file_of(test)), suites.name_of(test)

    def replay_into(self, result: Any) -> None:
        finished = self.finished
        self.finished = []
        self.result = result
        stored = dict(self.store.read()) if finished else {}
        for test, ruling in finished:
            results.replay(result, test, ruling, stored.get(self.key_of(test), []))

    def start(self, test: Any) -> None:
        """A fixture of its class or module counts as the start of a test."""
        if self.running is None or self.running[0] is not test:
            self.running = (test, self.now())
            # The same object may be run again, and its `id` then go to another.
            number = self.numbers.pop(id(test), None)
            named = self.key_of(test) if number is None else number
            self.link.tell("started", test=named, is_captured=False)
        self.is_in_a_test = True

    def finish(self, test: Any, listener: Listener) -> Message:
        assert self.running is not None
        seconds = self.now() - self.running[1]
        self.running = None
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(AttributeError, OSError, ValueError):
                stream.flush()
        self.store.add((self.key_of(test), listener.calls))
        message = listener.result.message(seconds=seconds, met=self.met_steps)
        self.met_steps = []
        ruling = self.finish_test(message, waits=True)
        assert ruling is not None
        if ruling["must_leave"]:
            self.abandon()
        return ruling

    def run_test(self, call: Call, test: Any, result: Any) -> Any:
        listener = Listener(self.link, suites.file_of(test), "set-up")
        listener.enter("set-up")
        self.start(test)
        with self.hidden(), listener.listening_to(result):  # noqa: SIM117
            with listener.following_phases_of(test), self.settling(test):
                returned = call()
        ruling = self.finish(test, listener)
        if listener.result.failed and not ruling["is_bad"]:
            listener.excuse(result, test, ruling["message"])
        return returned

    @contextlib.contextmanager
    def settling(self, test: Any) -> Iterator[None]:
        """The first cleanup runs last, and unittest makes its exception the test's."""
        cleanups = getattr(test, "_cleanups", [])
        if self.settler is not None:
            test_id = "::".join(self.key_of(test))
            cleanups.insert(0, (self.settler.settle, (test_id,), {}))
        try:
            yield
        finally:
            # A skipped test runs none, and a pool may pickle it.
            if self.settler is not None and cleanups:
                del cleanups[0]

    def set_up(
        self, call: Call, test: Any, result: Any, step: str, *, of_module: bool
    ) -> None:
        listener = Listener(self.link, suites.file_of(test), "set-up")
        self.set_ups[of_module] = listener
        if step in self.set_up_advice["disabled"]:
            listener.result.disabled_step = step
            result._moduleSetUpFailed |= of_module
            type(test)._classSetupFailed = not of_module
            return
        self.link.write_position("set-up", None, [{"what": step}])
        self.start(test)
        with self.hidden(), listener.listening_to(result):
            call()
        self.met_steps.append(step)

    def pass_on_failed_set_up(self, test: Any, result: Any) -> None:
        """unittest starts no test behind a fixture that has failed or skipped."""
        of_module = bool(result._moduleSetUpFailed)
        if not of_module and not getattr(type(test), "_classSetupFailed", False):
            return
        listener = self.set_ups[of_module]
        was_told = self.running is not None
        self.start(test)
        for problem in () if was_told else listener.problems:
            self.link.tell(**problem)
        ruling = self.finish(test, listener)
        if was_told and listener.result.failed and not ruling["is_bad"]:
            listener.excuse(result, test, ruling["message"])

    def tear_down(self, call: Call, owner: type, result: Any) -> None:
        """What goes wrong here belongs to the file, whose tests have their results."""
        unit = self.unit_of(suites.file_of_class(owner))
        listener = Listener(self.link, suites.file_of_class(owner), "teardown")
        listener.enter("teardown")
        self.link.tell("in-unit", unit=unit)
        with self.hidden(), listener.listening_to(result):
            call()
        if listener.result.failed:
            ruling = self.link.ask("unit-result", unit=unit, skip_reason=None)
            if not ruling["is_bad"]:
                listener.excuse(result, unittest.TestCase(), ruling["message"])
        self.link.tell("in-unit", unit=None)

    def close(self, status: int, stopped_by: str | None = None) -> int:
        if self.link.is_in_a_forked_copy():
            return status
        if stopped_by is None and getattr(self.result, "shouldStop", False):
            stopped_by = "unittest stopped early (--failfast)"
        ending = self.link.ask("closing", stopped_by=stopped_by)
        if ending["was_disturbed"]:
            self.measured.restore()
        return self.leave(
            status or int(self.has_earlier_failure),
            has_another_round=ending["has_another_round"],
        )
