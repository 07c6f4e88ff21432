"""Notices a suite that points its worker at devices other than those it was given."""

from __future__ import annotations

import os

from ..common.settings import Settings


class VisibleDevices:
    def __init__(self, settings: Settings) -> None:
        self.environment = os.environ
        self.given = {
            name: value
            for name, value in settings.own_variables.items()
            if name.endswith("_VISIBLE_DEVICES")
        }

    def notes(self) -> list[str]:
        """One for each variable, once. A rank may choose among its devices."""
        notes = []
        for name, given in list(self.given.items()):
            now = self.environment.get(name, "")
            if not set(now.split(",")) <= set(given.split(",")):
                del self.given[name]
                change = f'"{now}"' if name in self.environment else "nothing"
                notes.append(
                    f'the suite changed {name} from "{given}" to {change}, so its '
                    "tests may not be on the device that was probed and is reported"
                )
        return notes
