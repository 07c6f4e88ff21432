"""Reports the tests that an earlier process has finished, in the place of running them.

So pytest's exit status, `--maxfail`, `--lf` and plugins' files cover the whole run.
"""

from __future__ import annotations

import contextlib
import io
from collections.abc import Iterator
from typing import Any

import pytest

from ...results import judged
from ...transport.channel import Message
from ..member import Member
from . import passes

DEPENDENCY_PLUGINS = ("dependency", "pytest_dependency")


class FinishedTests:
    def __init__(self, session: pytest.Session, member: Member) -> None:
        self.session = session
        self.config = session.config
        self.member = member
        # By test: its place in the plan, and shardwatch's treatment of it.
        self.treatments: dict[pytest.Item, tuple[int | None, Any]] = {}
        self.transcripts: dict[int | None, str] = {}
        self.is_replaying = False

    def __contains__(self, item: pytest.Item) -> bool:
        return item in self.treatments

    def add(self, item: pytest.Item, number: int | None, treatment: Any) -> None:
        self.treatments[item] = (number, treatment)

    def register(self) -> None:
        manager = self.config.pluginmanager
        if self.member.is_resumed:
            self.transcripts = dict(self.member.store.read())
        is_needed = self.member.is_resumed or self.treatments
        if is_needed and not manager.is_registered(self):
            manager.register(self, "shardwatch-finished")

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: Any) -> bool | None:
        if item not in self:
            return None
        number, treatment = self.treatments[item]
        self.member.link.tell("progress")
        if treatment != "pass-over":
            with self.replaying():
                self.replay(item, number, treatment["replay"])
        # The test before this one has left standing what the two share.
        with contextlib.suppress(Exception):
            self.session._setupstate.teardown_exact(nextitem)
        return True

    def replay(self, item: pytest.Item, number: int | None, ruling: Message) -> None:
        from ...results import replay

        player = replay.Replay(self.config)
        calls = (
            [] if number is None else player.unpack(self.transcripts.get(number, ""))
        )
        calls = [passes.restore(call, item) for call in calls]
        if ruling["was_lost"] or not calls:
            calls = replay.made_up(judged.of_ruling(ruling, item.nodeid))
        self.tell_dependency_plugin(
            item, [call[1] for call in calls if call[0] == "report"]
        )
        player.repeat(calls, None)

    def tell_dependency_plugin(self, item: pytest.Item, reports: list[Any]) -> None:
        """pytest-dependency learns of results only as their reports are made."""
        manager = self.config.pluginmanager
        plugin: Any = next(
            filter(None, map(manager.getplugin, DEPENDENCY_PLUGINS)), None
        )
        if plugin is None:
            return
        marker = item.get_closest_marker("dependency")
        if marker is None and not getattr(plugin, "_automark", False):
            return
        name = marker.kwargs.get("name") if marker else None
        for scope in plugin.DependencyManager.ScopeCls:
            results = plugin.DependencyManager.getManager(item, scope=scope)
            for report in reports if results else ():
                results.addResult(item, name, report)

    @contextlib.contextmanager
    def replaying(self) -> Iterator[None]:
        """The console has shown these tests already."""
        reporter = self.config.pluginmanager.getplugin("terminalreporter")
        writer: Any = getattr(reporter, "_tw", None)
        console = getattr(writer, "_file", None)
        self.is_replaying = True
        if console is not None:
            writer._file = io.StringIO()
        try:
            yield
        finally:
            self.is_replaying = False
            if console is not None:
                writer._file = console
