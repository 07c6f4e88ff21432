"""Lets shardwatch break off a test that has hung, so that its fixtures tear down.

Python runs a signal's handler only between its own instructions, so a test that is
stuck in native code is not reached. shardwatch then ends the process.
"""

from __future__ import annotations

import signal

from ..results.state import State
from ..transport.system import system


class Hung(KeyboardInterrupt):
    """Neither `except Exception` nor a plugin that reruns tests stops this kind."""


def allow(state: State) -> None:
    def interrupt(*_: object) -> None:
        state.channel.send_from_handler({"event": "interrupted"})
        if state.is_serving:
            raise Hung("the test has reached its time limit")

    if system.INTERRUPT_SIGNAL is not None:
        signal.signal(system.INTERRUPT_SIGNAL, interrupt)
