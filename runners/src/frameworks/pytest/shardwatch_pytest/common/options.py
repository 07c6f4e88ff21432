"""Adapts a suite's own options to being one worker among several."""

from __future__ import annotations

import contextlib
import os
from typing import Any

import pytest

from .settings import Settings

# With these, pytest runs no test or waits for a person.
UNUSABLE = {
    "collectonly": "--collect-only",
    "usepdb": "--pdb",
    "trace": "--trace",
    "setuponly": "--setup-only",
    "setupplan": "--setup-plan",
    "looponfail": "--looponfail",
    # These would run the tests in other Pythons, or on other machines.
    "tx": "--tx",
    "px": "--px",
}

# By the option's name within pytest: the note for whoever gave it.
WITHOUT_EFFECT = {
    "rsyncdir": "pytest's --rsyncdir has no effect",
    "ramp": "pytest's --ramp has no effect",
    "maxschedchunk": "pytest's --maxschedchunk has no effect",
    "maxworkerrestart": "pytest's --max-worker-restart has no effect; use --maxfail",
    "stepwise": "pytest's --stepwise has no effect; use -x and --lf",
    "stepwise_skip": "pytest's --stepwise-skip has no effect; use -x and --lf",
    "failedfirst": "pytest's --ff orders only the tests within each file",
    "newfirst": "pytest's --nf orders only the tests within each file",
}

# What a bisection's trial must not overwrite.
REPORT_OPTIONS = ("xmlpath", "htmlpath", "json_report", "update_snapshots")


def stop_capture(early: Any, args: list[str]) -> list[str]:
    """pytest's capture would lose the output of a test that crashes.

    It starts before the options are parsed for good, so both readings are changed.
    Returns notes for the user.
    """
    asked = getattr(early, "capture", None)
    if asked is None:
        return []
    early.capture = "no"
    args.append("--capture=no")
    if asked in ("no", "tee-sys"):
        return ["tests' output goes to the reports despite -s; see --no-capture"]
    return []


def set_distribution(options: Any, mode: str, workers: int | None) -> None:
    """Sets xdist's options. With no `tx`, it starts no worker of its own."""
    values: dict[str, Any] = {
        "dist": mode,
        "numprocesses": workers,
        "distload": False,
        "tx": [],
    }
    for name, value in values.items():
        if hasattr(options, name) or (name == "dist" and mode != "no"):
            setattr(options, name, value)


def foreign_paths(config: pytest.Config, settings: Settings) -> list[str]:
    """The paths among pytest's options that shardwatch did not put there."""
    paths = list(config.option.file_or_dir)
    for path in settings.paths:
        with contextlib.suppress(ValueError):
            paths.remove(path)
    return [] if settings.is_line else paths


def refuse_unusable(config: pytest.Config, settings: Settings) -> None:
    for path in foreign_paths(config, settings):
        if path in settings.arguments:
            raise pytest.UsageError(f"to select {path}, put it before `--`")
        named = config.invocation_params.dir / path.partition("::")[0]
        units = map(settings.path_of, settings.units("lane"))
        if not any(unit.is_relative_to(os.path.normpath(named)) for unit in units):
            raise pytest.UsageError(
                f"`{path}` is in pytest's command or options, but none of the lane's "
                "files is there; add it to `include`, or remove it"
            )
    for name, flag in UNUSABLE.items():
        if getattr(config.option, name, False):
            raise pytest.UsageError(
                f"{flag} cannot be used in a lane; run pytest itself for that"
            )


def notes(config: pytest.Config, settings: Settings) -> list[str]:
    """One for each option that has no effect."""
    options = config.option
    found = [
        note for name, note in WITHOUT_EFFECT.items() if getattr(options, name, None)
    ]
    # A line's own -n and --dist have been made the lane's.
    if not settings.is_line:
        if getattr(options, "numprocesses", None) not in (None, settings.slots):
            found.append("pytest's -n has no effect; use --jobs")
        if getattr(options, "dist", "no") not in ("no", "loadgroup"):
            found.append("pytest's --dist has no effect; see split-files")
    return found + [
        f"`{path}` in pytest's command or options selects nothing; "
        "the lane's `include` does"
        for path in foreign_paths(config, settings)
    ]


def take_over(config: pytest.Config, settings: Settings, *, starts_run: bool) -> None:
    """Switches off what shardwatch does in pytest's place.

    What is to happen once is left to the process that `starts_run`.
    """
    options = config.option
    set_distribution(options, "no", 0 if settings.has_workers else None)
    switched_off = ["maxfail", "stepwise", "stepwise_skip"]
    if not starts_run:
        switched_off.append("cacheclear")
    if settings.scope == "trial":
        switched_off += REPORT_OPTIONS
    if "PYTEST_XDIST_WORKER" in os.environ:
        switched_off.append("xmlpath")
    for name in switched_off:
        if getattr(options, name, None):
            setattr(options, name, False)
    # A plain pytest that takes over from another must not draw a new seed.
    follows_another = not starts_run and not settings.has_workers
    draws_seed = getattr(options, "randomly_seed", None) == "default"
    if follows_another and draws_seed and hasattr(options, "cacheclear"):
        options.randomly_seed = "last"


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
