"""Keeps pytest's own reporter out of the way.

It stays registered, since suites and plugins use it.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from typing import Any

import pytest

from ..transport.system import system

DEFAULT_REPORT_CHARACTERS = "fE"


@contextlib.contextmanager
def quietened(config: pytest.Config) -> Iterator[None]:
    """Keeps progress letters out of tests' output."""
    reporter = config.pluginmanager.getplugin("terminalreporter")
    has_logging = config.pluginmanager.hasplugin("logging")
    # Live logging goes through the reporter.
    if reporter is None or (
        has_logging and (config.getini("log_cli") or config.option.log_cli_level)
    ):
        yield
        return
    skip_progress(config)
    real = reporter._tw._file
    with open(
        system.open_out_of_the_way(os.devnull, os.O_WRONLY),
        "w",
        encoding="utf-8",
        errors="replace",
    ) as nowhere:
        reporter._tw._file = nowhere
        try:
            yield
        finally:
            reporter._tw._file = real


def shorten_summary(config: pytest.Config) -> None:
    """Leaves out of pytest's closing words what shardwatch says itself: the failures,
    and the counts.
    """
    reporter = config.pluginmanager.getplugin("terminalreporter")
    if reporter is None:
        return
    for part in ("summary_errors", "summary_failures", "summary_stats"):
        setattr(reporter, part, ignore)
    if getattr(config.option, "reportchars", None) == DEFAULT_REPORT_CHARACTERS:
        reporter.reportchars = reporter.reportchars.strip(DEFAULT_REPORT_CHARACTERS)


def ignore(*_: object) -> None:
    pass


def skip_progress(config: pytest.Config) -> None:
    """Laying out progress that nobody sees is a tenth of a trivial test's cost.

    The reporter's statistics are kept.
    """
    reporter = config.pluginmanager.getplugin("terminalreporter")
    if reporter is None:
        return

    def count(report: pytest.TestReport) -> None:
        is_subtest = hasattr(report, "context")
        if report.passed and not hasattr(report, "wasxfail") and not is_subtest:
            category = "passed" if report.when == "call" else ""
        else:
            hook = config.hook.pytest_report_teststatus
            category = hook(report=report, config=config)[0]
        reporter._add_stats(category, [report])

    replacements: dict[str, Any] = {
        "logstart": ignore,
        "logreport": count,
        "logfinish": ignore,
    }
    for name, function in replacements.items():
        for implementation in getattr(
            config.hook, f"pytest_runtest_{name}"
        ).get_hookimpls():
            if implementation.plugin is reporter:
                implementation.function = function
