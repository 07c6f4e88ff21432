"""Keeps syrupy from taking a snapshot for unused because its test did not run."""

from __future__ import annotations

import json
import zlib
from typing import Any

from ..common.settings import Settings


def confine(config: Any, settings: Settings) -> None:
    """syrupy takes the paths on the command line for what was to run.

    Ours are folders, which may hold files of other lanes and shards.
    """
    is_as_typed = settings.is_line and settings.scope == "whole"
    if hasattr(config.option, "update_snapshots") and not is_as_typed:
        units = settings.units("planned")
        config.option.file_or_dir = [str(settings.path_of(unit)) for unit in units]


def spare_unused(config: Any) -> list[str]:
    """For a session that has not seen every test run. Returns notes for the user."""
    session = getattr(config, "_syrupy", None)
    if session is None:
        return []
    # Each release has some of these.
    config.option.disable_unused_snapshots = True
    config.option.warn_unused_snapshots = True
    session.remove_unused_snapshots = lambda **_: None
    if config.option.update_snapshots:
        return ["unused snapshots are kept, since not every test ran and passed"]
    return []


def forget(config: Any, items: list[Any]) -> None:
    """As if a worker that has collected the whole lane had not imported these tests,
    which other workers or other shards run.
    """
    session = getattr(config, "_syrupy", None)
    if session is None:
        return
    collected = session._collected_items
    for item in items:
        # Older releases have a set of tests.
        if isinstance(collected, set):
            collected.discard(item)
        else:
            collected.pop(item.nodeid, None)
        session._selected_items.pop(item.nodeid, None)


def join_collections(config: Any) -> None:
    """syrupy's controller believes the first worker's list of tests, and each of ours
    lists only the files that it ran.
    """
    reports = getattr(getattr(config, "_syrupy", None), "_worker_reports", None)
    if not reports:
        return
    items = {}
    for report in reports:
        collected = report.pop("collected", [])
        if isinstance(collected, bytes):
            collected = json.loads(zlib.decompress(collected))
        items.update({item["nodeid"]: item for item in collected})
    reports[0]["collected"] = list(items.values())
    # It expects a report from each of this many, and a short lane needs fewer.
    config.option.numprocesses = min(config.option.numprocesses, len(reports))
