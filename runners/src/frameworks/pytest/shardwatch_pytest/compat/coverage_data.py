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

from ..common import ranks
from ..common.settings import Settings

SELECTION_NOTE = "coverage's fail-under is not applied to a part of the lane"


def before_conftests(
    options: Any, args: list[str], settings: Settings, *, starts_run: bool
) -> bool:
    """pytest-cov starts here, with the early reading of the `options`.

    The process that `starts_run` erases old data. Says whether there is a gate.
    """
    if not starts_run:
        add_to_earlier_data()
    if not getattr(options, "cov_source", None) or options.no_cov:
        return False
    if settings.scope == "trial":
        options.no_cov = True
        args.append("--no-cov")
        return False
    import coverage

    config = coverage.Coverage(config_file=options.cov_config).config
    usual_file = os.path.abspath(config.data_file).removesuffix(suffix(settings))
    rank = ranks.find(settings)
    if rank and rank.number > 0:
        # Under a name that starts with the usual one and a dot, the first rank would
        # combine it while it is being written.
        os.environ["COVERAGE_FILE"] = f"{usual_file}-rank-{rank.number}"
        options.cov_append = options.cov_append or not starts_run
        options.cov_fail_under = 0
        options.cov_report = {}
        return False
    if suffix(settings):
        os.environ["COVERAGE_FILE"] = usual_file + suffix(settings)
        if starts_run:
            remove_stale_data(usual_file, settings.data_name)
        continues = starts_run and options.cov_append and settings.scope != "shard"
        if continues and os.path.isfile(usual_file):
            shutil.copyfile(usual_file, usual_file + suffix(settings))
    if not starts_run:
        options.cov_append = True
    gate = (
        config.fail_under if options.cov_fail_under is None else options.cov_fail_under
    )
    if settings.scope != "whole":
        options.cov_fail_under = 0
    return bool(gate)


def suffix(settings: Settings) -> str:
    """Shards and configured lanes each leave a data file of their own, which
    `coverage combine` finds.
    """
    if settings.is_line and settings.scope != "shard":
        return ""
    return f".{settings.data_name}"


def remove_stale_data(usual_file: str, own_name: str) -> None:
    """What runs of other commits have left would count in `coverage combine`."""
    for path in glob.glob(f"{glob.escape(usual_file)}.{'[0-9a-f]' * len(own_name)}"):
        name = path.rpartition(".")[2]
        if name == own_name or name[:8] != own_name[:8]:
            Path(path).unlink(missing_ok=True)


def copy_to_usual_file(config: pytest.Config, settings: Settings) -> None:
    """For `coverage report`, after the run's gates."""
    own_file = os.environ.get("COVERAGE_FILE", "")
    is_wanted = config.pluginmanager.hasplugin("_cov") and settings.scope != "shard"
    if is_wanted and suffix(settings) and os.path.isfile(own_file):
        usual_file = own_file.removesuffix(suffix(settings))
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
