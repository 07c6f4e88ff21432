"""What the parts of a worker share: its settings, where it is, and the result so
far.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any

import pytest

from ..common import problems, ranks
from ..common.settings import Settings
from ..transport.channel import Conversation, Message
from ..transport.streams import Bypass
from ..transport.system import system
from .folders import WorkingFolder
from .result import Result
from .transcript import Transcript


class State:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.root = settings.root
        # Everything in the folder is opened before the hello, since a test may remove
        # it afterwards.
        self.rank = ranks.find(settings)
        number = self.rank.number if self.rank else None
        self.channel = Conversation(settings.folder, number)
        self.bypass = Bypass(str(settings.folder / "output"))
        hello = {
            "event": "hello",
            "pid": self.channel.pid,
            "signal": system.STACK_SIGNAL,
            "interrupt": system.INTERRUPT_SIGNAL,
        }
        if self.rank:
            hello["ranks"] = {
                "all": self.rank.count,
                "on_this_machine": self.rank.count_on_this_machine,
            }
        self.channel.send({**hello, "piped": self.bypass.is_needed()})

        self.transcript = Transcript()
        # These two come from the controller.
        self.basetemp: str | None = None
        self.output_has_reader = False
        # The suite's `--maxfail`, or 0.
        self.most_failures = 0
        self.has_coverage_gate = False
        # Whether our own loop over the tests has been reached, and is in a request.
        self.is_in_loop = False
        self.is_serving = False
        self.working_folder = WorkingFolder()
        # The file that was asked for last, as shardwatch names it and as pytest does.
        self.unit = ""
        self.path = self.root
        # The running test, and the line on which it is defined.
        self.item: pytest.Item | None = None
        self.line: int | None = None
        # Whether the running test got through its set-up.
        self.is_set_up = False
        # What the previous test was told would follow it, and so was torn down for.
        self.expected_next: Any = None
        # How much of the session's `testsfailed` comes from reports, and not from
        # hooks.
        self.failed_reports = 0
        # Meanwhile, each report waits until its file is asked for.
        self.is_collecting_lane = False
        self.phase = "start-up"
        self.result = Result()

    def path_of(self, unit: str) -> Path:
        return self.settings.path_of(unit)

    def turn_to(self, unit: str) -> None:
        self.unit = unit
        self.path = self.path_of(unit)

    def leave_test(self) -> None:
        self.item = None
        self.line = None

    def enter(self, phase: str, steps: list[Message] | None = None) -> None:
        """Records where the worker is, in case it hangs or crashes there."""
        self.phase = phase
        self.channel.write_position(phase, self.line, steps)

    def stop_run(self, reason: str, *, is_refusal: bool = False) -> None:
        self.channel.send({"event": "stop", "reason": reason, "is_refusal": is_refusal})

    def obey(self, error: BaseException) -> None:
        """Stops the run if `error` is one of the suite's ways to ask for that."""
        if isinstance(error, pytest.exit.Exception):
            reason = f"the suite called pytest.exit: {error.msg}"
            self.stop_run(reason, is_refusal=error.returncode != 0)
        elif isinstance(error, KeyboardInterrupt):
            self.stop_run(f"the suite raised {problems.summary(error)}")

    def fail(self, problem: Message) -> None:
        """Sends a failure at once, so that a crash later in the test does not lose
        it.
        """
        self.result.failed = True
        self.channel.send(problem)
