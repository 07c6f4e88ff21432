"""Makes a fault that a test has left behind an error of its teardown."""

from __future__ import annotations

import math
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import pytest

from .settler import DeviceFault, Settler


class TeardownSettler:
    def __init__(self, settler: Settler | None) -> None:
        self.settler = settler
        self.is_settled = False
        self.fault: str | None = None

    def settle(self, item: pytest.Item, longest: float = math.inf) -> None:
        """For the last hook of a teardown, in which output is still captured."""
        self.is_settled = True
        if self.settler is not None:
            self.fault = self.settler.find_fault(item.nodeid, longest)

    def report(
        self, item: pytest.Item, call: pytest.CallInfo[Any], longest: float = math.inf
    ) -> None:
        """This comes before pytest makes its report of the `call`."""
        if self.settler is None or call.when != "teardown":
            return
        # A teardown that raises does not get as far as its last hook.
        if not self.is_settled and self.settler.has_driver():
            with captured_for(item):
                self.settle(item, longest)
        fault = self.fault
        self.is_settled = False
        self.fault = None
        if fault is not None:
            call.excinfo = as_raised(fault, call.excinfo)


def as_raised(message: str, earlier: Any) -> pytest.ExceptionInfo[BaseException]:
    try:
        settle(message)
    except DeviceFault as fault:
        fault.__context__ = earlier.value if earlier else None
        raised = pytest.ExceptionInfo.from_current()
    raised.traceback = raised.traceback[-1:]
    return raised


# pytest prints this function's source as the place of the fault.
def settle(message: str) -> None:
    raise DeviceFault(message)


def captured_for(item: pytest.Item) -> AbstractContextManager[None]:
    """What a kernel or its driver prints comes with the wait, and is the test's."""
    manager = item.config.pluginmanager.getplugin("capturemanager")
    return manager.item_capture("teardown", item) if manager else nullcontext()
