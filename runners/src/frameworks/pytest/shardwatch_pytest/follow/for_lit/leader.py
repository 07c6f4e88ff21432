"""Wraps `lit.main`: lists the tests, and leaves out those that are not wanted."""

from __future__ import annotations

import collections
import functools
import sys
from collections.abc import Callable
from typing import Any

from ...common import problems
from .. import environment
from ..member import Member
from ..restart.stand_in import new_name


class Run:
    def __init__(self) -> None:
        # There is none until lit has found tests to run.
        self.member: Member | None = None

    def run_tests(
        self, call: Callable[..., None], tests: list[Any], *rest: Any
    ) -> None:
        member = Member(new_name(), is_leader=True, is_script=True, can_retry=True)
        self.member = member
        leave_out_unwanted(member, tests)
        if member.settings["scope"] == "trial":
            _, options, *_ = rest
            options.reports = []
            options.skip_test_time_recording = True
        environment.expose(member.harness)
        try:
            if tests:
                call(tests, *rest)
        finally:
            environment.hide()
            member.link.ask("closing", stopped_by=why_stopped(tests))

    def close(self, status: int) -> None:
        environment.expose()
        if self.member is not None:
            self.member.leave(status, has_another_round=False)


def attach(module: Any) -> None:
    main = module.main
    run_tests = module.run_tests

    @functools.wraps(main)
    def followed(*words: Any, **named: Any) -> None:
        if environment.is_hidden() or environment.leader():
            main(*words, **named)
            return
        run = Run()
        module.run_tests = functools.partial(run.run_tests, run_tests)
        # A configuration may pass all of lit's variables on to its tests.
        environment.hide()
        status = 1
        try:
            main(*words, **named)
            status = 0
        except SystemExit as ending:
            status = problems.exit_status(ending)
            raise
        finally:
            module.run_tests = run_tests
            run.close(status)

    module.main = followed


def leave_out_unwanted(member: Member, tests: list[Any]) -> None:
    """Changes `tests` in place, since lit goes on to report on that list."""
    name_each(member, tests)
    needs_passes = member.has_retries or member.settings["judges_output_of_passes"]
    for test in tests:
        test.shardwatch_needs_its_pass = needs_passes
    listed = [test.shardwatch_key for test in tests]
    work = member.link.ask("listed", tests=listed)
    wanted = {position for position, _, task in work["tests"] if task == "run"}
    results = sys.modules["lit.Test"]
    for position, test in enumerate(tests):
        if position not in wanted:
            test.setResult(results.Result(results.EXCLUDED))
    tests[:] = [tests[position] for position in sorted(wanted)]


def name_each(member: Member, tests: list[Any]) -> None:
    """A test is its file. Those that share one, as in two suites, have lit's names too.

    The name travels to a worker with the test.
    """
    units = [member.unit_of(test.getFilePath()) for test in tests]
    counts = collections.Counter(units)
    copies: collections.Counter[tuple[str, str]] = collections.Counter()
    for unit, test in zip(units, tests):
        name = test.getFullName()
        copies[unit, name] += 1
        if copies[unit, name] > 1:
            name += f" #{copies[unit, name]}"
        test.shardwatch_key = (unit, name if counts[unit] > 1 else None)


def why_stopped(tests: list[Any]) -> str | None:
    has_skipped = any(
        test.result is None or test.result.code.name == "SKIPPED" for test in tests
    )
    return "lit stopped before it" if has_skipped else None
