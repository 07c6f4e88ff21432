"""Reads a user's own pytest line, with pytest's own parser."""

from __future__ import annotations

import argparse
import copy
import os
import re
from typing import Any

import pytest
from _pytest.main import search_pypath

# xdist's options that become the lane's settings, with any value that is attached.
LANE_OPTION = re.compile(r"-n(.*)|--(?:numprocesses|maxprocesses|dist)(=.*)?")
STAND_IN = "\0"


def parse(config: pytest.Config, args: list[str]) -> tuple[Any, list[str]]:
    """The options, and the words that are unknown so far."""
    start = argparse.Namespace(**copy.copy(vars(config.option)))
    start.file_or_dir = []
    return config._parser.parse_known_and_unknown_args(args, start)


def read(config: pytest.Config, options: Any) -> dict[str, Any]:
    words = [str(word) for word in config.invocation_params.args]
    paths, tests = selection(config, options)
    return {
        "words": words,
        "path_positions": path_positions(config, words, options.file_or_dir),
        "lane_positions": lane_positions(words),
        "paths": paths,
        "tests": tests,
        "jobs": jobs(config, options),
        "jobs_are_automatic": getattr(options, "numprocesses", 0)
        in ("auto", "logical"),
        "dist": getattr(options, "dist", "no"),
    }


def path_positions(
    config: pytest.Config, words: list[str], paths: list[str]
) -> list[int]:
    """In `--cov tests tests`, only the second is a path."""
    wanted = set(paths)
    positions: list[int] = []
    for position, word in enumerate(words):
        if word not in wanted:
            continue
        may_be_a_value = position > 0 and position - 1 not in positions[-1:]
        if not may_be_a_value or is_path_at(config, words, position):
            positions.append(position)
    return positions


def is_path_at(config: pytest.Config, words: list[str], position: int) -> bool:
    changed = [*words[:position], STAND_IN, *words[position + 1 :]]
    try:
        return STAND_IN in parse(config, changed)[0].file_or_dir
    except (pytest.UsageError, ValueError):
        return False


def lane_positions(words: list[str]) -> list[int]:
    positions = []
    for position, word in enumerate(words):
        found = LANE_OPTION.fullmatch(word)
        if found:
            has_value = found[1] or found[2]
            positions += [position] if has_value else [position, position + 1]
    return positions


def selection(
    config: pytest.Config, options: Any
) -> tuple[list[str], dict[str, list[str]]]:
    """The files and folders, and by file the tests that were named in it."""
    typed, _ = config._decide_args(
        args=options.file_or_dir,
        pyargs=options.pyargs,
        testpaths=config.getini("testpaths"),
        invocation_dir=config.invocation_params.dir,
        rootpath=config.rootpath,
        warn=False,
    )
    paths: dict[str, None] = {}
    wanted_whole = []
    tests: dict[str, list[str]] = {}
    for word in typed:
        name, _, test = word.partition("::")
        path = os.path.abspath((options.pyargs and search_pypath(name)) or name)
        if not os.path.exists(path):
            kind = "module or package" if options.pyargs else "file or directory"
            raise pytest.UsageError(f"{kind} not found: {word}")
        if test and os.path.isdir(path):
            raise pytest.UsageError(f"a folder has no tests of its own: {word}")
        paths[path] = None
        if test:
            tests.setdefault(path, []).append(test)
        else:
            wanted_whole.append(os.path.join(path, ""))
    covering = tuple(wanted_whole)
    narrowed = {
        path: names
        for path, names in tests.items()
        if not os.path.join(path, "").startswith(covering)
    }
    return list(paths), narrowed


def jobs(config: pytest.Config, options: Any) -> int:
    """How many workers xdist would start."""
    wanted = getattr(options, "numprocesses", None)
    if wanted in ("auto", "logical"):
        wanted = automatic_jobs(config, wanted)
    if not isinstance(wanted, int):
        return 0
    most: int = getattr(options, "maxprocesses", None) or wanted
    return min(wanted, most)


def automatic_jobs(config: pytest.Config, kind: str) -> int:
    hook = getattr(config.hook, "pytest_xdist_auto_num_workers", None)
    config.option.numprocesses = kind
    answer = hook(config=config) if hook is not None and hook.spec else None
    config.option.numprocesses = None
    if answer is not None:
        return int(answer)
    return int(os.environ.get("PYTEST_XDIST_AUTO_NUM_WORKERS") or os.cpu_count() or 1)
