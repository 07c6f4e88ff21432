"""Has pytest take the files that the user asked for by name, as it does those on its
own command line.
"""

from __future__ import annotations

import glob
from pathlib import Path
from typing import Any

import pytest
from _pytest.pathlib import fnmatch_ex

DEFAULT_PATTERNS = ["test_*.py", "*_test.py"]


def admit(config: pytest.Config, root: Path, named: dict[str, list[str]]) -> set[str]:
    """Widens the settings to the `named` units, and returns those that were named
    outright.
    """
    patterns = list(config.getini("python_files"))
    units = named["outright"] + (
        named["by_pattern"] if patterns == DEFAULT_PATTERNS else []
    )
    for path in (root / unit for unit in units):
        if path.suffix == ".py" and not any(
            fnmatch_ex(pattern, path) for pattern in patterns
        ):
            admit_module(config, glob.escape(path.name))
        elif path.suffix in (".txt", ".rst") and hasattr(config.option, "doctestglob"):
            config.option.doctestglob = [
                *(config.option.doctestglob or ["test*.txt"]),
                glob.escape(path.name),
            ]
    return set(named["outright"])


def admit_module(config: pytest.Config, pattern: str) -> None:
    config.addinivalue_line("python_files", pattern)
    # The import hook that rewrites assertions may have read the setting already.
    hook: Any = config.pluginmanager.rewrite_hook
    if pattern not in getattr(hook, "fnpats", [pattern]):
        hook.fnpats.append(pattern)
