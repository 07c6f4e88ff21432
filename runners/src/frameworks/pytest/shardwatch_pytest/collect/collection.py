"""Collects one file at a time within one session.

`perform_collect` must run only once: a second call loses conftest fixtures on pytest
9. So the one call only finds the top nodes. A folder is listed, and its
`conftest.py` loaded, when a file in it is first asked for.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest
from _pytest.runner import collect_one_node

from ..transport.channel import Message


def folder_of(node: Any) -> Path | None:
    """The folder that a node stands for.

    On pytest 7, a package's path is its `__init__.py`.
    """
    path: Path = node.path
    if not isinstance(node, getattr(pytest, "Directory", pytest.Package)):
        return None
    return path.parent if path.name == "__init__.py" else path


def name_of(item: pytest.Item) -> str:
    """A test's name within its file."""
    return item.nodeid.partition("::")[2] or item.name


def digest_of_dropped(before: list[pytest.Item], after: list[pytest.Item]) -> str:
    """A test is known by its place in its function, since ids may hold addresses."""
    kept = set(map(id, after))
    counts: Counter[str] = Counter()
    dropped = []
    for item in before:
        function = item.nodeid.partition("[")[0]
        counts[function] += 1
        if id(item) not in kept:
            dropped.append(f"{function} {counts[function]}")
    text = "\n".join(sorted(dropped))
    return hashlib.sha256(text.encode("utf-8", "replace")).hexdigest()[:16]


def is_in_file(collector: Any) -> bool:
    return folder_of(collector) is None and not isinstance(collector, pytest.Session)


def holder_of(item: pytest.Item) -> Any:
    """Its file or, for a test that a folder's collector gave, that collector."""
    file_class: Any = pytest.File
    file = item.getparent(file_class)
    return item.parent if file is None else file


class Tree:
    """pytest's tree of collectors, as far as it has been listed."""

    def __init__(self, session: pytest.Session) -> None:
        self._session = session
        self._unlisted: dict[Path, Any] = {}
        self._files: dict[Path, list[Any]] = {}
        self._unusable: dict[Path, pytest.CollectReport] = {}
        # Folders that a plugin's own collector lists, and which may so leave out any
        # file.
        self._curated: set[Path] = set()

    def find_top_nodes(self) -> None:
        """Runs pytest's own collection, without descending into what it finds."""

        def keep(node: Any) -> Iterator[pytest.Item]:
            self._add(node)
            return iter(())

        vars(self._session)["genitems"] = keep
        try:
            self._session.perform_collect()
        finally:
            del vars(self._session)["genitems"]

    def _add(self, node: Any) -> None:
        folder = folder_of(node)
        if folder is not None:
            self._unlisted.setdefault(folder, node)
            return
        # One file can have several collectors, such as a module and its doctests,
        # and be reached twice.
        known = self._files.setdefault(node.path, [])
        if all(type(other) is not type(node) for other in known):
            known.append(node)

    def unlisted_above(self, path: Path) -> Iterator[Path]:
        """The folders to list, from the top down, before `path` can be found."""
        return (
            folder
            for folder in reversed(path.parents)
            if self._unlisted.get(folder) is not None
        )

    def list_folder(self, folder: Path) -> None:
        node = self._unlisted[folder]
        self._unlisted[folder] = None
        if not type(node).__module__.startswith("_pytest."):
            self._curated.add(folder)
        report = collect_one_node(node)
        if not report.passed:
            self._unusable[folder] = report
            return
        for child in report.result:
            self._add(child)

    def obstacle(self, path: Path) -> pytest.CollectReport | None:
        """The report of a folder above `path` whose `conftest.py` failed or skipped."""
        return next(
            (
                self._unusable[folder]
                for folder in path.parents
                if folder in self._unusable
            ),
            None,
        )

    def take(self, path: Path) -> list[Any]:
        """The collectors of a file.

        They are handed out once, so that its tests can be freed.
        """
        return self._files.pop(path, [])

    def explain_absence(self, path: Path, bases: list[Path], is_named: bool) -> Message:
        """Why the listing of its folder did not give `path`.

        Only the suite's own settings are an excuse.
        """
        session = self._session
        is_there = os.path.isfile(path)
        is_curated = is_there and not self._curated.isdisjoint(path.parents)
        if is_curated or is_ignored(session, path, bases):
            return left_out("see collect_ignore, --ignore and norecursedirs")
        if not would_collect(session, path):
            if is_named:
                return missing("it was named, but pytest has no collector for it")
            return left_out("see python_files, or name it in `include`")
        if is_there:
            return missing("it was not there when pytest listed its folder")
        if os.path.islink(path):
            return missing("it is a link to nothing")
        return missing("its file has gone since the lane was planned")


def left_out(advice: str) -> Message:
    return {"event": "left-out", "reason": f"pytest ignores it; {advice}"}


def missing(reason: str) -> Message:
    return {"event": "missing", "reason": reason}


def would_collect(session: pytest.Session, path: Path) -> bool:
    """Whether pytest takes a file of this name for a test file.

    A hook that needs its content is taken to.
    """
    try:
        hook: Any = session.gethookproxy(path).pytest_collect_file
        return bool(hook(file_path=path, parent=session))
    except OSError:
        return True


def is_ignored(session: pytest.Session, path: Path, bases: list[Path]) -> bool:
    """Whether pytest would pass over `path` if it were not named on the command
    line.
    """
    below = [
        part
        for part in (path, *path.parents)
        if all(part != base and part not in base.parents for base in bases)
    ]
    for part in below:
        hook: Any = session.gethookproxy(part.parent).pytest_ignore_collect
        with contextlib.suppress(OSError):
            if hook(collection_path=part, config=session.config):
                return True
    return False
