"""Has a stand-in compile the observer, while its child is still importing a harness.

The observer's folder is new in each run, so nothing else could have cached that.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import SourceFileLoader

from ... import PACKAGE, SEARCH_FOLDER

# Those that pytest's observer imports from, in that order.
FOLDERS = (
    "follow/for_unittest",
    "follow/for_pytest",
    "common",
    "transport",
    "follow",
    "follow/restart",
    "settling",
    "collect",
    "results",
    "compat",
    "worker",
)


def compile_observer() -> None:
    """Only the first stand-in of each version of Python does it."""
    mark = os.path.join(SEARCH_FOLDER, f"compiled-{sys.implementation.cache_tag}")
    # A prefix would have the files outlast the run.
    if sys.pycache_prefix or os.path.exists(mark):
        return
    is_forbidden = sys.dont_write_bytecode
    sys.dont_write_bytecode = False
    try:
        open(mark, "w").close()
        for folder in FOLDERS:
            compile_folder(os.path.join(SEARCH_FOLDER, PACKAGE, folder))
    except OSError:
        # The observer works without it.
        pass
    finally:
        sys.dont_write_bytecode = is_forbidden


def compile_folder(folder: str) -> None:
    for name in os.listdir(folder):
        if name.endswith(".py"):
            SourceFileLoader(name, os.path.join(folder, name)).get_code(name)
