"""Makes a pytest session a shardwatch worker, which collects files and runs tests as
it is asked.

Each of the worker's jobs is a plugin of its own. This module only puts them
together.

PYTEST_DONT_REWRITE
"""

from __future__ import annotations

import gc

import pytest

from . import interrupts
from .captured import Captured
from .channel import hide_from_children
from .conftests import SkippedFolders
from .files import Files
from .last_word import LastWord
from .limits import Limits
from .own_loop import OwnLoop
from .phases import Phases
from .reports import Reports
from .requests import Requests
from .settings import Settings
from .start_up import StartUp
from .state import State
from .whole_lane import WholeLane


def pytest_addoption(pluginmanager: pytest.PytestPluginManager) -> None:
    """The earliest hook."""
    settings = Settings.take("SHARDWATCH_PYTEST")
    if settings is None:
        return
    hide_from_children()
    # Only Python and pytest are loaded yet. They live for ever, so no garbage
    # collection need walk them.
    gc.freeze()
    state = State(settings)
    interrupts.allow(state)
    skipped_folders = SkippedFolders(pluginmanager)
    whole_lane = WholeLane(state, skipped_folders) if settings.collects_lane else None
    files = Files(state, skipped_folders, whole_lane)
    limits = Limits(state)
    last_word = LastWord(state.channel, settings)
    plugins = {
        "start-up": StartUp(state, last_word),
        "files": files,
        "limits": limits,
        "phases": Phases(state),
        "captured": Captured(state),
        "reports": Reports(state),
        "transcript": state.transcript,
        "requests": Requests(state, files, limits, last_word),
        "own-loop": OwnLoop(state),
        "last-word": last_word,
    }
    if whole_lane:
        plugins["whole-lane"] = whole_lane
    if settings.forbidden_checkout:
        # Only here, since what it imports is slow to load.
        from .checkout import CheckoutGuard

        plugins["checkout"] = CheckoutGuard(state, settings.forbidden_checkout)
    for name, plugin in plugins.items():
        pluginmanager.register(plugin, f"shardwatch-{name}")
