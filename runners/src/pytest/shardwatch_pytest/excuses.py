"""Turns an exception that only the controller meets into a note, where it is no gate.

A suite may gather state as its tests run, and read it in a hook that the controller
calls too. There the state is missing.
"""

from __future__ import annotations

import functools
import linecache
import re
from collections.abc import Callable
from typing import Any

import pytest

from . import problems
from .channel import Channel

SUMMARY_HOOK = "pytest_terminal_summary"
# Each worker calls these as well, with the state that it has.
SHARED_HOOKS = (
    "pytest_collectreport",
    "pytest_report_teststatus",
    "pytest_runtest_logfinish",
    "pytest_runtest_logreport",
    "pytest_runtest_logstart",
    "pytest_sessionfinish",
    "pytest_unconfigure",
    "pytest_warning_recorded",
)
MISSING_STATE = (AttributeError, LookupError, NameError, ZeroDivisionError)
KNOWS_OF_WORKERS = re.compile("workerinput|xdist", re.IGNORECASE)


def install(config: pytest.Config, channel: Channel) -> None:
    for name in (SUMMARY_HOOK, *SHARED_HOOKS):
        for hook in getattr(config.hook, name).get_hookimpls():
            module = str(hook.function.__module__)
            if module.startswith(("_pytest.", __package__)):
                continue
            is_wrapper = hook.hookwrapper or getattr(hook, "wrapper", False)
            guard = guard_wrapper if is_wrapper else guard_function
            hook.function = guard(hook.function, excuser(name, hook.function, channel))


Excuser = Callable[[Exception], bool]


def excuser(name: str, function: Any, channel: Channel) -> Excuser:
    """A function that says whether an error is excused, and then sends the note."""
    filename = getattr(getattr(function, "__code__", None), "co_filename", "")
    noted: set[type] = set()

    def excuse(error: Exception) -> bool:
        if name == SUMMARY_HOOK:
            is_excused = not isinstance(error, (AssertionError, pytest.exit.Exception))
        else:
            # Code that tells the controller from the workers may have a gate there.
            source = "".join(linecache.getlines(filename))
            is_aware = KNOWS_OF_WORKERS.search(source)
            is_excused = isinstance(error, MISSING_STATE) and not is_aware
        if is_excused and type(error) not in noted:
            noted.add(type(error))
            text = f"{name} in {filename} failed in the controller, which runs no test"
            channel.send_notes([f"{text}: {problems.summary(error)}"])
        return is_excused

    return excuse


def guard_function(function: Any, excuse: Excuser) -> Any:
    @functools.wraps(function)
    def guarded(*args: object) -> object:
        try:
            return function(*args)
        except Exception as error:
            if not excuse(error):
                raise
            return None

    return guarded


def guard_wrapper(function: Any, excuse: Excuser) -> Any:
    """A wrapper must yield once, and pass on what the hooks within it gave."""

    @functools.wraps(function)
    def guarded(*args: object) -> Any:
        inner = function(*args)
        try:
            next(inner)
        except Exception as error:
            if not excuse(error):
                raise
            return (yield)
        try:
            result = yield
        except BaseException as error:
            resume = functools.partial(inner.throw, error)
            result = None
            passing_through: BaseException | None = error
        else:
            resume = functools.partial(inner.send, result)
            passing_through = None
        try:
            resume()
        except StopIteration as end:
            return end.value
        except Exception as error:
            if passing_through or not excuse(error):
                raise
        return result

    return guarded


def rules_out_controller(error: BaseException) -> bool:
    """Whether a failure at start-up shows only that the suite cannot have one."""
    reads_worker_variable = isinstance(error, KeyError) and "PYTEST_XDIST" in str(error)
    return reads_worker_variable or type(error).__name__ == "DistCovError"
