"""Notices that a bisection over commits tests the user's checkout, and not its clone.

Every commit would then be tested with the newest code, and the answer would be wrong.
"""

from __future__ import annotations

import importlib.metadata
import json
import os
import site
import sys
from collections.abc import Iterator
from pathlib import Path

from .. import SEARCH_FOLDER
from ..results.state import State

ADVICE = "put the folder that holds it on PYTHONPATH, which then follows each commit"


class CheckoutGuard:
    def __init__(self, state: State, checkout: str) -> None:
        self.state = state
        self.checkout = Path(checkout).resolve()
        self.seen: set[str] = set()
        # The checkout may hold the environment, and the temporary folder with the
        # clone.
        scratch = state.settings.folder.parent
        harmless = [sys.prefix, *site.getsitepackages(), str(scratch)]
        self.harmless = [Path(folder).resolve() for folder in harmless]
        self.installed: set[Path] = set()
        for package in packages_installed_from(self.checkout):
            # A process that a test starts would import it where we cannot see.
            if not has_clone_on_python_path(scratch):
                self.refuse(f"{package.metadata['Name']} is installed from {checkout}")
            files = package.files or ()
            self.installed.update(Path(file.locate()).resolve() for file in files)

    def refuse(self, fault: str) -> None:
        reason = f"{fault}, not the clone; {ADVICE}"
        self.state.channel.send({"event": "invalid", "reason": reason})

    def pytest_runtest_logfinish(self) -> None:
        self.look()

    def pytest_collection_finish(self) -> None:
        self.look()

    def look(self) -> None:
        for name, module in list(sys.modules.items()):
            if name in self.seen:
                continue
            self.seen.add(name)
            # Asking a lazy module for an attribute would load it.
            file = getattr(module, "__dict__", {}).get("__file__")
            if isinstance(file, str) and self.is_of_checkout(Path(file).resolve()):
                self.refuse(f"the tests import {name} from {file}")
                return

    def is_of_checkout(self, file: Path) -> bool:
        is_harmless = any(
            file.is_relative_to(folder) and folder.is_relative_to(self.checkout)
            for folder in self.harmless
        )
        is_inside = file.is_relative_to(self.checkout) and not is_harmless
        # An editable install's own finder is loaded in any case.
        is_copy = file in self.installed and "editable" not in file.name
        return is_inside or is_copy


def packages_installed_from(
    checkout: Path,
) -> Iterator[importlib.metadata.Distribution]:
    """Those of `pip install .`, be they editable or copies."""
    for package in importlib.metadata.distributions():
        origin = json.loads(package.read_text("direct_url.json") or "{}")
        if f"{origin.get('url')}/".startswith(f"{checkout.as_uri()}/"):
            yield package


def has_clone_on_python_path(scratch: Path) -> bool:
    """The run's temporary folder holds the clone, and this plugin."""
    entries = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    folders = {Path(entry).resolve() for entry in entries if entry}
    folders.discard(Path(SEARCH_FOLDER).resolve())
    return any(folder.is_relative_to(scratch.resolve()) for folder in folders)
