"""Confines a `conftest.py` that skips to its own folder.

pytest loads the `conftest.py` of each path that it is started on, and cannot go on from
a skip in one. A worker is started on all of the lane's folders.
"""

from __future__ import annotations

from pathlib import Path
from types import ModuleType
from typing import Any

import pytest


class SkippedFolders:
    def __init__(self, pluginmanager: pytest.PytestPluginManager) -> None:
        self._reasons: dict[Path, str] = {}
        self._import_conftest = pluginmanager._importconftest
        vars(pluginmanager)["_importconftest"] = self._import_unless_skipped

    def _import_unless_skipped(self, path: Path, *args: Any, **kwargs: Any) -> Any:
        if self.reason_for(path) is None:
            try:
                return self._import_conftest(path, *args, **kwargs)
            except pytest.skip.Exception as skip:
                self._reasons[path.parent] = str(skip)
        return ModuleType("conftest")

    def reason_for(self, path: Path) -> str | None:
        """Why a folder above `path` is skipped, if one is."""
        for folder in path.parents if self._reasons else ():
            if folder in self._reasons:
                return self._reasons[folder]
        return None
