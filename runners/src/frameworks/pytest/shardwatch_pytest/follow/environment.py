"""The variables by which a Python of the line comes to be followed.

Tests never see them, so a run that a test starts is an ordinary one.
"""

from __future__ import annotations

import os

from .. import SEARCH_FOLDER

FOLLOW = "SHARDWATCH_FOLLOW"
# Names the harness to which a new process can belong only as a worker.
LEADER = "SHARDWATCH_LEADER"
# Names the variables by which a process can tell that ctest or nextest has started it.
JOB_MARKS = "SHARDWATCH_JOB_MARKS"
# A folder on PATH with this in its name has our launchers of ctest and nextest.
LAUNCHERS = "shardwatch/stand-ins"
# Open MPI's, MPICH's and torchrun's names for the number of ranks.
RANK_COUNTS = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "WORLD_SIZE")

# Where the line's processes reach shardwatch.
LINE_FOLDER = os.environ.get(FOLLOW, "")
MARKS_OF_JOBS = os.environ.get(JOB_MARKS, "")
# Bound now, since a test may replace it.
VARIABLES = os.environ


def leader() -> str | None:
    return VARIABLES.get(LEADER)


def is_a_rank() -> bool:
    """One rank cannot be started again without the others."""
    return any(VARIABLES.get(name, "1") != "1" for name in RANK_COUNTS)


def is_within_a_job() -> bool:
    return any(name in VARIABLES for name in MARKS_OF_JOBS.split())


def is_hidden() -> bool:
    return FOLLOW not in VARIABLES


def hide() -> None:
    VARIABLES.pop(FOLLOW, None)
    VARIABLES.pop(JOB_MARKS, None)
    VARIABLES.pop(LEADER, None)
    set_python_path(folders_of_the_user())
    if LAUNCHERS in VARIABLES.get("PATH", ""):
        folders = VARIABLES["PATH"].split(os.pathsep)
        others = [folder for folder in folders if LAUNCHERS not in folder]
        VARIABLES["PATH"] = os.pathsep.join(others)


def expose(leader: str | None = None) -> None:
    """Lets new processes be followed: as workers of a `leader`, or in their own
    right.
    """
    VARIABLES[FOLLOW] = LINE_FOLDER
    if MARKS_OF_JOBS:
        VARIABLES[JOB_MARKS] = MARKS_OF_JOBS
    VARIABLES.pop(LEADER, None)
    if leader is not None:
        VARIABLES[LEADER] = leader
    set_python_path([SEARCH_FOLDER, *folders_of_the_user()])


def folders_of_the_user() -> list[str]:
    if "PYTHONPATH" not in VARIABLES:
        return []
    folders = VARIABLES["PYTHONPATH"].split(os.pathsep)
    return [folder for folder in folders if folder != SEARCH_FOLDER]


def set_python_path(folders: list[str]) -> None:
    if folders:
        VARIABLES["PYTHONPATH"] = os.pathsep.join(folders)
    else:
        VARIABLES.pop("PYTHONPATH", None)
