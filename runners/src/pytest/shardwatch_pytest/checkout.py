"""Notices that a bisection over commits tests the user's checkout, and not its clone.

Every commit would then be tested with the newest code, and the answer would be wrong.
"""

from __future__ import annotations

import importlib.metadata
import json
import site
import sys
from pathlib import Path

from .state import State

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
        self.installed = files_installed_from(self.checkout)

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
                reason = f"the tests import {name} from {file}, not the clone; {ADVICE}"
                self.state.channel.send({"event": "invalid", "reason": reason})
                return

    def is_of_checkout(self, file: Path) -> bool:
        is_harmless = any(
            file.is_relative_to(folder) and folder.is_relative_to(self.checkout)
            for folder in self.harmless
        )
        is_inside = file.is_relative_to(self.checkout) and not is_harmless
        return is_inside or file in self.installed


def files_installed_from(checkout: Path) -> set[Path]:
    """The copies that `pip install .` has made."""
    files: set[Path] = set()
    for package in importlib.metadata.distributions():
        origin = json.loads(package.read_text("direct_url.json") or "{}")
        is_copy = not origin.get("dir_info", {}).get("editable")
        if is_copy and f"{origin.get('url')}/".startswith(f"{checkout.as_uri()}/"):
            files.update(Path(file.locate()).resolve() for file in package.files or ())
    return files
