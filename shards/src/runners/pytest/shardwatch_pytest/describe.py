"""Prints where a plain `pytest` would look for tests, and exits before any of the project's code is loaded.

PYTEST_DONT_REWRITE
"""

from __future__ import annotations

import glob
import json
import os
from collections.abc import Iterator

import pytest


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Iterator[None]:
    options = early_config.known_args_namespace
    patterns = early_config.getini("testpaths")
    paths = [path for pattern in patterns for path in sorted(glob.glob(pattern, recursive=True))]
    named = [path for path in options.file_or_dir if os.path.exists(path)]
    files = list(early_config.getini("python_files"))
    if hasattr(options, "doctestglob"):
        files += options.doctestglob or ["test*.txt"]
        files += ["*.py"] if options.doctestmodules else []
    pruned = [pattern for pattern in early_config.getini("norecursedirs") if "{" not in pattern]
    os.write(1, f"\n{json.dumps({'paths': named or paths or ['.'], 'files': files, 'pruned': pruned})}\n".encode())
    os._exit(0)
    yield
