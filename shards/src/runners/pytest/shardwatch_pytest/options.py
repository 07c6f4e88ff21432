"""Adapts a suite's own options to being one worker among several."""

from __future__ import annotations

import os
from types import ModuleType
from typing import Any

import pytest

# With these, pytest runs no test or waits for a person.
UNUSABLE = {
    "collectonly": "--collect-only",
    "usepdb": "--pdb",
    "trace": "--trace",
    "setuponly": "--setup-only",
    "setupplan": "--setup-plan",
    "looponfail": "--looponfail",
}


def before_conftests(config: pytest.Config, args: list[str]) -> None:
    """Capture and coverage start before the options are parsed for good, so both readings are changed."""
    early = config.known_args_namespace
    if hasattr(early, "capture"):
        # pytest's capture would lose the output of a test that crashes.
        early.capture = "no"
        args.append("--capture=no")
    if getattr(early, "cov_source", None) and not early.no_cov:
        separate_coverage(early)


def separate_coverage(options: Any) -> None:
    """One process sees only its share, so it keeps its own data file and neither reports nor judges."""
    import coverage

    shared = coverage.Coverage(config_file=options.cov_config).config.data_file
    os.environ["COVERAGE_FILE"] = f"{os.path.abspath(shared)}.{os.urandom(8).hex()}"
    options.cov_fail_under = 0
    options.cov_report = {"term": None}


def before_session(config: pytest.Config, arguments: list[str]) -> None:
    options = config.option
    for path in options.file_or_dir:
        if path in arguments and not os.path.isabs(path):
            raise pytest.UsageError(f"to select {path}, put it before `--`")
    for name, flag in UNUSABLE.items():
        if getattr(options, name, False):
            raise pytest.UsageError(f"{flag} cannot be used in a lane; run pytest itself for that")
    # xdist would multiply the processes, and each worker would stop or write the one JUnit file on its own.
    for name, value in {"numprocesses": 0, "dist": "no", "distload": False, "tx": [], "maxfail": 0}.items():
        if hasattr(options, name):
            setattr(options, name, value)
    options.xmlpath = None
    if getattr(options, "basetemp", None):
        # A session empties this folder as it starts.
        os.makedirs(options.basetemp, exist_ok=True)
        options.basetemp = os.path.join(options.basetemp, f"popen-{os.environ['PYTEST_XDIST_WORKER']}")


def xdist_fixtures() -> ModuleType:
    """A plugin. xdist's own versions of these ignore the variables, and would call every worker `master`."""
    worker, run = os.environ["PYTEST_XDIST_WORKER"], os.environ["PYTEST_XDIST_TESTRUNUID"]

    @pytest.fixture(scope="session")
    def worker_id() -> str:
        return worker

    @pytest.fixture(scope="session")
    def testrun_uid() -> str:
        return run

    plugin = ModuleType("shardwatch_fixtures")
    vars(plugin).update(worker_id=worker_id, testrun_uid=testrun_uid)
    return plugin
