"""Keeps pytest's own reporter out of the way.

It stays registered, since suites and plugins use it.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from typing import Any

import pytest

from .channel import open_out_of_the_way


@contextlib.contextmanager
def quietened(config: pytest.Config) -> Iterator[None]:
    """Keeps progress letters out of tests' output, and failures from being told
    again at the end.
    """
    reporter = config.pluginmanager.getplugin("terminalreporter")
    has_logging = config.pluginmanager.hasplugin("logging")
    # Live logging goes through the reporter.
    if reporter is None or (
        has_logging and (config.getini("log_cli") or config.option.log_cli_level)
    ):
        yield
        return
    skip_progress(config, reporter)
    real = reporter._tw._file
    with open(
        open_out_of_the_way(os.devnull, os.O_WRONLY),
        "w",
        encoding="utf-8",
        errors="replace",
    ) as nowhere:
        reporter._tw._file = nowhere
        try:
            yield
        finally:
            reporter._tw._file = real
            config.option.tbstyle = "no"


def skip_progress(config: pytest.Config, reporter: Any) -> None:
    """Laying out progress that nobody sees is a tenth of a trivial test's cost.

    The reporter's statistics are kept.
    """

    def count(report: pytest.TestReport) -> None:
        if (
            not report.passed
            or hasattr(report, "wasxfail")
            or hasattr(report, "context")
        ):
            reporter.pytest_runtest_logreport(report)
        else:
            reporter._add_stats("passed" if report.when == "call" else "", [report])

    def ignore(*_: object) -> None:
        pass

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
