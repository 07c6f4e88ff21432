"""Tells shardwatch what it needs to know of a file's tests in order to place them."""

from __future__ import annotations

import pytest

from ..transport.channel import Message


def of_tests(items: list[pytest.Item], markers: list[str]) -> list[Message]:
    """One entry for each test that has a group, or one of these `markers`."""
    entries = []
    for index, item in enumerate(items):
        own = list(item.iter_markers())
        groups = {group_of(mark) for mark in own if mark.name == "xdist_group"}
        named = {mark.name for mark in own if mark.name in markers}
        if groups or named:
            # As under xdist, several names make one group.
            group = "_".join(sorted(groups)) if groups else None
            entries.append({"index": index, "group": group, "markers": sorted(named)})
    return entries


def group_of(mark: pytest.Mark) -> str:
    return str(mark.args[0] if mark.args else mark.kwargs.get("name", "default"))
