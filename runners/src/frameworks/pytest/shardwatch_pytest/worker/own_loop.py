"""Refuses a suite whose own `pytest_runtestloop` runs the tests.

Such a loop may run each test once for each backend, which a worker would not. A hook of
that name which only prepares something, and returns `None`, is called as usual.
"""

from __future__ import annotations

import os

import pytest

from .. import PACKAGE
from ..results.state import State
from ..transport.channel import Wrapper


class OwnLoop:
    def __init__(self, state: State) -> None:
        self.state = state

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Wrapper:
        outcome = yield
        if not self.state.is_in_loop and not outcome.excinfo:
            refuse(session.config)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if not self.state.is_in_loop:
            refuse(item.config)


def refuse(config: pytest.Config) -> None:
    """Exits at once, since the loop might catch an exception and go on."""
    places = [
        hook.plugin_name
        for hook in config.hook.pytest_runtestloop.get_hookimpls()
        if not (hook.hookwrapper or getattr(hook, "wrapper", False))
        and not str(hook.function.__module__).startswith(("_pytest.", PACKAGE))
    ]
    message = (
        f"pytest_runtestloop in {' or '.join(places)} runs the tests itself, so they "
        "cannot be watched one by one; use parameters or a wrapper hook in its place, "
        'or a lane with runner = "command"\n'
    )
    os.write(2, message.encode())
    os._exit(pytest.ExitCode.USAGE_ERROR)
