"""What takes the place of unittest's methods. Each is given the `call` that it
replaces, and that call's positional arguments.
"""

from __future__ import annotations

import contextlib
import sys
import unittest
from collections.abc import Callable, Iterator
from typing import Any

from ...common import problems
from .. import environment
from ..member import Member
from ..restart.recipes import Recipe
from . import suites
from .run import Run

__unittest = True

Call = Callable[[], Any]
NO_TESTS = 5


def current() -> Run | None:
    """In a pool's process, this joins the run that has started the pool."""
    run = Member.active
    if isinstance(run, Run) and not run.link.is_in_a_forked_copy():
        return run
    leader = environment.leader()
    processes = sys.modules.get("multiprocessing")
    if leader and processes and processes.parent_process() is not None:
        worker = Run(leader, is_leader=False)
        worker.link.tell("in-unit", unit=None)
        return worker
    return None


def may_lead() -> bool:
    return environment.leader() is None


def lead(suite: Any) -> Run:
    """With no `suite`, the tests have yet to be loaded."""
    main = sys.modules["__main__"]
    tests = list(suites.tests_in(suite)) if suite is not None else []
    modules = dict.fromkeys(type(test).__module__ for test in tests)
    is_only_harness = (
        suite is None or "__main__" in modules or main.__spec__ is not None
    )
    is_script = not is_only_harness and not Recipe.inherited_name
    run = Run.lead({"unittest": list(modules)}, is_script=is_script)
    assert isinstance(run, Run)
    environment.expose(run.harness)
    return run


def run_program(call: Call, program: Any, *_: Any) -> None:
    """`unittest.main`. A script's own call is met later, once its tests are known."""
    spec = sys.modules["__main__"].__spec__
    if not may_lead() or (spec is None and not Recipe.inherited_name):
        call()
        return
    with leading(lead(None), program):
        call()


def run_loaded_tests(call: Call, program: Any) -> None:
    if may_lead():
        with leading(lead(program.test), program):
            run_loaded_tests(call, program)
        return
    run = current()
    if run is not None and run.recipe is not None and not run.has_plan:
        program.test = run.plan(program.test)
    call()


@contextlib.contextmanager
def leading(run: Run, program: Any) -> Iterator[None]:
    try:
        yield
    except SystemExit as ending:
        status = problems.exit_status(ending)
        final = run.close(
            0 if status == NO_TESTS and run.has_left_tests_out else status
        )
        if final == status:
            raise
        raise SystemExit(final) from None
    except BaseException as error:
        run.link.tell(**problems.from_exception(error, "start-up"))
        run.close(1, stopped_by=f"unittest was stopped by {problems.summary(error)}")
        raise
    else:
        run.close(int(not program.result.wasSuccessful()))


def start_test_run(call: Call, result: Any) -> None:
    """A runner may go on to tests without any suite's `run`, as Numba's does."""
    call()
    run = current()
    if run is not None and run.recipe is not None and run.finished:
        run.replay_into(result)


def run_suite(call: Call, suite: Any, result: Any = None, *_: Any) -> Any:
    if not may_lead():
        run = current()
        if run is not None and run.recipe is not None:
            run.replay_into(result)
        return call()
    run = lead(suite)
    try:
        run.plan(suite)
        run.replay_into(result)
        return call()
    finally:
        # The script has the result, and makes of it what it will.
        run.close(0)


def import_discovered(call: Call, _loader: Any, name: str) -> Any:
    run = current()
    if run is None or run.has_plan:
        return call()
    with run.importing(name):
        return call()


def load_named(call: Call, _loader: Any, name: str, *_: Any) -> Any:
    run = current()
    if run is None or run.has_plan or run.is_importing:
        return call()
    try:
        with run.importing(name):
            return call()
    except suites.PassedOver:
        return unittest.TestSuite()


def set_up_module(call: Call, suite: Any, test: Any, result: Any) -> None:
    run = current()
    module = type(test).__module__
    if run is None or suite._get_previous_module(result) == module:
        call()
        return
    # That call would do this first, and it is no part of the new module's set-up.
    suite._handleModuleTearDown(result)
    result._previousTestClass = None
    run.set_up(call, test, result, f"setUpModule of {module}", of_module=True)


def set_up_class(call: Call, _suite: Any, test: Any, result: Any) -> None:
    run = current()
    owner = type(test)
    is_new = getattr(result, "_previousTestClass", None) is not owner
    if run is not None and is_new and not result._moduleSetUpFailed:
        step = f"setUpClass of {owner.__module__}.{owner.__qualname__}"
        run.set_up(call, test, result, step, of_module=False)
    else:
        call()
    if run is not None:
        run.pass_on_failed_set_up(test, result)


def tear_down(call: Call, _suite: Any, *rest: Any) -> None:
    run = current()
    result = rest[-1]
    previous = getattr(result, "_previousTestClass", None)
    is_same_class = len(rest) > 1 and type(rest[0]) is previous
    if run is None or previous is None or is_same_class:
        call()
    else:
        run.tear_down(call, previous, result)


def run_test(call: Call, test: Any, result: Any = None, *_: Any) -> Any:
    run = current()
    if run is None or result is None:
        return call()
    return run.run_test(call, test, result)
