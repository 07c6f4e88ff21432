"""Names the checks of a whole run that a suite has asked for.

A process that has seen only a part of the run cannot apply them.
"""

from __future__ import annotations

from typing import Any

from ..transport.channel import Message


def in_force(config: Any, *, has_coverage_gate: bool) -> list[Message]:
    """Each has its name, and the option that switches it off."""
    gates = []
    if has_coverage_gate:
        gates.append(gate("coverage's fail-under", "--cov-fail-under=0"))
    if has_warning_limit(config):
        gates.append(gate("pytest's max-warnings", "a run without it"))
    if looks_for_unused_snapshots(config):
        name = "syrupy's check for unused snapshots"
        gates.append(gate(name, "--snapshot-warn-unused", is_per_file=True))
    return gates


def gate(name: str, remedy: str, *, is_per_file: bool = False) -> Message:
    return {"name": name, "remedy": remedy, "is_per_file": is_per_file}


def has_warning_limit(config: Any) -> bool:
    if not hasattr(config.option, "max_warnings"):
        return False
    limits = (config.option.max_warnings, config.getini("max_warnings"))
    return any(limit not in (None, "") for limit in limits)


def looks_for_unused_snapshots(config: Any) -> bool:
    options = vars(config.option)
    switches = ("update_snapshots", "warn_unused_snapshots", "disable_unused_snapshots")
    return hasattr(config, "_syrupy") and not any(map(options.get, switches))
