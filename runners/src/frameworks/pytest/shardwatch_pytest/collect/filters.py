"""Applies the suite's `filterwarnings` to what a worker does outside pytest's own
collection and test hooks.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

import pytest
from _pytest.warnings import catch_warnings_for_item

# Until pytest 8.4, exceptions in `__del__` and in threads become warnings only
# within these.
EXCEPTION_CATCHERS = {
    "unraisableexception": "unraisable_exception_runtest_hook",
    "threadexception": "thread_exception_runtest_hook",
}


@contextlib.contextmanager
def applied(config: pytest.Config, when: Any) -> Iterator[None]:
    """`when` is `collect` or `runtest`."""
    with contextlib.ExitStack() as stack:
        if config.pluginmanager.hasplugin("warnings"):
            stack.enter_context(
                catch_warnings_for_item(
                    config=config, ihook=config.hook, when=when, item=None
                )
            )
        for plugin, name in EXCEPTION_CATCHERS.items():
            catcher = getattr(sys.modules.get(f"_pytest.{plugin}"), name, None)
            if when == "runtest" and catcher and config.pluginmanager.hasplugin(plugin):
                stack.enter_context(contextlib.contextmanager(catcher)())
        yield
