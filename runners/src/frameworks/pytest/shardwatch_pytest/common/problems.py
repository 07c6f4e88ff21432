"""Turns pytest's reports and exceptions into what shardwatch judges."""

from __future__ import annotations

import os
import traceback
from pathlib import Path
from typing import Any

from .. import PACKAGE
from ..transport.channel import Message

LONGEST_MESSAGE = 4000
LONGEST_DETAIL = 100_000
# How the titles of the sections start that hold printed output.
CAPTURED = "Captured std"
NOT_ANNOTATED: tuple[list[list[Message]], dict[str, int]] = ([], {})


def branches(
    error: BaseException, hidden: bool = False, above: frozenset[int] = frozenset()
) -> list[list[Message]]:
    """The exception and those behind it: one such list, or one for each member if
    there is an exception group.
    """
    chain = [(error, hidden)]
    seen = {id(error), *above}
    members = []
    for link, link_is_hidden in chain:
        # `pytest.raises` hides the exception that it did not expect, which may be a
        # device's.
        behind = [
            (link.__cause__, link_is_hidden),
            (link.__context__, link_is_hidden or link.__suppress_context__),
        ]
        for other, other_is_hidden in behind:
            if other is not None and id(other) not in seen:
                seen.add(id(other))
                chain.append((other, other_is_hidden))
        if "BaseExceptionGroup" in (kind.__name__ for kind in type(link).__mro__):
            members += [
                (member, link_is_hidden) for member in getattr(link, "exceptions", ())
            ]
    causes = [cause(link, link_is_hidden) for link, link_is_hidden in chain]
    unseen = [
        (member, is_hidden) for member, is_hidden in members if id(member) not in seen
    ]
    below = [
        branch
        for member, is_hidden in unseen
        for branch in branches(member, is_hidden, frozenset(seen))
    ]
    return [causes + branch for branch in below] or [causes]


def keep_expected_failures(item: Any) -> None:
    """pytest drops the exception of a test with unittest's `expectedFailure`, though
    it may be a device's. This makes it the context of the one that pytest raises.
    """
    if not hasattr(item, "addExpectedFailure"):
        return

    def add_expected_failure(case: Any, raised: Any, *rest: Any, **named: Any) -> None:
        type(item).addExpectedFailure(item, case, raised, *rest, **named)
        item._excinfo[-1].value.__context__ = raised[1]

    item.addExpectedFailure = add_expected_failure


def cause(error: BaseException, hidden: bool) -> Message:
    """The text is whole, since the lane's rules search it."""
    classes = [
        f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins.")
        for kind in type(error).__mro__
    ]
    return {
        "classes": classes[:-1],
        "message": text_of(error),
        "code": code_of(error),
        "hidden": hidden,
    }


def text_of(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return ""


def summary(error: BaseException) -> str:
    return f"{type(error).__name__}: {text_of(error)[:LONGEST_MESSAGE]}".removesuffix(
        ": "
    )


def exit_status(error: BaseException) -> int:
    """What Python exits with when `error` reaches the top."""
    code = error.code if isinstance(error, SystemExit) else error
    return int(code if isinstance(code, int) else code is not None)


def status_of(outcome: Any) -> int:
    """What pytest exits with, given the outcome of `pytest_cmdline_main`."""
    # Only here, since unittest's runs use this module and may have no pytest.
    import pytest

    if not outcome.excinfo:
        return int(outcome.get_result() or 0)
    error = outcome.excinfo[1]
    is_usage_error = isinstance(error, pytest.UsageError)
    return int(pytest.ExitCode.USAGE_ERROR) if is_usage_error else exit_status(error)


def code_of(error: BaseException) -> int | None:
    for name in ("error_code", "status"):
        try:
            code = int(getattr(error, name))
        except Exception:
            continue
        return code if abs(code) < 2**63 else None
    return None


def from_report(report: Any, phase: str, path: Path | None) -> Message:
    failure = report.longrepr
    detail = report.longreprtext
    crash = getattr(failure, "reprcrash", None)
    marked = [line[1:].strip() for line in detail.splitlines() if line.startswith("E ")]
    message = (
        crash.message
        if crash
        else (marked or detail.strip().splitlines() or ["failed"])[-1]
    )
    describe_subtest = getattr(report, "_sub_test_description", None) or getattr(
        report, "sub_test_description", None
    )
    if describe_subtest:
        message = f"subtest {describe_subtest()}: {message}"
        detail = f"subtest {describe_subtest()}\n{detail}"
    # Printed output reaches shardwatch directly, but the logging plugin still holds
    # what was logged.
    detail += "".join(
        f"\n--- {title} ---\n{text}"
        for title, text in report.sections
        if not title.startswith(CAPTURED)
    )
    found, lines = getattr(report, "shardwatch", NOT_ANNOTATED)
    return problem(
        phase,
        message,
        detail,
        branches=found,
        line=lines.get(str(path)),
        expected=report.skipped,
    )


def from_exception(
    error: BaseException, phase: str, *, stopped_session: bool = False
) -> Message:
    message = (
        f"stopped the pytest session: {summary(error)}"
        if stopped_session
        else summary(error)
    )
    frames = error.__traceback__
    while (
        frames and frames.tb_next and is_machinery(frames.tb_frame.f_code.co_filename)
    ):
        frames = frames.tb_next
    detail = "".join(traceback.format_exception(type(error), error, frames))
    return problem(
        phase,
        message,
        detail,
        branches=branches(error),
        stopped_session=stopped_session,
    )


def is_machinery(filename: str) -> bool:
    return any(
        f"{os.sep}{package}{os.sep}" in filename
        for package in ("_pytest", "pluggy", "unittest", PACKAGE)
    )


def annotate(report: Any, error: BaseException) -> None:
    """Keeps what a report forgets, as plain data: plugins copy reports through JSON."""
    lines = {
        frame.f_code.co_filename: line
        for frame, line in traceback.walk_tb(error.__traceback__)
    }
    if isinstance(error.__cause__, SyntaxError):
        lines[str(error.__cause__.filename)] = error.__cause__.lineno or 1
    report.shardwatch = (
        branches(error),
        {name: line for name, line in lines.items() if line and line > 0},
    )


def causes_of(report: Any) -> list[Message]:
    found, _ = getattr(report, "shardwatch", NOT_ANNOTATED)
    return [link for branch in found for link in branch]


def skip_reason(report: Any) -> str:
    reason = (
        report.longrepr[2]
        if isinstance(report.longrepr, (tuple, list))
        else report.longreprtext
    )
    return str(reason).removeprefix("Skipped: ")[:LONGEST_MESSAGE]


def problem(phase: str, message: str, detail: str, **fields: object) -> Message:
    if len(detail) > LONGEST_DETAIL:
        detail = (
            f"{detail[: LONGEST_DETAIL // 2]}\n[…]\n{detail[-LONGEST_DETAIL // 2 :]}"
        )
    return {
        "event": "problem",
        "phase": phase,
        "message": message[:LONGEST_MESSAGE],
        "detail": detail,
        **fields,
    }
