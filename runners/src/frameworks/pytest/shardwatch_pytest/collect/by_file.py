"""Collects the tests of the file that shardwatch asks for."""

from __future__ import annotations

from typing import Any

import pytest

from ..results import reports
from ..results.state import State
from ..transport.channel import Message, Wrapper
from . import filters, named, successors
from .by_lane import WholeLane
from .collection import Tree, is_ignored
from .conftests import SkippedFolders
from .imported_file import PASSED_OVER, File
from .last_failed import LastFailed


class Files:
    def __init__(
        self,
        state: State,
        skipped_folders: SkippedFolders,
        whole_lane: WholeLane | None,
    ) -> None:
        """With a `whole_lane`, that has every file before the first is asked for."""
        self.state = state
        self.settings = state.settings
        self.skipped_folders = skipped_folders
        self.whole_lane = whole_lane
        self.bases = [state.path_of(base) for base in self.settings.bases]
        self.named_outright: set[str] = set()
        # The tests of the latest file, and the node that holds the file.
        self.items: list[pytest.Item] = []
        self.parent: Any = None
        self.needs_successor = False

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> bool | None:
        config = session.config
        settings = self.settings
        if not settings.is_line:
            self.named_outright = named.admit(config, settings.root, settings.named)
        if self.whole_lane:
            return None
        self.last_failed = LastFailed(config, settings)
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
        state.leave_test()
        state.turn_to(request["unit"])
        self.items = []
        if self.whole_lane and self.settings.is_line:
            return self.answer(self.whole_lane.take(session, self.named_outright))
        state.working_folder.go_to_imports()
        if self.whole_lane:
            file = self.whole_lane.take(session, self.named_outright)
        else:
            with filters.applied(session.config, "collect"):
                file = self.import_file(session, request["set_up"]["disabled"])
        state.working_folder.go_to_tests()
        return self.answer(file)

    def answer(self, file: File) -> list[Message]:
        result = self.state.result
        if not file.nodes:
            return [file.answer or result.message()]
        self.items = file.items
        self.parent = file.nodes[0].parent
        self.needs_successor = successors.are_read(self.parent.config, self.settings)
        listing = file.listing(
            self.settings.markers, needs_successor=self.needs_successor
        )
        collected = {"event": "collected", **listing}
        # A skipped class leaves the file's other tests to speak for it.
        if result.failed or (result.status == "skipped" and not self.items):
            return [result.message(), collected]
        return [collected]

    def first_test_of(self, unit: str | None) -> pytest.Item | None:
        """Only a whole collection has the tests of a file that is still to come."""
        if unit is None or self.whole_lane is None:
            return None
        file = self.whole_lane.files.get(self.state.path_of(unit), File())
        return file.items[0] if file.items else None

    def import_file(self, session: pytest.Session, disabled: list[str]) -> File:
        state = self.state
        file = File()
        if self.last_failed.passes_over(state.path):
            return File(answer=PASSED_OVER)
        if not self.list_folders_above(disabled, file.steps_done):
            return file
        nodes = self.tree.take(state.path)
        # pytest takes any file on its own command line, which is how
        # `isolation = "file"` starts it.
        if not nodes or (
            session.isinitpath(state.path)
            and is_ignored(session, state.path, self.bases)
        ):
            is_named = state.unit in self.named_outright
            file.answer = self.tree.explain_absence(state.path, self.bases, is_named)
            return file
        file.nodes = nodes
        items = [item for node in nodes for item in session.genitems(node)]
        file.items = choose(session, items)
        return file

    def list_folders_above(self, disabled: list[str], steps_done: list[str]) -> bool:
        """Loads each `conftest.py` above the file, and adds those to `steps_done`.

        If the file cannot be reached, the result says why not.
        """
        state = self.state
        for folder in self.tree.unlisted_above(state.path):
            step = f"loading {state.settings.name_of(folder)}/conftest.py"
            if step in disabled:
                state.result.disabled_step = step
                return False
            state.enter("collection", [{"what": step}])
            self.tree.list_folder(folder)
            steps_done.append(step)
        state.enter("collection")
        skip_reason = self.skipped_folders.reason_for(state.path)
        if skip_reason is not None:
            state.result.set("skipped", skip_reason)
            return False
        obstacle = self.tree.obstacle(state.path)
        if obstacle is not None:
            reports.take_collect_report(state, obstacle)
        return obstacle is None


def choose(session: pytest.Session, items: list[pytest.Item]) -> list[pytest.Item]:
    """Lets the suite's hooks choose and order the tests."""
    session.items = items
    hook = session.config.hook
    hook.pytest_collection_modifyitems(
        session=session, config=session.config, items=session.items
    )
    hook.pytest_collection_finish(session=session)
    session.testscollected += len(session.items)
    return session.items
