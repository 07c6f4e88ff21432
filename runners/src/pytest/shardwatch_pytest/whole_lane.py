"""Collects all of the lane's files at once, for hooks that must see every test."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

CHOOSING_HOOKS = ("pytest_collection_modifyitems", "pytest_collection_finish")
# Options with which pytest-split, pytest-test-groups and pytest-testmon take a part.
DIVIDING_OPTIONS = ("splits", "test-group-count", "testmon")


def is_divided_by_plugin(config: pytest.Config) -> bool:
    """Such a plugin would take its part of each file, and not of the whole."""
    has_pytest_shard = getattr(config.option, "num_shards", None) not in (None, 1)
    options = (getattr(config.option, name, None) for name in DIVIDING_OPTIONS)
    return has_pytest_shard or any(options)


class WithoutChoosingHooks:
    def __init__(self, hooks: Any) -> None:
        self._hooks = hooks

    def __getattr__(self, name: str) -> Any:
        if name in CHOOSING_HOOKS:
            return lambda **_: None
        return getattr(self._hooks, name)


@contextlib.contextmanager
def hooks_held_back(config: Any) -> Iterator[None]:
    """Keeps the hooks from being called before there are any tests."""
    hooks = config.hook
    config.hook = WithoutChoosingHooks(hooks)
    try:
        yield
    finally:
        config.hook = hooks


def choose(session: pytest.Session, items: list[pytest.Item]) -> list[pytest.Item]:
    """Lets the suite's hooks choose and order the tests."""
    session.items = items
    hook = session.config.hook
    hook.pytest_collection_modifyitems(
        session=session, config=session.config, items=session.items
    )
    hook.pytest_collection_finish(session=session)
    session.testscollected += len(session.items)
    return session.items


def by_file(items: list[pytest.Item]) -> dict[Path, list[pytest.Item]]:
    files: dict[Path, list[pytest.Item]] = {}
    for item in items:
        file: Any = item.getparent(pytest.File) or item
        files.setdefault(file.path, []).append(item)
    return files
