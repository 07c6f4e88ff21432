"""Names unittest's tests, and takes some out of a suite."""

from __future__ import annotations

import os
import sys
import unittest
from collections.abc import Iterator
from typing import Any


class PassedOver(unittest.SkipTest):
    """Raised in the place of an import that is not to be made."""


def tests_in(suite: Any) -> Iterator[Any]:
    if isinstance(suite, unittest.BaseTestSuite):
        for member in suite:
            yield from tests_in(member)
    elif isinstance(suite, unittest.TestCase):
        yield suite


def keep_only(suite: Any, wanted: set[int]) -> Any:
    """Leaves the tests whose `id` is `wanted` where they are in the `suite`."""
    if isinstance(suite, unittest.TestCase):
        return suite if id(suite) in wanted else unittest.TestSuite()
    if isinstance(suite, unittest.BaseTestSuite):
        suite._tests[:] = [keep_only(member, wanted) for member in suite]
    return suite


def stands_for_a_module(test: Any) -> bool:
    """The loader makes up such a test for a module that failed or skipped."""
    return type(test).__module__ == "unittest.loader"


def file_of(test: Any) -> str:
    if stands_for_a_module(test):
        return file_of_module(test._testMethodName)
    # A doctest's class is doctest's own.
    example = getattr(test, "_dt_test", None)
    return getattr(example, "filename", None) or file_of_class(type(test))


def file_of_class(owner: type) -> str:
    file: str | None = getattr(sys.modules.get(owner.__module__), "__file__", None)
    return file or owner.__module__


def file_of_module(dotted_name: str) -> str:
    """Finds it without importing it. The name may go on with a class and a test."""
    parts = dotted_name.split(".")
    for length in range(len(parts), 0, -1):
        for folder in sys.path:
            stem = os.path.join(folder, *parts[:length])
            for file in (f"{stem}.py", os.path.join(stem, "__init__.py")):
                if os.path.isfile(file):
                    return file
    return dotted_name


def name_of(test: Any) -> str:
    """In the form that pytest gives it: `Class::method`."""
    owner = type(test)
    whole_id: str = test.id()
    start = f"{owner.__module__}.{owner.__qualname__}."
    if stands_for_a_module(test):
        return "import"
    if not whole_id.startswith(start):
        return whole_id
    return f"{owner.__qualname__}::{whole_id.removeprefix(start)}"
