"""Keeps the coverage of finished tests, which a lost process would take with it.

coverage.py's own way to save takes ten times as long as a short test. So only what is
new in its tables is written down, and the last process puts that back.
"""

from __future__ import annotations

import sys
from typing import Any

from .store import Store


class Measured:
    def __init__(self, harness: str) -> None:
        self.harness = harness
        self.store: Store | None = None
        self.saved: dict[str, set[Any]] = {}

    def save(self) -> None:
        new = {}
        for file, places in list(live_tables().items()):
            known = self.saved.setdefault(file, set())
            if len(places) != len(known):
                new[file] = places - known
                self.saved[file] = set(places)
        if new:
            self.open_store().add(new)

    def restore(self) -> None:
        """Adds what every process has saved to this one's measurement."""
        collector = current_collector()
        if collector is None:
            return
        for saved in self.open_store().read():
            for file, places in saved.items():
                collector.data.setdefault(file, set()).update(places)

    def open_store(self) -> Store:
        if self.store is None:
            self.store = Store(self.harness, "coverage")
        return self.store


def current_collector() -> Any:
    measurer: Any = getattr(sys.modules.get("coverage"), "Coverage", None)
    current = measurer.current() if hasattr(measurer, "current") else None
    return getattr(current, "_collector", None)


def live_tables() -> dict[str, set[Any]]:
    """By file: the lines or the branches that have been taken."""
    return getattr(current_collector(), "data", {})
