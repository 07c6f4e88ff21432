"""What shardwatch tells a pytest process as it starts it."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Settings:
    folder: Path
    root: Path
    run_id: str
    # For files that the run leaves: 8 digits for the commit, and 8 for the run. Empty
    # if they are to have their usual names.
    data_name: str
    # Whether the lane has a controller and workers, or one plain pytest at a time.
    has_workers: bool
    slots: int
    # It is the first worker of the run.
    is_first: bool
    # Whether pytest collects everything at once. If so: the list of `units` that it is
    # held to, or the only unit, and the units whose import has hung or crashed.
    collects_lane: bool
    collects: str | None
    only_unit: str | None
    unimportable: list[str]
    # It is to send what it has collected, for other workers to be compared with. It
    # leaves out the files whose module names are taken.
    takes_census: bool
    namesakes: list[str]
    # The lane's `mask` says which variables are secret.
    has_mask: bool
    # How to wait for the GPU work that a test has left, unless the lane says not to.
    settling: dict[str, object] | None
    # The markers that the lane's overrides name.
    markers: list[str]
    # The variables that are set for this process alone.
    own_variables: dict[str, str]
    # Whether the command names a launcher of ranks, and what its variables were
    # before it started.
    has_launcher: bool
    inherited_ranks: dict[str, str | None]
    # Where collection starts, and what shardwatch has added to the command line.
    bases: list[str]
    paths: list[str]
    arguments: list[str]
    # The files that were asked for by name, outright or by a pattern.
    named: dict[str, list[str]]
    # The command is one that was given to `shardwatch run`.
    is_line: bool
    # What the run is: the `whole` lane, a `shard`, a `selection`, or bisect's `trial`.
    scope: str
    # In a bisection over commits: the user's checkout, which no test may import from.
    forbidden_checkout: str | None
    units_file: str
    # Where a worker notes the slow libraries that it imports.
    libraries_file: str

    @classmethod
    def take(cls, variable: str) -> Settings | None:
        """A pytest that a test starts finds none, and stays an ordinary one."""
        folder = os.environ.pop(variable, None)
        if not folder:
            return None
        fields = json.loads(Path(folder, "settings").read_bytes())
        fields["root"] = Path(fields["root"])
        return cls(folder=Path(folder), **fields)

    def path_of(self, unit: str) -> Path:
        return Path(os.path.normpath(self.root / unit))

    def name_of(self, path: Path) -> str:
        """The path in the form that units have."""
        is_near = path.drive.lower() == self.root.drive.lower()
        text = os.path.relpath(path, self.root) if is_near else str(path)
        return text.replace(os.sep, "/")

    def units(self, which: str) -> list[str]:
        """All of the `lane`'s units, or those `planned` for this run.

        Only start-up may ask, since a test may remove the file.
        """
        units: list[str] = json.loads(Path(self.units_file).read_bytes())[which]
        return units
