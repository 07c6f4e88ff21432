"""Makes `--lf` choose among the whole lane's tests.

pytest by itself runs every test of a collection in which none has failed, and a worker
collects one file at a time.
"""

from __future__ import annotations

import os
from pathlib import Path

import pytest

from ..common.settings import Settings


class LastFailed:
    def __init__(self, config: pytest.Config, settings: Settings) -> None:
        self.ids: set[str] = set()
        self.paths: set[Path] = set()
        cache = getattr(config, "cache", None)
        if cache is None or not config.getoption("lf", False):
            return
        self.ids = set(cache.get("cache/lastfailed", {}))
        # The id of a folder whose `conftest.py` failed stands for the files in it.
        failed = {
            Path(os.path.normpath(config.rootpath / id.partition("::")[0]))
            for id in self.ids
        }
        for path in map(settings.path_of, settings.units("lane")):
            if path in failed or not failed.isdisjoint(path.parents):
                self.paths.add(path)

    def passes_over(self, path: Path) -> bool:
        """With no failure in the lane, pytest's own `--lfnf` decides."""
        return bool(self.paths) and path not in self.paths
