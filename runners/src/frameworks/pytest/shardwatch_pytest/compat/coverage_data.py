"""Has pytest-cov add up what several processes measure, and gate only the whole."""

from __future__ import annotations

import glob
import os
import shutil
import sys
import warnings
from pathlib import Path
from typing import Any

import pytest

SELECTION_NOTE = "coverage's fail-under is not applied to a part of the lane"


def before_conftests(
    options: Any,
    args: list[str],
    scope: str,
    data_name: str,
    *,
    starts_run: bool,
    rank: int = 0,
) -> bool:
    """pytest-cov starts here, with the early reading of the `options`.

    The process that `starts_run` erases old data. With a `data_name`, the run leaves a
    file of its own, which `coverage combine` finds. Says whether there is a gate.
    """
    if not starts_run:
        add_to_earlier_data()
    if not getattr(options, "cov_source", None) or options.no_cov:
        return False
    if scope == "trial":
        options.no_cov = True
        args.append("--no-cov")
        return False
    import coverage

    config = coverage.Coverage(config_file=options.cov_config).config
    usual_file = os.path.abspath(config.data_file).removesuffix(f".{data_name}")
    if rank > 0:
        # Under a name that starts with the usual one and a dot, the first rank would
        # combine it while it is being written.
        os.environ["COVERAGE_FILE"] = f"{usual_file}-rank-{rank}"
        options.cov_append = options.cov_append or not starts_run
        options.cov_fail_under = 0
        options.cov_report = {}
        return False
    if data_name:
        own_file = f"{usual_file}.{data_name}"
        os.environ["COVERAGE_FILE"] = own_file
        if starts_run:
            remove_stale_data(usual_file, data_name)
        continues = starts_run and options.cov_append and scope != "shard"
        if continues and os.path.isfile(usual_file):
            shutil.copyfile(usual_file, own_file)
    if not starts_run:
        options.cov_append = True
    gate = (
        config.fail_under if options.cov_fail_under is None else options.cov_fail_under
    )
    if scope != "whole":
        options.cov_fail_under = 0
    return bool(gate)


def remove_stale_data(usual_file: str, own_name: str) -> None:
    """What runs of other commits have left would count in `coverage combine`."""
    for path in glob.glob(f"{glob.escape(usual_file)}.{'[0-9a-f]' * len(own_name)}"):
        name = path.rpartition(".")[2]
        if name == own_name or name[:8] != own_name[:8]:
            Path(path).unlink(missing_ok=True)


def copy_to_usual_file(config: pytest.Config, scope: str, data_name: str) -> None:
    """For `coverage report`, after the run's gates."""
    own_file = os.environ.get("COVERAGE_FILE", "")
    is_wanted = config.pluginmanager.hasplugin("_cov") and scope != "shard"
    if is_wanted and data_name and os.path.isfile(own_file):
        usual_file = own_file.removesuffix(f".{data_name}")
        if usual_file != own_file:
            shutil.copyfile(own_file, usual_file)


def add_to_earlier_data() -> None:
    """Behind `coverage run`, each process would replace the data of the one before."""
    module = sys.modules.get("coverage")
    measuring = module.Coverage.current() if module else None
    if measuring and os.environ.get("COVERAGE_RUN") and not measuring.config.parallel:
        measuring._data.read()


def keep_start_up(config: pytest.Config) -> None:
    """Saves what a worker has measured so far. pytest-cov is about to start afresh."""
    plugin = config.pluginmanager.getplugin("_cov")
    if plugin is None or plugin.cov_controller is None:
        return
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        plugin.cov_controller.cov.stop()
        plugin.cov_controller.cov.save()


def withhold_report(config: pytest.Config) -> None:
    """For a process that has seen only a part of the run."""
    plugin = config.pluginmanager.getplugin("_cov")
    if plugin is not None:
        plugin.options.cov_fail_under = 0
        plugin.options.cov_report = {}
