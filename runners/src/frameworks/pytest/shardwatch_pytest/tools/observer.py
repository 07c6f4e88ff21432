"""Tells `shardwatch bisect` what each process of the user's own pytest command is
doing, and changes nothing else.

PYTEST_DONT_REWRITE
"""

from __future__ import annotations

import json
import os
from typing import Any

import pytest

from ..collect.collection import name_of
from ..common.options import marked_limit
from ..transport.channel import Channel, Wrapper, hide_from_children
from ..transport.system import system

FOLDER = "SHARDWATCH_OBSERVER"
NO_LIMIT = 1e9


def pytest_addoption(pluginmanager: pytest.PytestPluginManager) -> None:
    """xdist's workers inherit the variable. A pytest that a test starts does not."""
    if FOLDER in os.environ:
        pluginmanager.register(Observer(os.environ[FOLDER]), "shardwatch-observer")


class Observer:
    def __init__(self, folder: str) -> None:
        self.channel = Channel(folder, f"stacks-{os.getpid()}")
        with open(os.path.join(folder, "keep"), encoding="utf-8") as file:
            # The tests to keep by file, or null for all.
            self.keep: dict[str, list[str]] | None = json.load(file)
        self.tell("start-up", signal=system.STACK_SIGNAL)

    def tell(self, doing: str, node: Any = None, **fields: object) -> None:
        if node is not None:
            fields["file"] = str(node.path)
        if isinstance(node, pytest.Item):
            fields["test"] = name_of(node)
        if self.channel.getpid() == self.channel.pid:
            self.channel.send_shared(
                {"pid": self.channel.pid, "doing": doing, **fields}
            )

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> Wrapper:
        self.channel.catch_crashes()
        if session.config.pluginmanager.hasplugin("dsession"):
            self.tell("idle")
        else:
            del os.environ[FOLDER]
            others = [
                name
                for name in os.environ.pop("PYTEST_PLUGINS", "").split(",")
                if name not in ("", __name__)
            ]
            if others:
                os.environ["PYTEST_PLUGINS"] = ",".join(others)
            hide_from_children()
        yield
        self.tell("idle")

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Wrapper:
        is_file = isinstance(collector, pytest.File) and not isinstance(
            collector, pytest.Package
        )
        if is_file:
            self.tell("collection", collector)
        yield
        if is_file:
            self.tell("start-up")

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        if self.keep is not None:
            keep = {path: set(names) for path, names in self.keep.items()}
            items[:] = [
                item for item in items if name_of(item) in keep.get(str(item.path), ())
            ]

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Wrapper:
        self.tell("test", item)
        if marked_limit(item) == 0:
            self.tell("limit", seconds=NO_LIMIT)
        yield
        self.tell("idle")

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_timeout_set_timer(self, item: pytest.Item, settings: Any) -> bool:
        """pytest-timeout would turn the hang that is sought into a failure."""
        if item.get_closest_marker("timeout") is not None:
            self.tell("limit", seconds=float(settings.timeout))
        return True

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_main(self) -> Wrapper:
        yield
        self.channel.catch_crashes()
        self.tell("exit")
