"""Wraps the methods through which a run of unittest starts, and each of its tests.

Many programs import unittest and run no test, so the rest is loaded only on demand.
Inside a test, or under pytest, each wrapper does nothing.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

from .. import environment

__unittest = True

# By class and method: the function of `harness.py` that takes its place.
WRAPPED = {
    ("TestProgram", "__init__"): "run_program",
    ("TestProgram", "runTests"): "run_loaded_tests",
    ("TestLoader", "_get_module_from_name"): "import_discovered",
    ("TestLoader", "loadTestsFromName"): "load_named",
    ("TestResult", "startTestRun"): "start_test_run",
    ("TestSuite", "run"): "run_suite",
    ("TestSuite", "_handleModuleFixture"): "set_up_module",
    ("TestSuite", "_handleClassSetUp"): "set_up_class",
    ("TestSuite", "_tearDownPreviousClass"): "tear_down",
    ("TestSuite", "_handleModuleTearDown"): "tear_down",
    ("TestCase", "__call__"): "run_test",
}


def attach(unittest: Any) -> None:
    for (owner_name, method_name), replacement in WRAPPED.items():
        owner = getattr(unittest, owner_name)
        setattr(owner, method_name, wrapper(getattr(owner, method_name), replacement))


def wrapper(method: Callable[..., Any], replacement: str) -> Callable[..., Any]:
    @functools.wraps(method)
    def followed(*words: Any, **named: Any) -> Any:
        if environment.is_hidden() or is_under_pytest():
            return method(*words, **named)
        from . import harness

        call = functools.partial(method, *words, **named)
        return getattr(harness, replacement)(call, *words)

    return followed


def is_under_pytest() -> bool:
    """xdist's controller has the variables set, for its workers."""
    members = sys.modules.get(f"{environment.__package__}.member")
    active = members and members.Member.active
    return bool(active) and not hasattr(active, "is_of_unittest")
