"""Makes a pytest session a shardwatch worker, which collects files and runs tests as
it is asked.

Each of the worker's jobs is a plugin of its own. This module only puts them
together.

PYTEST_DONT_REWRITE
"""

from __future__ import annotations

import gc
import json
import os

import pytest

from .channel import hide_from_children
from .conftests import SkippedFolders
from .files import Files
from .limits import Limits
from .phases import Phases
from .reports import Reports
from .requests import Requests
from .start_up import StartUp
from .state import State


def pytest_addoption(pluginmanager: pytest.PytestPluginManager) -> None:
    """The earliest hook.

    A pytest that a test starts finds no settings, and stays an ordinary one.
    """
    settings = os.environ.pop("SHARDWATCH_PYTEST", None)
    if not settings:
        return
    hide_from_children()
    # Only Python and pytest are loaded yet. They live for ever, so no garbage
    # collection need walk them.
    gc.freeze()
    state = State(json.loads(settings))
    files = Files(state, SkippedFolders(pluginmanager))
    limits = Limits(state)
    plugins = {
        "start-up": StartUp(state),
        "files": files,
        "limits": limits,
        "phases": Phases(state),
        "reports": Reports(state),
        "requests": Requests(state, files, limits),
    }
    for name, plugin in plugins.items():
        pluginmanager.register(plugin, f"shardwatch-{name}")
