"""Holds a worker until the controller has done its set-up, and takes what it hands
over.
"""

from __future__ import annotations

import os
from typing import Any

from ..results.state import State
from ..transport import wire


def wait(state: State, config: Any) -> None:
    """This must come before any `conftest.py` is loaded.

    If the controller has failed, the worker gets no `workerinput`. Plugins then do for
    themselves what they would have left to the controller.
    """
    if state.rank and state.rank.number > 0:
        return
    mail = state.channel.receive_mail()
    if not mail:
        return
    worker_input = wire.unpack(mail)
    for name, value in worker_input["environment"].items():
        if name in state.settings.own_variables:
            continue
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    config.workerinput = worker_input["workerinput"]
    config.workeroutput = {}
    os.environ["PYTEST_XDIST_TESTRUNUID"] = config.workerinput["testrunuid"]
    state.basetemp = worker_input["basetemp"]
    state.output_has_reader = worker_input["output_has_reader"]
