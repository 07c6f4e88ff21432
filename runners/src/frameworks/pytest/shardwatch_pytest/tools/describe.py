"""Prints where a plain `pytest` would look for tests, and exits.

The last line that it prints is the answer. For a line of the user's, that also says
what the line selects and how many workers it asks for.

None of the project's code is loaded, unless some of it decides which files are tests or
what the line means. No test file is ever imported.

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

from ..compat import without_xdist
from . import line

HOOK = "pytest_collect_file"
IS_LINE = bool(os.environ.pop("SHARDWATCH_LINE", None))
# Taken before pytest's capture begins.
STDOUT = os.dup(1)
answer: dict[str, Any] = {}


def tell() -> None:
    os.write(STDOUT, f"\n{json.dumps(answer)}\n".encode())


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_load_initial_conftests(
    early_config: pytest.Config, args: list[str]
) -> Iterator[None]:
    options = early_config.known_args_namespace
    # pytest-cov would erase its data.
    options.cov_source = []
    if not IS_LINE or line_is_plain(early_config, args):
        describe(early_config, options)
    yield
    without_xdist.add_options(early_config)


def line_is_plain(config: pytest.Config, args: list[str]) -> bool:
    """Whether it can be read before any `conftest.py` has had its say."""
    options, unknown = line.parse(config, args)
    if unknown or options.pyargs:
        return False
    if getattr(options, "numprocesses", None) not in ("auto", "logical"):
        return True
    describe_files(config, options)
    return not conftests_mention("pytest_xdist_auto_num_workers")


def describe(config: pytest.Config, options: Any) -> None:
    """Exits, unless pytest has to walk the folders to know which files are tests."""
    describe_files(config, options)
    tell()
    collectors = [
        hook.function.__module__ for hook in getattr(config.hook, HOOK).get_hookimpls()
    ]
    has_own_collector = any(not name.startswith("_pytest.") for name in collectors)
    if not has_own_collector and not conftests_mention(HOOK, "python_files"):
        os._exit(0)


def describe_files(config: pytest.Config, options: Any) -> None:
    files = list(config.getini("python_files"))
    if hasattr(options, "doctestglob"):
        files += options.doctestglob or ["test*.txt"]
        files += ["*.py"] if options.doctestmodules else []
    pruned = [
        pattern for pattern in config.getini("norecursedirs") if "{" not in pattern
    ]
    if IS_LINE:
        answer["line"] = line.read(config, options)
    paths = answer["line"]["paths"] if IS_LINE else default_paths(config, options)
    answer.update(paths=paths, files=files, pruned=pruned)
    answer["paths"] = paths + hidden_test_files()


def default_paths(config: pytest.Config, options: Any) -> list[str]:
    configured = [
        path
        for pattern in config.getini("testpaths")
        for path in sorted(glob.glob(pattern, recursive=True))
    ]
    named = [path for path in options.file_or_dir if os.path.exists(path)]
    return named or configured or ["."]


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
        and any(is_hidden(part) for part in Path(os.path.relpath(path)).parts)
    ]


def is_hidden(name: str) -> bool:
    return name.startswith(".") and name != ".."


def conftests_mention(*words: str) -> bool:
    above = [
        Path(folder, "conftest.py")
        for top in answer["paths"]
        for folder in Path(top).parents
    ]
    for path in (*above, *project_files()):
        if path.name == "conftest.py" and path.is_file():
            text = path.read_text(errors="replace")
            if any(word in text for word in words):
                return True
    return False


def matches(name: str, patterns: list[str]) -> bool:
    return any(fnmatch.fnmatch(name, pattern) for pattern in patterns)


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> Iterator[None]:
    if IS_LINE:
        describe(config, config.option)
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
