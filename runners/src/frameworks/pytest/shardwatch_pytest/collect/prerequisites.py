"""Finds out which test a skip by pytest-dependency was for want of.

That plugin knows only the results of its own process.
"""

from __future__ import annotations

import pytest

from ..transport.channel import Message
from .collection import name_of


def are_declared(items: list[pytest.Item]) -> bool:
    return any(item.get_closest_marker("dependency") for item in items)


def behind_skip(
    item: pytest.Item, reason: str, items: list[pytest.Item]
) -> Message | None:
    """`items` are the tests of its file.

    The answer names the prerequisite if it comes earlier in the file. With no name, it
    may be in another file.
    """
    start = f"{item.name} depends on "
    if not reason.startswith(start):
        return None
    wanted = reason.removeprefix(start)
    place = items.index(item)
    for other in reversed(items[:place]):
        if wanted in names_of(other):
            return {"name": name_of(other)}
    marker = item.get_closest_marker("dependency")
    crosses_files = marker and marker.kwargs.get("scope") in ("session", "package")
    manager = getattr(item.session, "dependencyManager", None)
    if crosses_files and wanted not in getattr(manager, "results", ()):
        return {"name": None}
    return None


def names_of(item: pytest.Item) -> list[str]:
    """What a test is called in each of the plugin's scopes."""
    marker = item.get_closest_marker("dependency")
    if marker and marker.kwargs.get("name"):
        return [marker.kwargs["name"]]
    return [item.nodeid, name_of(item), item.name]
