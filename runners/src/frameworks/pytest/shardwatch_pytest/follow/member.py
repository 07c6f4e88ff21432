"""A process's part in one run of a harness, as its leader or as one of its workers."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import sys
import time
from pathlib import Path
from typing import Any, NoReturn

from ..settling.settler import Settler
from ..transport.channel import Message
from ..transport.system import system
from . import environment
from .link import Link
from .measured import Measured
from .restart import recipes
from .store import Store


class Hung(KeyboardInterrupt):
    """Neither `except Exception` nor a plugin that reruns tests stops this kind."""


class Member:
    # The one that this process is, or is a forked copy of.
    active: Member | None = None

    def __init__(self, harness: str, **about: object) -> None:
        self.harness = harness
        self.recipe: recipes.Recipe | None = None
        self.link = Link.of_this_process()
        settings_file = Path(environment.LINE_FOLDER, "settings")
        self.settings: dict[str, Any] = json.loads(settings_file.read_bytes())
        self.root: str = self.settings["root"]
        self.link.write_position("start-up", None, None)
        welcome = self.link.ask("join", harness=harness, **about)
        # An earlier process of this harness has been lost, or has left tests to retry.
        self.is_resumed: bool = welcome["is_resumed"]
        # No other process of the line has begun a harness before.
        self.is_first: bool = welcome["is_first"]
        self.has_retries: bool = welcome["has_retries"]
        # With these, no other file is imported.
        self.only_units: list[str] | None = welcome["only_units"]
        # By unit: the ruling on a file whose import has hung or crashed.
        self.unimportable: dict[str, Message] = dict(welcome["unimportable"])
        self.store = Store(harness)
        self.measured = Measured(harness)
        self.settler = Settler.of(self.settings["settling"], self.link.tell)
        # Bound now, since a test may patch it.
        self.now = time.perf_counter
        self.is_in_a_test = False
        self.units: dict[str, str] = {}
        Member.active = self
        self.allow_interrupts()

    @classmethod
    def lead(cls, call: Message | None, *, is_script: bool) -> Member:
        """`call` says how a new Python can run these tests, if one can.

        A process that `is_script` does more than run the harness.
        """
        recipe = recipes.prepare(call, is_script=is_script)
        member = cls(
            recipe.harness,
            is_leader=True,
            is_script=is_script,
            stand_in=recipe.stand_in,
            can_retry=recipe.can_retry(),
        )
        member.recipe = recipe
        return member

    def allow_interrupts(self) -> None:
        """Python runs a signal's handler only between its own instructions, so a test
        that is stuck in native code is not reached. shardwatch then kills it.
        """

        def interrupt(*_: object) -> None:
            self.link.tell_from_handler("interrupted")
            if self.is_in_a_test:
                raise Hung("the test has reached its time limit")

        # Only the main thread may set a handler.
        with contextlib.suppress(ValueError):
            if system.INTERRUPT_SIGNAL is not None:
                signal.signal(system.INTERRUPT_SIGNAL, interrupt)

    def unit_of(self, file: str) -> str:
        """A file's path in the form that units have."""
        if file not in self.units:
            self.units[file] = path_from(self.root, file).replace(os.sep, "/")
        return self.units[file]

    def finish_test(self, result: Message, *, waits: bool) -> Message | None:
        """Tells a test's result. If it `waits`, returns the ruling on that."""
        self.is_in_a_test = False
        self.measured.save()
        if not waits:
            self.link.tell(**result)
            return None
        ruling: Message = self.link.ask(**result, waits=True)
        if ruling and ruling["pause"]:
            time.sleep(ruling["pause"])
        return ruling

    def abandon(self) -> NoReturn:
        """Ends a process that is to run no further test. Another will go on."""
        for stream in (sys.__stdout__, sys.__stderr__):
            with contextlib.suppress(AttributeError, OSError, ValueError):
                stream.flush()  # type: ignore[union-attr]
        self.link.exit_now(1)

    def leave(self, status: int, *, has_another_round: bool, **about: object) -> int:
        """Returns the status that the harness is to end with."""
        self.link.catch_crashes()
        self.link.write_position("exit", None, None)
        self.link.ask("closed", status=status, **about)
        self.store.close()
        Member.active = None
        if self.recipe is None:
            return status
        return self.recipe.finish(status, has_another_round=has_another_round)


def path_from(root: str, file: str) -> str:
    # Windows' long form of a path names the same file.
    path = os.path.abspath(file).removeprefix("\\\\?\\")
    if not is_below(path, root) and is_below(os.path.realpath(path), root):
        path = os.path.realpath(path)
    if is_below(path, root):
        return path[len(os.path.join(root, "")) :] or "."
    is_near = Path(path).drive.lower() == Path(root).drive.lower()
    return os.path.relpath(path, root) if is_near else path


def is_below(path: str, folder: str) -> bool:
    return os.path.normcase(path).startswith(os.path.normcase(os.path.join(folder, "")))
