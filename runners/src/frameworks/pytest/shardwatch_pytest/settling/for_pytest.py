"""Makes a fault that a test has left behind an error of its teardown."""

from __future__ import annotations

import math
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import pytest

from .settler import DeviceFault, Settler


def settle_teardown(
    settler: Settler | None,
    item: pytest.Item,
    call: pytest.CallInfo[Any],
    longest: float = math.inf,
) -> None:
    """This comes before pytest makes its report of the `call`."""
    if settler is None or call.when != "teardown" or not settler.has_driver():
        return
    try:
        with captured_for(item):
            settler.settle(item.nodeid, longest)
    except DeviceFault as fault:
        fault.__context__ = call.excinfo.value if call.excinfo else None
        call.excinfo = pytest.ExceptionInfo.from_current()
        # The frames between here and the driver say nothing about the test.
        call.excinfo.traceback = call.excinfo.traceback[:1]


def captured_for(item: pytest.Item) -> AbstractContextManager[None]:
    """What a kernel or its driver prints comes with the wait, and is the test's."""
    manager = item.config.pluginmanager.getplugin("capturemanager")
    return manager.item_capture("teardown", item) if manager else nullcontext()
