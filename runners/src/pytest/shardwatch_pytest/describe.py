"""Prints where a plain `pytest` would look for tests, and exits.

The last line that it prints is the answer.

None of the project's code is loaded, unless some of it decides which files are
tests. No test file is ever imported.

PYTEST_DONT_REWRITE
"""

from __future__ import annotations

import fnmatch
import glob
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

HOOK = "pytest_collect_file"
# Taken before pytest's capture begins.
STDOUT = os.dup(1)
answer: dict[str, list[str]] = {}


def tell() -> None:
    os.write(STDOUT, f"\n{json.dumps(answer)}\n".encode())


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Iterator[None]:
    options = early_config.known_args_namespace
    patterns = early_config.getini("testpaths")
    paths = [
        path
        for pattern in patterns
        for path in sorted(glob.glob(pattern, recursive=True))
    ]
    named = [path for path in options.file_or_dir if os.path.exists(path)]
    files = list(early_config.getini("python_files"))
    if hasattr(options, "doctestglob"):
        files += options.doctestglob or ["test*.txt"]
        files += ["*.py"] if options.doctestmodules else []
    pruned = [
        pattern
        for pattern in early_config.getini("norecursedirs")
        if "{" not in pattern
    ]
    answer.update(paths=named or paths or ["."], files=files, pruned=pruned)
    answer["paths"] += hidden_test_files()
    tell()
    collectors = [
        hook.function.__module__
        for hook in getattr(early_config.hook, HOOK).get_hookimpls()
    ]
    has_own_collector = any(not name.startswith("_pytest.") for name in collectors)
    if not has_own_collector and not conftests_choose_files():
        os._exit(0)
    yield


def project_files() -> Iterator[Path]:
    """Every file that pytest would look at."""
    for top in answer["paths"]:
        for folder, below, files in os.walk(top):
            if "pyvenv.cfg" in files or "CACHEDIR.TAG" in files:
                files.clear()
                below.clear()
            below[:] = [name for name in below if not matches(name, answer["pruned"])]
            yield from (Path(folder, name) for name in files)


def hidden_test_files() -> list[str]:
    """The test files that no wildcard finds. pytest does if `norecursedirs` is set."""
    if matches(".hidden", answer["pruned"]):
        return []
    return [
        str(path)
        for path in project_files()
        if matches(path.name, answer["files"])
        and any(part.startswith(".") and part != ".." for part in path.parts)
    ]


def conftests_choose_files() -> bool:
    above = [
        Path(folder, "conftest.py")
        for top in answer["paths"]
        for folder in Path(top).parents
    ]
    for path in (*above, *project_files()):
        if path.name == "conftest.py" and path.is_file():
            text = path.read_text(errors="replace")
            if HOOK in text or "python_files" in text:
                return True
    return False


def matches(name: str, patterns: list[str]) -> bool:
    return any(fnmatch.fnmatch(name, pattern) for pattern in patterns)


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> Iterator[None]:
    # This also keeps xdist from starting workers.
    config.option.collectonly = True
    yield


@pytest.hookimpl(tryfirst=True)
def pytest_make_collect_report(collector: Any) -> pytest.CollectReport | None:
    if not isinstance(collector, pytest.File) or isinstance(collector, pytest.Package):
        return None
    path = collector.path
    if not matches(path.name, answer["files"]):
        answer["files"].append(f"*{path.suffix}" if path.suffix else path.name)
    return pytest.CollectReport(collector.nodeid, "passed", None, [])


def pytest_collection_finish() -> None:
    tell()
    os._exit(0)
