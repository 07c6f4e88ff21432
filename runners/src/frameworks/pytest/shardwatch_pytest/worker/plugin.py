"""Makes a pytest session a shardwatch worker, which collects files and runs tests as
it is asked.

Each of the worker's jobs is a plugin of its own. This module only puts them
together.

PYTEST_DONT_REWRITE
"""

from __future__ import annotations

import gc
import os
from pathlib import Path

import pytest

from ..collect.by_file import Files
from ..collect.by_lane import WholeLane
from ..collect.conftests import SkippedFolders
from ..common.settings import Settings
from ..compat.session_end import SessionEnd
from ..results.captured import Captured
from ..results.reports import Reports
from ..results.state import State
from ..transport.channel import hide_from_children
from . import interrupts, spare
from .garbage import RareCollections
from .limits import Limits
from .own_loop import OwnLoop
from .phases import Phases
from .requests import Requests
from .start_up import StartUp

FOLDER_VARIABLE = "SHARDWATCH_PYTEST"


def pytest_addoption(pluginmanager: pytest.PytestPluginManager) -> None:
    """The earliest hook."""
    if not os.environ.get(FOLDER_VARIABLE):
        return
    first_variables = dict(os.environ)
    rare_collections = RareCollections()
    spare.wait_if_spare(Path(os.environ[FOLDER_VARIABLE]))
    settings = Settings.take(FOLDER_VARIABLE)
    assert settings is not None
    hide_from_children()
    # Nothing of the suite's is loaded yet. The rest lives for ever, so no garbage
    # collection need walk it.
    gc.freeze()
    state = State(settings)
    interrupts.allow(state)
    skipped_folders = SkippedFolders(pluginmanager)
    whole_lane = WholeLane(state, skipped_folders) if settings.collects_lane else None
    files = Files(state, skipped_folders, whole_lane)
    limits = Limits(state)
    session_end = SessionEnd(state.channel, settings)
    plugins = {
        "start-up": StartUp(state, session_end),
        "files": files,
        "limits": limits,
        "phases": Phases(state),
        "captured": Captured(state),
        "reports": Reports(state),
        "transcript": state.transcript,
        "requests": Requests(state, files, limits, session_end),
        "own-loop": OwnLoop(state),
        "session-end": session_end,
        "garbage": rare_collections,
        "libraries": spare.LibraryImports(settings.libraries_file, first_variables),
    }
    if whole_lane:
        plugins["whole-lane"] = whole_lane
    if settings.forbidden_checkout:
        # Only here, since what it imports is slow to load.
        from .checkout import CheckoutGuard

        plugins["checkout"] = CheckoutGuard(state, settings.forbidden_checkout)
    for name, plugin in plugins.items():
        pluginmanager.register(plugin, f"shardwatch-{name}")
