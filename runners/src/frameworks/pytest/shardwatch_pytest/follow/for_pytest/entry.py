"""Adds our plugin to each pytest session that this process starts outside a test."""

from __future__ import annotations

import functools
import os
from typing import Any

from .. import environment


def attach(config_module: Any) -> None:
    get_config = config_module.get_config

    @functools.wraps(get_config)
    def get_followed_config(*words: Any, **named: Any) -> Any:
        config = get_config(*words, **named)
        is_stray = environment.leader() and "PYTEST_XDIST_WORKER" not in os.environ
        if not environment.is_hidden() and not is_stray:
            from .session import Session

            config.pluginmanager.register(Session(config), "shardwatch-session")
        return config

    config_module.get_config = get_followed_config
