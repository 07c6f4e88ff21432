"""Supplies what plugins and suites expect of xdist, where it is not installed."""

from __future__ import annotations

import argparse
import linecache
import os
import re
import sys
from types import ModuleType
from typing import Any

import pytest

IMPLEMENTS_CONTROLLER_HOOK = re.compile(r"def pytest_(configure_node|testnode)")
IMPORTS_XDIST = re.compile(r"^\s*(import|from) xdist\b", re.MULTILINE)


class Hooks:
    """The hooks of xdist that our controller calls."""

    @pytest.hookspec
    def pytest_xdist_setupnodes(self, config: Any, specs: Any) -> None: ...

    @pytest.hookspec
    def pytest_configure_node(self, node: Any) -> None: ...

    @pytest.hookspec
    def pytest_testnodeready(self, node: Any) -> None: ...

    @pytest.hookspec
    def pytest_testnodedown(self, node: Any, error: Any) -> None: ...

    @pytest.hookspec
    def pytest_xdist_node_collection_finished(self, node: Any, ids: Any) -> None: ...


def is_missing(config: pytest.Config) -> bool:
    return getattr(config.hook, "pytest_xdist_make_scheduler", None) is None or (
        config.hook.pytest_xdist_make_scheduler.spec is None
    )


def add_options(config: pytest.Config) -> None:
    """This comes after the suite's own options, which keep their names."""
    if not is_missing(config):
        return
    parser = config._parser
    taken = {
        name
        for group in (*parser._groups, parser._anonymous)
        for option in group.options
        for name in option.names()
    }
    group = parser.getgroup("xdist")
    if taken.isdisjoint(["-n", "--numprocesses"]):
        group._addoption("-n", "--numprocesses", dest="numprocesses", type=jobs)
    if "--maxprocesses" not in taken:
        group.addoption("--maxprocesses", type=int)
    if "--dist" not in taken:
        group.addoption("--dist", default="no")


def jobs(text: str) -> int | str:
    if text in ("auto", "logical"):
        return text
    if not text.isdigit():
        raise argparse.ArgumentTypeError("expected a number, auto or logical")
    return int(text)


def add_hooks(config: pytest.Config) -> None:
    """Also has `hasplugin("xdist")` be true for the code that needs it to be."""
    if not is_missing(config):
        return
    manager = config.pluginmanager
    manager.add_hookspecs(Hooks)
    has_plugin = manager.hasplugin

    def has_plugin_or_stand_in(name: str) -> bool:
        if name == "xdist" and needs_only_hooks(sys._getframe(1).f_code.co_filename):
            return True
        return has_plugin(name)

    vars(manager).update(
        hasplugin=has_plugin_or_stand_in, has_plugin=has_plugin_or_stand_in
    )
    # In a worker, this plugin hides its reruns unless xdist's package is installed.
    reruns = sys.modules.get("pytest_rerunfailures")
    if reruns:
        vars(reruns)["works_with_current_xdist"] = lambda: True


def needs_only_hooks(filename: str) -> bool:
    """A module that registers its controller hooks only if xdist is there would find
    its `workerinput` empty. One that then imports xdist must be told the truth.
    """
    source = "".join(linecache.getlines(filename))
    has_hook = IMPLEMENTS_CONTROLLER_HOOK.search(source)
    return bool(has_hook) and not IMPORTS_XDIST.search(source)


def add_marker(config: pytest.Config) -> None:
    if is_missing(config):
        text = "xdist_group(name): tests of one group run on one worker"
        config.addinivalue_line("markers", text)


def fixtures(run_id: str) -> ModuleType:
    """A plugin. xdist's own versions of these need a controller."""
    worker = os.environ.get("PYTEST_XDIST_WORKER", "master")
    run = os.environ.get("PYTEST_XDIST_TESTRUNUID", run_id)

    @pytest.fixture(scope="session")
    def worker_id() -> str:
        return worker

    @pytest.fixture(scope="session")
    def testrun_uid() -> str:
        return run

    plugin = ModuleType("shardwatch_fixtures")
    vars(plugin).update(worker_id=worker_id, testrun_uid=testrun_uid)
    return plugin
