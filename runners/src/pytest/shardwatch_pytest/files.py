"""Collects the tests of the file that shardwatch asks for."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pytest

from . import filters, named, prerequisites, problems, reports, traits, whole_lane
from .channel import Message, Wrapper
from .collection import Tree, is_ignored, name_of
from .conftests import SkippedFolders
from .last_failed import LastFailed
from .state import Result, State


@dataclass
class File:
    """What has come of importing one file."""

    # Its collectors. Without any, `answer` says why it has no tests.
    nodes: list[Any] = field(default_factory=list)
    answer: Message | None = None
    items: list[pytest.Item] = field(default_factory=list)
    needs_met: list[str] = field(default_factory=list)
    result: Result = field(default_factory=Result)
    # What it has sent or reported, if that had to wait until it was asked for.
    problems: list[Message] = field(default_factory=list)
    calls: list[Any] = field(default_factory=list)


class Files:
    def __init__(self, state: State, skipped_folders: SkippedFolders) -> None:
        self.state = state
        self.settings = state.settings
        self.skipped_folders = skipped_folders
        self.bases = [state.path_of(base) for base in self.settings.bases]
        # The tests of the latest file, and the node that holds the file.
        self.items: list[pytest.Item] = []
        self.parent: Any = None
        # If the whole lane is collected at once: its units until then, and its files.
        self.units_to_collect: list[str] = []
        self.collected: dict[str, File] = {}

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> bool:
        config = session.config
        settings = self.settings
        self.named_outright = named.admit(config, settings.root, settings.named)
        self.last_failed = LastFailed(config, settings)
        self.tree = Tree(session)
        if not settings.collects_lane and not settings.line:
            self.tree.find_top_nodes(None)
            return True
        if settings.line and list(config.args) != self.state.paths_at_start:
            note = "a hook has changed pytest's paths, but only the line's count"
            self.state.channel.send_notes([note])
        # A line may name single tests, which pytest would import at once.
        paths = [as_argument(base) for base in self.bases] if settings.line else None
        with whole_lane.hooks_held_back(config):
            self.tree.find_top_nodes(paths)
        if settings.collects_lane or self.hooks_need_every_test(session):
            self.units_to_collect = settings.units("lane")
        return True

    def hooks_need_every_test(self, session: pytest.Session) -> bool:
        """A hook that checks the collection against a list fails on an empty one."""
        if whole_lane.is_divided_by_plugin(session.config):
            return True
        try:
            whole_lane.choose(session, [])
        except (Exception, pytest.fail.Exception):
            return True
        return False

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> Wrapper:
        """Here pytest 9.1 and later forget the fixtures of folders not yet listed,
        which we may still come to.
        """
        pending = getattr(session._fixturemanager, "_pending_conftests", {})
        kept = dict(pending)
        yield
        pending.update(kept)

    def collect(self, session: pytest.Session, request: Message) -> list[Message]:
        """Serves a `collect` request, and returns its answer."""
        state = self.state
        banned = request["needs"]["banned"]
        state.leave_test()
        state.working_folder.go_to_imports()
        self.items = []
        with filters.applied(session.config, "collect"):
            if self.units_to_collect:
                self.collect_lane(session, banned)
            file = self.collected.pop(request["unit"], None)
            if file is None:
                file = self.import_file(session, request["unit"], banned)
                if file.nodes:
                    file.items = whole_lane.choose(session, file.items)
        state.working_folder.go_to_tests()
        state.turn_to(request["unit"])
        state.result = file.result
        state.transcript.calls += file.calls
        return [*file.problems, *self.answer(file)]

    def answer(self, file: File) -> list[Message]:
        if not file.nodes:
            return [file.answer or file.result.message()]
        self.items = file.items
        self.parent = file.nodes[0].parent
        collected = {
            "event": "collected",
            "tests": [name_of(item) for item in self.items],
            "module": file.nodes[0].nodeid,
            "met": file.needs_met,
            "traits": traits.of_tests(self.items, self.settings.markers),
            "has_prerequisites": prerequisites.are_declared(self.items),
        }
        # A skipped class leaves the file's other tests to speak for it.
        if file.result.failed or (file.result.status == "skipped" and not self.items):
            return [file.result.message(), collected]
        return [collected]

    def collect_lane(self, session: pytest.Session, banned: list[str]) -> None:
        """Imports every file, and calls the suite's hooks once with all the tests."""
        state = self.state
        units = self.units_to_collect
        self.units_to_collect = []
        for unit in units:
            state.result = Result()
            state.held_problems = []
            file = self.import_file(session, unit, banned, f"importing {unit}")
            file.problems = state.held_problems
            file.calls = state.transcript.calls
            state.transcript.calls = []
            self.collected[unit] = file
            state.channel.send({"event": "progress"})
        state.held_problems = None
        state.result = Result()
        state.enter("collection")
        items = [item for file in self.collected.values() for item in file.items]
        chosen = whole_lane.by_file(whole_lane.choose(session, items))
        for unit, file in self.collected.items():
            file.items = chosen.get(state.path_of(unit), [])

    def import_file(
        self,
        session: pytest.Session,
        unit: str,
        banned: list[str],
        need: str | None = None,
    ) -> File:
        """With a `need`, a hang or crash in the import is put down to that."""
        state = self.state
        state.turn_to(unit)
        file = File(result=state.result)
        if self.last_failed.passes_over(state.path):
            file.answer = {"event": "passed-over"}
            return file
        if need in banned:
            state.result.reason = str(need)
            return file
        if not self.list_folders_above(banned, file.needs_met):
            return file
        nodes = self.tree.take(state.path)
        # pytest takes any file on its own command line, which is how
        # `isolation = "file"` starts it.
        if not nodes or (
            session.isinitpath(state.path)
            and is_ignored(session, state.path, self.bases)
        ):
            is_named = unit in self.named_outright
            file.answer = self.tree.explain_absence(state.path, self.bases, is_named)
            return file
        state.enter("collection", [{"what": need}] if need else None)
        file.nodes = nodes
        file.items = [item for node in nodes for item in session.genitems(node)]
        if self.settings.line and unit in self.settings.line.tests:
            file.items = self.named_tests(file.items, self.settings.line.tests[unit])
        return file

    def named_tests(
        self, items: list[pytest.Item], names: list[str]
    ) -> list[pytest.Item]:
        """Those that the line names, each by its id or by its function or class."""
        chosen: dict[pytest.Item, None] = {}
        for name in names:
            starts = (f"{name}::", f"{name}[")
            found = [
                item
                for item in items
                if name_of(item) == name or name_of(item).startswith(starts)
            ]
            chosen.update(dict.fromkeys(found))
            result = self.state.result
            if not found and not result.failed and result.status != "skipped":
                message = f"the line names `{name}`, and the file has no such test"
                self.state.fail(problems.problem("collection", message, ""))
        return list(chosen)

    def list_folders_above(self, banned: list[str], needs_met: list[str]) -> bool:
        """Loads each `conftest.py` above the file, and adds those to `needs_met`.

        If the file cannot be reached, the result says why not.
        """
        state = self.state
        for folder in self.tree.unlisted_above(state.path):
            need = f"loading {os.path.relpath(folder, state.root)}/conftest.py"
            if need in banned:
                state.result.reason = need
                return False
            state.enter("collection", [{"what": need}])
            self.tree.list_folder(folder)
            needs_met.append(need)
        state.enter("collection")
        skip_reason = self.skipped_folders.reason_for(state.path)
        if skip_reason is not None:
            state.result.set("skipped", skip_reason)
            return False
        obstacle = self.tree.obstacle(state.path)
        if obstacle is not None:
            reports.take_collect_report(state, obstacle)
        return obstacle is None


def as_argument(path: Path) -> str:
    """pytest would take a bracket in the folders above for a part of a test's name."""
    return os.path.relpath(path) if "[" in str(path) else str(path)
