"""Makes a fault that a test has left behind an error of its teardown."""

from __future__ import annotations

import math
from typing import Any

import pytest

from .settler import DeviceFault, Settler


def settle_teardown(
    settler: Settler | None,
    test: str,
    call: pytest.CallInfo[Any],
    longest: float = math.inf,
) -> None:
    """This comes before pytest makes its report of the `call`."""
    if settler is None or call.when != "teardown":
        return
    try:
        settler.settle(test, longest)
    except DeviceFault as fault:
        fault.__context__ = call.excinfo.value if call.excinfo else None
        call.excinfo = pytest.ExceptionInfo.from_current()
        # The frames between here and the driver say nothing about the test.
        call.excinfo.traceback = call.excinfo.traceback[:1]
