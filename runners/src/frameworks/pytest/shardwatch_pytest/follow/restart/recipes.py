"""Chooses how a harness would be started again, before it has loaded any test.

| the process | after it is lost |
| --- | --- |
| is only the harness, or is the test file | its command runs again |
| is a script that can be copied | a `spare` copy goes on |
| is any other script | a new Python makes the same call, and the script has failed |
"""

from __future__ import annotations

import itertools
import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path

from ...transport.channel import Message
from .. import environment
from . import spare, stand_in
from .stand_in import Parent, StandIn

# Counts the harnesses that this process has run.
NUMBERS = itertools.count()


@dataclass
class Recipe:
    # The name of the harness that `again.py` is about to make its call for.
    inherited_name = ""

    harness: str
    is_script: bool
    # The process that will start it again, if one can.
    stand_in: int | None = None
    # For a script: the command that makes only its call.
    call_command: list[str] | None = None
    has_spare: bool = False

    def can_retry(self) -> bool:
        return bool(self.call_command if self.is_script else self.stand_in)

    def finish(self, status: int, *, has_another_round: bool) -> int:
        """A script stays, and so must itself start any round that is still due."""
        environment.expose()
        if not self.is_script:
            return status
        parent = Parent.of_this_process()
        if parent and self.stand_in:
            Path(stand_in.recipe_file(parent.pid)).unlink(missing_ok=True)
        if parent and self.has_spare:
            spare.dismiss(parent)
        if not has_another_round or self.call_command is None:
            return status
        own = StandIn(self.harness)
        final = own.serve(own.spawn(self.call_command)) or 0
        return final if final >= 0 else 1


def prepare(call: Message | None, *, is_script: bool) -> Recipe:
    parent = Parent.of_this_process()
    name = parent.name if parent else stand_in.new_name()
    recipe = Recipe(Recipe.inherited_name or f"{name}-{next(NUMBERS)}", is_script)
    if is_script and call is not None and not environment.is_a_rank():
        recipe.call_command = command_for(call, recipe.harness)
    if parent is None:
        return recipe
    way: Message
    if not is_script:
        command = stand_in.own_command()
        way = {"way": "spawn", "command": command, "ends_a_script": False}
    elif spare.is_possible(parent):
        recipe.has_spare = not spare.keep(parent)
        way = {"way": "spare" if recipe.has_spare else "fork"}
        parent = Parent.of_this_process() or parent
    elif recipe.call_command is not None:
        way = {"way": "spawn", "command": recipe.call_command, "ends_a_script": True}
    else:
        return recipe
    recipe.stand_in = parent.pid
    Path(stand_in.recipe_file(parent.pid)).write_text(json.dumps(way))
    return recipe


def command_for(call: Message, harness: str) -> list[str]:
    """Writes down the `call` and the state that it depends on, for `again.py`."""
    path = Path(environment.LINE_FOLDER, f"call-{harness}")
    state = {
        "harness": harness,
        "folder": os.getcwd(),
        "variables": dict(os.environ),
        "python_path": [str(folder) for folder in sys.path],
        "argv": [str(word) for word in sys.argv],
    }
    path.write_text(json.dumps({**state, **call}))
    return [sys.executable, "-c", f"import {__package__}.again", str(path)]
