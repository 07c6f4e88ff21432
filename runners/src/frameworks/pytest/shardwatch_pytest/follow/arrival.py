"""Waits for a Python process to import a test harness, and then hooks into that.

Every Python of the line pays for this module, so it imports next to nothing.
"""

from __future__ import annotations

import os
import sys

from . import environment
from .restart import stand_in

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

# By a harness's module: our module whose `attach` is to get it.
ADAPTERS = {
    "_pytest.config": "for_pytest.entry",
    "unittest": "for_unittest.entry",
    "lit.main": "for_lit.leader",
    "lit.worker": "for_lit.worker",
}
MOST_OF_A_SCRIPT = 1 << 20
# shardwatch gives this in the place of a folder, to have pytest's Python answer it.
XDIST_QUESTION = "has xdist?"


def arrive() -> None:
    if any(isinstance(finder, ImportHook) for finder in sys.meta_path):
        return
    if environment.is_within_a_job():
        environment.hide()
        return
    sys.meta_path.insert(0, ImportHook())
    if stand_in.has_started_us() or environment.leader() or is_only_asked():
        return
    command = stand_in.own_command()
    if may_run_tests(command[1:]) and not environment.is_a_rank():
        stand_in.split(command)


def is_only_asked() -> bool:
    return environment.LINE_FOLDER == XDIST_QUESTION


def say_whether_xdist_is_there() -> None:
    import importlib.util

    is_there = importlib.util.find_spec("xdist") is not None
    print(f"\n{XDIST_QUESTION} {is_there}", flush=True)
    os._exit(0)


def may_run_tests(words: list[str]) -> bool:
    """A wrong yes costs an idle process. After a wrong no, a crash leaves the other
    tests unrun.
    """
    own_words = words[: len(words) - len(sys.argv) + 1]
    program = own_words[-1] if own_words else ""
    if sys.argv[0] == "-c":
        return names_a_harness(program)
    if "test" in os.path.basename(program).lower() or "pytest" in sys.argv:
        return True
    if not os.path.isfile(sys.argv[0]):
        return "unittest" in sys.argv
    with open(sys.argv[0], "rb") as script:
        return names_a_harness(script.read(MOST_OF_A_SCRIPT).decode("latin-1"))


def names_a_harness(source: str) -> bool:
    return "pytest" in source or "unittest" in source


class ImportHook:
    """A finder that lets the others find a harness, and acts once that has loaded."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if is_only_asked():
            if name == "_pytest":
                say_whether_xdist_is_there()
            return None
        if name not in ADAPTERS:
            return None
        for finder in sys.meta_path:
            if finder is self or not hasattr(finder, "find_spec"):
                continue
            spec = finder.find_spec(name, path, target)
            if spec is not None:
                loader: Any = AttachingLoader(spec.loader)
                spec.loader = loader
                return spec
        return None


class AttachingLoader:
    def __init__(self, loader: Any) -> None:
        self.loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self.loader, name)

    def exec_module(self, module: ModuleType) -> None:
        spec: Any = module.__spec__
        spec.loader = module.__loader__ = self.loader
        self.loader.exec_module(module)
        adapter = f"{__package__}.{ADAPTERS[module.__name__]}"
        __import__(adapter)
        sys.modules[adapter].attach(module)
