"""Wraps `lit.worker`: each attempt at a test is a job."""

from __future__ import annotations

import copy
import functools
import re
import sys
from collections.abc import Callable
from typing import Any

from ...transport.channel import Message
from .. import environment
from ..link import Link

# By lit's result, unless it is a failure or a plain pass.
STATUSES = {
    "UNSUPPORTED": "skipped",
    "SKIPPED": "skipped",
    "EXCLUDED": "skipped",
    "XFAIL": "xfailed",
    "XPASS": "strict-xpassed",
}
REASONS = {
    "XFAIL": "it has XFAIL",
    "XPASS": "it has XFAIL, and has passed",
}
# The script's status, and with lit's own shell that of each command that has failed.
EXIT_STATUS = re.compile(
    r"^(?:Exit Code|(?:# )?error: command failed with exit status): (-?\w+)$", re.M
)
COMPLAINT = re.compile(
    r"^(?:# \| )?(?!(?:# )?error: command failed)(.*\berror: .*)$", re.M
)
NEXT_RUN_LINE = "# RUN: at line "


class Worker:
    # The leader's, which a worker has from its variables until it hides them.
    harness: str | None = None


def attach(module: Any) -> None:
    execute = module._execute

    @functools.wraps(execute)
    def followed(test: Any, lit_config: Any) -> Any:
        harness = Worker.harness = Worker.harness or environment.leader()
        if harness is None or not hasattr(test, "shardwatch_key"):
            return execute(test, lit_config)
        environment.hide()
        return run(harness, test, lit_config, execute)

    module._execute = followed


def run(harness: str, test: Any, lit_config: Any, execute: Callable[..., Any]) -> Any:
    link = Link.of_this_process()
    own_limit = getattr(test.config, "maxIndividualTestTime", 0)
    limit = own_limit or getattr(lit_config, "maxIndividualTestTime", 0)
    while True:
        link.tell(
            "job-began",
            harness=harness,
            test=test.shardwatch_key,
            seconds=limit or None,
        )
        result = execute(test, lit_config)
        final = with_expectation(test, result)
        ending = describe(final, has_run=not lit_config.noExecute)
        if final.code.name == "PASS" and not test.shardwatch_needs_its_pass:
            link.tell("job-ended", waits=False, **ending)
            return result
        if ending["status"] != "skipped":
            link.tell_output(final.output or "")
        ruling = link.ask("job-ended", waits=True, **ending)
        if ruling is None:
            return result
        if not ruling["is_retried"]:
            obey(ruling, test, result, final)
            return result


def with_expectation(test: Any, result: Any) -> Any:
    """What lit will make of a `result`, once it has looked at the XFAIL lines."""
    if not test.xfails:
        return result
    stand_in = copy.copy(test)
    stand_in.setResult(copy.copy(result))
    return stand_in.result


def describe(result: Any, *, has_run: bool) -> Message:
    code = result.code
    output = result.output or ""
    status = STATUSES.get(code.name, "failed" if code.isFailure else "passed")
    message = REASONS.get(code.name, "")
    if status == "failed":
        message = failure_in(output) or code.label
    elif status == "skipped":
        message = output.strip().partition("\n")[0] or code.label
    elif not has_run:
        status = "skipped"
        message = "lit has --no-execute"
    return {
        "status": status,
        "message": message,
        "seconds": result.elapsed or 0.0,
        "statuses": exit_statuses(output) if status == "failed" else [],
        "is_timed_out": code.name == "TIMEOUT",
        "was_retried": code.name == "FLAKYPASS",
    }


def failure_in(output: str) -> str:
    """The first complaint of the RUN line that has failed, or else lit's own words."""
    complaint = COMPLAINT.search(output.rpartition(NEXT_RUN_LINE)[2])
    if complaint:
        return complaint.group(1)
    statuses = exit_statuses(output)
    if statuses:
        return f"a RUN line exited with status {statuses[-1]}"
    return output.strip().rpartition("\n")[2]


def exit_statuses(output: str) -> list[int]:
    """Those within the last RUN line, and then the script's."""
    found = EXIT_STATUS.findall(output.rpartition(NEXT_RUN_LINE)[2])
    found += EXIT_STATUS.findall(output)[:1]
    return [int(text, 0) for text in found if re.fullmatch(r"-?\d+|0x[\da-f]+", text)]


def obey(ruling: Message, test: Any, result: Any, final: Any) -> None:
    """Has lit count the test as a failure if, and only if, it is one to shardwatch."""
    if ruling["is_bad"] == final.code.isFailure:
        return
    codes = sys.modules["lit.Test"]
    test.xfails = []
    result.code = codes.FAIL if ruling["is_bad"] else codes.XFAIL
    result.output = f"{result.output or ''}\nshardwatch: {ruling['message']}\n"
