"""Listens to what a test tells unittest's result, and tells it that again later."""

from __future__ import annotations

import contextlib
import functools
import traceback
from collections.abc import Callable, Iterator
from typing import Any

from ...common import problems
from ...results.result import Result
from ...transport.channel import Message
from ..link import Link

__unittest = True

METHODS = (
    "addSuccess",
    "addSkip",
    "addFailure",
    "addError",
    "addExpectedFailure",
    "addUnexpectedSuccess",
    "addSubTest",
)
FAILURES = ("failures", "errors", "unexpectedSuccesses")
# By the method through which unittest runs a part of a test: the phase.
PHASES = {
    "_callSetUp": "set-up",
    "_callTestMethod": "call",
    "_callTearDown": "teardown",
}


class EarlierFailure(Exception):
    """Stands for an exception that an earlier process has seen."""

    # unittest prints this before the name.
    __module__ = "shardwatch"


class Listener:
    def __init__(self, link: Link, file: str, phase: str) -> None:
        self.link = link
        self.file = file
        self.phase = phase
        self.result = Result()
        # For a later process: each method that was called, and its text.
        self.calls: list[tuple[str, str]] = []
        self.problems: list[Message] = []
        # By an exception's `id`: the phase that it is from, if that is over.
        self.earlier_phases: dict[int, str] = {}

    @contextlib.contextmanager
    def listening_to(self, result: Any) -> Iterator[None]:
        """Leaves the result as it was afterwards, since a pool may pickle it."""
        self.counts = {name: len(getattr(result, name, ())) for name in FAILURES}
        self.was_stopping = getattr(result, "shouldStop", False)
        with contextlib.ExitStack() as stack:
            for name in METHODS:
                stack.enter_context(preceded(result, name, getattr(self, name)))
            yield

    @contextlib.contextmanager
    def following_phases_of(self, test: Any) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for name, phase in PHASES.items():
                enter = functools.partial(self.move_on, test, phase)
                stack.enter_context(preceded(test, name, enter))
            yield

    def move_on(self, test: Any, phase: str, *_: object) -> None:
        """Before Python 3.11, the result hears of a test's failures only at its end."""
        outcome = getattr(test, "_outcome", None)
        for _case, raised in getattr(outcome, "errors", ()):
            if raised is not None:
                self.earlier_phases.setdefault(id(raised[1]), self.phase)
        if getattr(outcome, "expectedFailure", None):
            self.earlier_phases.setdefault(id(test._outcome.expectedFailure[1]), "call")
        self.enter(phase)

    def enter(self, phase: str) -> None:
        self.phase = phase
        self.link.write_position(phase, None, None)

    def addSuccess(self, _test: Any) -> None:
        self.result.set("passed", "")
        self.calls.append(("addSuccess", ""))

    def addSkip(self, test: Any, reason: object) -> None:
        if hasattr(test, "test_case"):
            # Only a subtest has skipped, and unittest says nothing more of its test.
            self.result.partly_skipped = True
            self.result.set("passed", "")
        else:
            self.result.set("skipped", str(reason))
        self.calls.append(("addSkip", str(reason)))

    def addFailure(self, _test: Any, raised: Any) -> None:
        self.fail("addFailure", raised)

    def addError(self, _test: Any, raised: Any) -> None:
        self.fail("addError", raised)

    def addSubTest(self, _test: Any, subtest: Any, raised: Any) -> None:
        if raised is not None:
            self.fail("addFailure", raised, f"subtest {subtest._subDescription()}: ")

    def addExpectedFailure(self, _test: Any, raised: Any) -> None:
        self.result.set("xfailed", "unittest expected it to fail")
        self.tell("addExpectedFailure", {**self.problem(raised), "expected": True})

    def addUnexpectedSuccess(self, _test: Any) -> None:
        self.result.set("strict-xpassed", "unittest expected it to fail")
        self.calls.append(("addUnexpectedSuccess", ""))

    def fail(self, method: str, raised: Any, prefix: str = "") -> None:
        self.result.failed = True
        problem = self.problem(raised)
        self.tell(method, {**problem, "message": prefix + problem["message"]})

    def problem(self, raised: Any) -> Message:
        _, error, frames = raised
        lines = {
            frame.f_code.co_filename: line for frame, line in traceback.walk_tb(frames)
        }
        phase = self.earlier_phases.get(id(error), self.phase)
        problem = problems.from_exception(error.with_traceback(frames), phase)
        return {**problem, "line": lines.get(self.file)}

    def tell(self, method: str, problem: Message) -> None:
        self.calls.append((method, problem["detail"]))
        self.problems.append(problem)
        self.link.tell(**problem)

    def excuse(self, result: Any, test: Any, reason: str) -> None:
        """Makes an expected failure of what the user's rules excuse."""
        for name, count in self.counts.items():
            del getattr(result, name, [])[count:]
        getattr(result, "expectedFailures", []).append((test, reason))
        result.shouldStop = self.was_stopping


@contextlib.contextmanager
def preceded(owner: Any, name: str, listen: Callable[..., None]) -> Iterator[None]:
    """Has `listen` called before one object's method, if it has that."""
    method = getattr(owner, name, None)
    own = getattr(owner, "__dict__", None)
    if method is None or own is None:
        yield
        return
    earlier = own.get(name)

    def listen_and_call(*words: Any, **named: Any) -> Any:
        listen(*words, *named.values())
        return method(*words, **named)

    own[name] = listen_and_call
    try:
        yield
    finally:
        own.pop(name, None)
        if earlier is not None:
            own[name] = earlier


def replay(
    result: Any, test: Any, ruling: Message, calls: list[tuple[str, str]]
) -> None:
    """Tells `result` of a test that an earlier process has finished."""
    has_failed = any(method in ("addFailure", "addError") for method, _ in calls)
    if ruling["was_lost"] or not calls or has_failed != ruling["is_bad"]:
        calls = [(method_for(ruling), f"{ruling['outcome']}: {ruling['message']}")]
    result.startTest(test)
    for method, text in calls:
        if method in ("addSuccess", "addUnexpectedSuccess"):
            getattr(result, method)(test)
        elif method == "addSkip":
            result.addSkip(test, text)
        else:
            getattr(result, method)(test, (EarlierFailure, EarlierFailure(text), None))
    result.stopTest(test)


def method_for(ruling: Message) -> str:
    if ruling["is_bad"]:
        return "addError"
    by_outcome = {
        "xfail": "addExpectedFailure",
        "skip": "addSkip",
        "refused": "addSkip",
    }
    return by_outcome.get(ruling["outcome"], "addSuccess")
