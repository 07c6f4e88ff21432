"""The worker's main loop: takes a request, serves it, answers, and does nothing
until the next.
"""

from __future__ import annotations

from typing import Any

import pytest

from ..collect import filters, prerequisites
from ..collect.by_file import Files
from ..collect.collection import folder_of
from ..common import problems
from ..compat import snapshots, terminal
from ..compat.session_end import SessionEnd
from ..results.result import Result, defining_line
from ..results.state import State
from ..transport.channel import Message
from ..transport.streams import Streams
from . import gates, set_up_steps
from .limits import Limits
from .visible_devices import VisibleDevices


class Requests:
    def __init__(
        self, state: State, files: Files, limits: Limits, session_end: SessionEnd
    ) -> None:
        self.state = state
        self.channel = state.channel
        self.files = files
        self.limits = limits
        self.session_end = session_end
        self.has_had_last_test = False
        self.visible_devices = VisibleDevices(state.settings)

    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        """This comes after the suite's own hooks, and before pytest's."""
        state = self.state
        state.is_in_loop = True
        if state.result.failed:
            return True
        state.working_folder.start_here()
        state.enter("collection")
        imports_by_name = session.config.getoption("importmode") != "importlib"
        self.channel.send(
            {
                "event": "ready",
                "gates": gates.in_force(
                    session.config, has_coverage_gate=state.has_coverage_gate
                ),
                "most_failures": state.most_failures,
                "imports_by_name": imports_by_name,
            }
        )
        streams = Streams()
        with terminal.quietened(session.config):
            while (request := self.channel.receive())["do"] != "exit":
                state.result = Result()
                streams.restore()
                answer, is_last = self.serve(session, request)
                self.attach_transcript(answer)
                if notes := self.visible_devices.notes():
                    self.channel.send_notes(notes)
                self.channel.answer(
                    *answer,
                    last=is_last,
                    is_spent=self.has_had_last_test,
                    calls=state.transcript.take(),
                )
                if is_last:
                    request = self.channel.receive()
                    break
            streams.restore()
            self.exit(session, request)
        if self.files.whole_lane:
            unopened = self.files.whole_lane.unopened_items()
            snapshots.forget(session.config, unopened)
        if request["runs_gates"]:
            self.session_end.run_gates(
                session, saw_every_test=request["saw_every_test"]
            )
            # What follows this line is for the console.
            self.state.bypass.write_line(state.settings.run_id)
        else:
            self.session_end.leave_to_another(session.config)
        state.bypass.end()
        return True

    def attach_transcript(self, answer: list[Message]) -> None:
        """A result's reports reach the controller only once it has been judged."""
        for message in answer:
            if message["event"] == "finished":
                message["calls"] = self.state.transcript.take()

    def serve(
        self, session: pytest.Session, request: Message
    ) -> tuple[list[Message], bool]:
        """Returns the answer, and whether the session has been stopped."""
        state = self.state
        handlers = {"collect": self.files.collect, "run": self.run, "leave": self.leave}
        try:
            state.is_serving = True
            answer = handlers[request["do"]](session, request)
            state.is_serving = False
        except BaseException as error:
            state.is_serving = False
            state.obey(error)
            state.fail(
                problems.from_exception(error, state.phase, stopped_session=True)
            )
            return [state.result.message(line=state.line)], True
        is_stopped = bool(session.shouldfail or session.shouldstop)
        if is_stopped:
            state.stop_run(reason_to_stop(session))
        # Under pytest itself a stop fails the run, so some result must show it.
        leaves_tests_unrun = request["do"] == "collect" and self.files.items
        follows_failure = state.result.failed and not session.shouldfail
        if is_stopped and not leaves_tests_unrun and not follows_failure:
            answer += self.report_stop(session)
        return answer, is_stopped

    def report_stop(self, session: pytest.Session) -> list[Message]:
        """An error of the file, for a session that a hook or a fixture has stopped."""
        self.state.result = Result()
        self.state.result.failed = True
        message = reason_to_stop(session)
        problem = problems.problem(self.state.phase, message, "", stopped_session=True)
        return [problem, self.state.result.message()]

    def run(self, session: pytest.Session, request: Message) -> list[Message]:
        """Runs one test of the latest file."""
        state = self.state
        item = self.files.items[request["index"]]
        state.item = item
        state.line = defining_line(item, state.path.name)
        state.is_set_up = False
        steps = (
            set_up_steps.of_test(item, state.unit)
            if request["set_up"]["wants_successes"]
            else []
        )
        disabled = [step for step in steps if step in request["set_up"]["disabled"]]
        if disabled:
            state.result.disabled_step = disabled[0]
            return [state.result.message()]
        state.enter("set-up", set_up_steps.of_hooks(state.unit))
        self.limits.start_test(item)
        following = self.successor(request)
        session.config.hook.pytest_runtest_protocol(item=item, nextitem=following)
        state.expected_next = following
        prerequisite = None
        if state.result.status == "skipped":
            reason = state.result.reason
            prerequisite = prerequisites.behind_skip(item, reason, self.files.items)
        met = steps if state.is_set_up else []
        return [
            state.result.message(line=state.line, met=met, prerequisite=prerequisite)
        ]

    def successor(self, request: Message) -> Any:
        """What pytest is to tear a test down for."""
        files = self.files
        if request["next"] is not None:
            return files.items[request["next"]]
        if files.needs_successor:
            test = files.first_test_of(request["next_unit"])
            self.has_had_last_test = test is None
            return test
        # With no next item pytest would tear down the session's fixtures too.
        return files.parent

    def leave(self, session: pytest.Session, request: Message) -> list[Message]:
        """Tears down all that the next file does not share."""
        self.state.leave_test()
        self.state.expected_next = None
        above_next = self.state.path_of(request["next"]).parents
        shared = [
            node
            for node in session._setupstate.stack
            if node is session or folder_of(node) in above_next
        ]
        return self.tear_down_to(session, shared[-1] if shared else None, "teardown")

    def exit(self, session: pytest.Session, request: Message) -> None:
        """Tears down everything. pytest then ends the session by itself."""
        if not request["red"]:
            # What failed was expected, refused or will be retried, so any status but
            # 0 will be news.
            session.testsfailed -= self.state.failed_reports
        self.state.result = Result()
        self.state.leave_test()
        was_stopped = session.shouldfail or session.shouldstop
        self.channel.send(*self.tear_down_to(session, None, "exit"))
        if (session.shouldfail or session.shouldstop) and not was_stopped:
            self.channel.send(*self.report_stop(session))

    def tear_down_to(
        self, session: pytest.Session, kept_node: Any, phase: str
    ) -> list[Message]:
        self.state.enter(phase)
        try:
            with filters.applied(session.config, "runtest"):
                session._setupstate.teardown_exact(kept_node)
        except BaseException as error:
            self.state.obey(error)
            self.state.fail(problems.from_exception(error, "teardown"))
            return [self.state.result.message()]
        return []


def reason_to_stop(session: pytest.Session) -> str:
    reason = session.shouldfail or session.shouldstop
    return f"a hook stopped the pytest session: {reason}"
