"""Collects the tests of the file that shardwatch asks for."""

from __future__ import annotations

import os
from typing import Any

import pytest

from . import filters, named, reports
from .channel import Message, Wrapper
from .collection import Tree, is_ignored, name_of
from .conftests import SkippedFolders
from .state import State


class Files:
    def __init__(self, state: State, skipped_folders: SkippedFolders) -> None:
        self.state = state
        self.skipped_folders = skipped_folders
        self.bases = [state.path_of(base) for base in state.settings["bases"]]
        # The tests of the latest file, and the node that holds the file.
        self.items: list[pytest.Item] = []
        self.parent: Any = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> bool:
        self.named_outright = named.admit(
            session.config, self.state.root, self.state.named_files
        )
        self.tree = Tree(session)
        self.tree.find_top_nodes()
        return True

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
        state.unit = request["unit"]
        state.path = state.path_of(state.unit)
        state.leave_test()
        state.working_folder.go_to_imports()
        self.items = []
        with filters.applied(session.config, "collect"):
            needs_met = self.list_folders_above(request["needs"]["banned"])
            if needs_met is None:
                return [state.result.message()]
            nodes = self.tree.take(state.path)
            # pytest takes any file on its own command line, which is how
            # `isolation = "file"` starts it.
            if not nodes or (
                session.isinitpath(state.path)
                and is_ignored(session, state.path, self.bases)
            ):
                is_named = state.unit in self.named_outright
                return [self.tree.explain_absence(state.path, self.bases, is_named)]
            self.import_tests(session, nodes)
        state.working_folder.go_to_tests()
        names = [name_of(item) for item in self.items]
        collected = {
            "event": "collected",
            "tests": names,
            "module": nodes[0].nodeid,
            "met": needs_met,
        }
        # A skipped class leaves the file's other tests to speak for it.
        if state.result.failed or (state.result.status == "skipped" and not names):
            return [state.result.message(), collected]
        return [collected]

    def list_folders_above(self, banned: list[str]) -> list[str] | None:
        """Loads each `conftest.py` above the file, and returns those needs.

        With `None`, the result says why not.
        """
        state = self.state
        needs_met = []
        for folder in self.tree.unlisted_above(state.path):
            need = f"loading {os.path.relpath(folder, state.root)}/conftest.py"
            if need in banned:
                state.result.reason = need
                return None
            state.enter("collection", [{"what": need}])
            self.tree.list_folder(folder)
            needs_met.append(need)
        state.enter("collection")
        skip_reason = self.skipped_folders.reason_for(state.path)
        if skip_reason is not None:
            state.result.set("skipped", skip_reason)
            return None
        obstacle = self.tree.obstacle(state.path)
        if obstacle is not None:
            reports.take_collect_report(state, obstacle)
            return None
        return needs_met

    def import_tests(self, session: pytest.Session, nodes: list[Any]) -> None:
        """Imports the file, and lets the suite's hooks choose and order its tests."""
        hook = session.config.hook
        session.items = [item for node in nodes for item in session.genitems(node)]
        hook.pytest_collection_modifyitems(
            session=session, config=session.config, items=session.items
        )
        hook.pytest_collection_finish(session=session)
        self.items = session.items
        self.parent = nodes[0].parent
        session.testscollected += len(self.items)
