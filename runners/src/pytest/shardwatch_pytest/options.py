"""Adapts a suite's own options to being one worker among several."""

from __future__ import annotations

import contextlib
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

# By the option's name within pytest: the note for whoever gave it.
WITHOUT_EFFECT = {
    "numprocesses": "pytest's -n has no effect; use --jobs",
    "tx": "pytest's --tx has no effect; use --jobs",
    "maxfail": "pytest's -x and --maxfail have no effect; use --fail-fast",
    "xmlpath": "pytest's --junitxml has no effect; junit.xml is in the report folder",
    "max_warnings": "pytest's --max-warnings counts in each worker by itself",
    "lf": "pytest's --lf works on each file by itself; use --rerun",
    "stepwise": "pytest's --stepwise works on each file by itself; use --rerun",
}


def before_conftests(config: pytest.Config, args: list[str]) -> list[str]:
    """Capture and coverage start before the options are parsed for good, so both
    readings are changed.

    Returns a note for each option that thereby loses its effect.
    """
    early = config.known_args_namespace
    if hasattr(early, "capture"):
        # pytest's capture would lose the output of a test that crashes.
        early.capture = "no"
        args.append("--capture=no")
    if getattr(early, "cov_source", None) and not early.no_cov:
        return separate_coverage(early)
    return []


def separate_coverage(options: Any) -> list[str]:
    """One process sees only its share, so it keeps its own data file and neither
    reports nor judges.
    """
    import coverage

    settings = coverage.Coverage(config_file=options.cov_config).config
    os.environ["COVERAGE_FILE"] = (
        f"{os.path.abspath(settings.data_file)}.{os.urandom(8).hex()}"
    )
    has_gate = (
        settings.fail_under
        if options.cov_fail_under is None
        else options.cov_fail_under
    )
    lacking = "reported, and its fail-under is not applied" if has_gate else "reported"
    options.cov_fail_under = 0
    options.cov_report = {"term": None}
    return [
        f"coverage is measured but not {lacking}; "
        "run `coverage combine` and `coverage report` afterwards"
    ]


def before_session(
    config: pytest.Config, arguments: list[str], own_paths: list[str]
) -> list[str]:
    """Returns a note for each option that loses its effect.

    `own_paths` are those that shardwatch added.
    """
    options = config.option
    paths = list(options.file_or_dir)
    for path in own_paths:
        with contextlib.suppress(ValueError):
            paths.remove(path)
    for path in paths:
        if path in arguments:
            raise pytest.UsageError(f"to select {path}, put it before `--`")
    notes = [
        note for name, note in WITHOUT_EFFECT.items() if getattr(options, name, None)
    ]
    notes += [
        f"`{path}` in pytest's command or options selects nothing; "
        "the lane's `include` does"
        for path in paths
    ]
    for name, flag in UNUSABLE.items():
        if getattr(options, name, False):
            raise pytest.UsageError(
                f"{flag} cannot be used in a lane; run pytest itself for that"
            )
    # xdist would multiply the processes, and each worker would stop or write the one
    # JUnit file on its own.
    for name, value in {
        "numprocesses": 0,
        "dist": "no",
        "distload": False,
        "tx": [],
        "maxfail": 0,
    }.items():
        if hasattr(options, name):
            setattr(options, name, value)
    options.xmlpath = None
    if getattr(options, "basetemp", None):
        # A session empties this folder as it starts.
        os.makedirs(options.basetemp, exist_ok=True)
        options.basetemp = os.path.join(
            options.basetemp, f"popen-{os.environ['PYTEST_XDIST_WORKER']}"
        )
    return notes


def marked_limit(item: pytest.Item) -> float | None:
    """The seconds in the test's `timeout` marker, if it has one. 0 means no limit."""
    marker = item.get_closest_marker("timeout")
    if marker is None:
        return None
    try:
        seconds = float(marker.args[0] if marker.args else marker.kwargs["timeout"])
    except (KeyError, TypeError, ValueError):
        return None
    return seconds if 0 < seconds < float("inf") else 0


def xdist_fixtures() -> ModuleType:
    """A plugin.

    xdist's own versions of these ignore the variables, and would call every worker
    `master`.
    """
    worker = os.environ["PYTEST_XDIST_WORKER"]
    run = os.environ["PYTEST_XDIST_TESTRUNUID"]

    @pytest.fixture(scope="session")
    def worker_id() -> str:
        return worker

    @pytest.fixture(scope="session")
    def testrun_uid() -> str:
        return run

    plugin = ModuleType("shardwatch_fixtures")
    vars(plugin).update(worker_id=worker_id, testrun_uid=testrun_uid)
    return plugin
