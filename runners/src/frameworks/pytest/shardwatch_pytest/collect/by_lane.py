"""Lets pytest collect everything in its own way, and then hands that out by file."""

from __future__ import annotations

import itertools
import os
import sys
from pathlib import Path

import pytest

from ..results import reports
from ..results.state import State
from ..transport.channel import Wrapper
from . import successors
from .collection import Tree, digest_of_dropped, folder_of, holder_of, is_in_file
from .conftests import SkippedFolders
from .imported_file import PASSED_OVER, File


def real_path(path: Path) -> str:
    """One text for all the ways to spell a file's path."""
    real = os.path.realpath(path)
    if sys.platform == "win32":
        return real.removeprefix("\\\\?\\")
    # On macOS, `realpath` leaves the case of letters as it was typed.
    return real.lower() if sys.platform == "darwin" else real


class WholeLane:
    def __init__(self, state: State, skipped_folders: SkippedFolders) -> None:
        self.state = state
        self.settings = settings = state.settings
        self.skipped_folders = skipped_folders
        self.units = {settings.path_of(unit): unit for unit in settings.units("lane")}
        self.real_paths: dict[str, Path] = {}
        left_out = settings.unimportable + settings.namesakes
        self.unimportable = set(map(settings.path_of, left_out))
        # With these, no other file is imported.
        self.only: set[Path] | None = None
        if settings.collects is not None:
            self.only = set(map(settings.path_of, settings.units(settings.collects)))
        if settings.only_unit is not None:
            self.only = {settings.path_of(settings.only_unit)}
        self.folders = {folder for path in self.only or () for folder in path.parents}
        self.files: dict[Path, File] = {}
        # By file or folder: the reports that did not pass.
        self.obstacles: dict[Path, list[pytest.CollectReport]] = {}

    def known_as(self, path: Path) -> Path:
        """The path that shardwatch has for a file which pytest knows by another."""
        if path in self.units:
            return path
        if not self.real_paths:
            self.real_paths = {real_path(known): known for known in self.units}
        return self.real_paths.get(real_path(path), path)

    def unit_of(self, path: Path) -> str:
        return self.units.get(path) or self.settings.name_of(path)

    def is_unwanted(self, path: Path) -> bool:
        if path in self.unimportable or self.skipped_folders.reason_for(path):
            return True
        return self.only is not None and path not in self.only

    def names_unwanted_file(self, argument: str) -> bool:
        path = Path(os.path.abspath(argument.partition("::")[0]))
        return path.is_file() and self.is_unwanted(self.known_as(path))

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> Wrapper:
        config = session.config
        config.args = [
            word for word in config.args if not self.names_unwanted_file(word)
        ]
        self.state.is_collecting_lane = True
        variables = dict(os.environ)
        outcome = yield
        self.state.is_collecting_lane = False
        if not outcome.excinfo:
            self.sort_into_files(session.items)
            self.send_unplanned_units()
            if self.settings.takes_census:
                self.send_census(config, changes_variables=variables != os.environ)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Wrapper:
        """Shards must agree on which tests the suite itself leaves out."""
        before = list(items)
        yield
        if self.settings.scope == "shard" and self.settings.only_unit is None:
            digest = digest_of_dropped(before, items)
            self.state.channel.send({"event": "deselected", "digest": digest})

    def send_census(self, config: pytest.Config, *, changes_variables: bool) -> None:
        channel = self.state.channel
        needs_successor = successors.are_read(config, self.settings)
        for path in map(self.settings.path_of, self.settings.units("planned")):
            file = self.files.get(path)
            if file is None or path in self.unimportable:
                continue
            has_failed = any(report.failed for report in self.obstacles.get(path, ()))
            entry = {"unit": self.unit_of(path), "has_failed": has_failed}
            markers = self.settings.markers
            listing = file.listing(markers, needs_successor=needs_successor)
            channel.send({"event": "census-entry", **entry, **listing})
        channel.send({"event": "counted", "changes_variables": changes_variables})

    def unopened_items(self) -> list[pytest.Item]:
        return [item for file in self.files.values() for item in file.items]

    @pytest.hookimpl(tryfirst=True)
    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        """Keeps the `conftest.py` files of other lanes from being loaded, and a file
        whose import has hung or crashed from every hook that might import it.
        """
        if self.unimportable and self.known_as(collection_path) in self.unimportable:
            return True
        is_foreign = self.only is not None and collection_path not in self.folders
        return True if is_foreign and collection_path.is_dir() else None

    @pytest.hookimpl(specname="pytest_make_collect_report", tryfirst=True)
    def pytest_make_collect_report_unless_unwanted(
        self, collector: pytest.Collector
    ) -> pytest.CollectReport | None:
        if is_in_file(collector) and self.is_unwanted(self.known_as(collector.path)):
            return pytest.CollectReport(collector.nodeid, "passed", None, [])
        return None

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Wrapper:
        channel = self.state.channel
        path = folder_of(collector) or self.known_as(collector.path)
        if is_in_file(collector):
            unit = self.unit_of(path)
            step: dict[str, object] = {
                "what": f"importing {unit}",
                "imported_unit": unit,
            }
            channel.write_position("collection", None, [step])
            if isinstance(collector, pytest.File):
                self.files.setdefault(path, File()).nodes.append(collector)
                channel.send({"event": "progress"})
        elif folder_of(collector):
            name = self.settings.name_of(path)
            step = {"what": f"loading {name}/conftest.py", "loads_conftest": True}
            channel.write_position("start-up", None, [step])
        outcome = yield
        channel.write_position("start-up", None, None)
        if not outcome.excinfo and not outcome.get_result().passed:
            self.obstacles.setdefault(path, []).append(outcome.get_result())

    def sort_into_files(self, items: list[pytest.Item]) -> None:
        for holder, its_items in itertools.groupby(items, holder_of):
            path = self.known_as(holder.path)
            file = self.files.setdefault(path, File())
            file.nodes = file.nodes or [holder]
            file.items += its_items

    def send_unplanned_units(self) -> None:
        """A line's hooks can find tests that could not be seen beforehand."""
        if self.only is not None:
            return
        found = [path for path, file in self.files.items() if file.items]
        covered = {folder for path in self.units for folder in path.parents}
        found += [path for path in self.obstacles if path not in covered]
        unplanned = [self.unit_of(path) for path in found if path not in self.units]
        if unplanned:
            self.state.channel.send({"event": "unplanned-units", "units": unplanned})

    def take(self, session: pytest.Session, named_outright: set[str]) -> File:
        """The file that was asked for last. Its failures are reported now."""
        state = self.state
        skip_reason = self.skipped_folders.reason_for(state.path)
        if skip_reason is not None:
            state.result.set("skipped", skip_reason)
            return File()
        file = self.files.pop(state.path, File())
        places = [state.path] if file.nodes else [state.path, *state.path.parents]
        obstacles = [
            report for place in places for report in self.obstacles.get(place, ())
        ]
        for report in obstacles:
            reports.take_collect_report(state, report)
        if file.nodes or obstacles:
            return file
        # The user's own options have had their say on a line's files.
        is_chosen = self.settings.is_line or session.config.getoption("lf", False)
        if is_chosen and state.path.exists():
            return File(answer=PASSED_OVER)
        is_named = state.unit in named_outright
        bases = list(map(state.path_of, self.settings.bases))
        return File(answer=Tree(session).explain_absence(state.path, bases, is_named))
