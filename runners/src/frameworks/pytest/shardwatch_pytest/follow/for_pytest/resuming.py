"""Keeps the files and the gates of plugins right in a session that is not the whole
run: one that takes over from another, or that has only some of the tests.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any

import pytest
from _pytest import logging

from ...collect import named
from ...common.options import REPORT_OPTIONS
from ...transport.channel import Message
from ...worker import gates
from ..member import Member


def adapt_options(config: pytest.Config, member: Member) -> None:
    options = config.option
    if member.settings["scope"] == "trial":
        for name in REPORT_OPTIONS:
            if getattr(options, name, None):
                setattr(options, name, False)
    if member.settings["named"] is not None:
        named.admit(config, Path(member.root), member.settings["named"])
    if member.unimportable:
        options.continue_on_collection_errors = True
    if not member.is_resumed:
        return
    add_to_log_file()
    if hasattr(options, "cacheclear"):
        options.cacheclear = False
        if getattr(options, "randomly_seed", None) == "default":
            options.randomly_seed = "last"


def add_to_log_file() -> None:
    """Before version 8.1, pytest has no option for this."""
    handler: Any = logging._FileHandler
    open_file = handler.__init__

    def open_to_add(self: Any, path: str, **options: Any) -> None:
        open_file(self, path, **{**options, "mode": "a"})

    handler.__init__ = open_to_add


def keep_temporary_files(config: pytest.Config, member: Member) -> None:
    """pytest would empty `--basetemp`."""
    factory: Any = getattr(config, "_tmp_path_factory", None)
    given = getattr(factory, "_given_basetemp", None)
    if member.is_resumed and given is not None and given.is_dir():
        factory._basetemp = given.resolve()


def gates_left_out(
    config: pytest.Config, member: Member, has_coverage_gate: bool
) -> list[Message]:
    """The checks of a whole run that a shard cannot make."""
    if member.settings["scope"] != "shard":
        return []
    return gates.in_force(config, has_coverage_gate=has_coverage_gate)
