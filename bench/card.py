"""Suites that wait on a stand-in for a GPU with 100 GiB, which needs no GPU."""

from __future__ import annotations

import random
import subprocess
from pathlib import Path

from races import REPOSITORY, SHARDWATCH, Race, write

SUPPORT = REPOSITORY / "xtask/tests/support"
#: How many files need how many GiB.
NEEDS = {5: 48, 30: 9, 90: 3}
TESTS_IN_A_FILE = 4
LANES = """
[lanes.auto]
include = ["tests/*.py"]
devices = { probe = ["true"], jobs-per-device = "auto" }

[lanes.fixed]
include = ["tests/*.py"]
devices = { probe = ["true"] }
"""
WAITING_FILE = """
import time, pytest
from gpu import card

@pytest.mark.parametrize("n", range({tests}))
def test_waits(n):
    card.allocate({need})
    time.sleep({seconds})
"""
FAULTING_FILE = """
import os, time, pytest, torch

@pytest.mark.parametrize("n", range(6))
def test_waits(n):
    time.sleep(0.5)
    if n == 3 and "FAULTS" in os.environ:
        raise RuntimeError("CUDA error: an illegal memory access was encountered")
"""


def files() -> list[tuple[int, float]]:
    """Each file's need, and the seconds that it waits: from 1 to 3."""
    chance = random.Random(1)
    needs = [need for need, count in NEEDS.items() for _ in range(count)]
    chance.shuffle(needs)
    return [(need, chance.uniform(1, 3)) for need in needs]


def on_the_card(folder: Path) -> list[str]:
    """Writes the suite, and returns the start of a command that runs it."""
    for number, (need, seconds) in enumerate(files()):
        text = WAITING_FILE.format(
            tests=TESTS_IN_A_FILE, need=need, seconds=seconds / TESTS_IN_A_FILE
        )
        write(folder / f"tests/test_{number:02}.py", text)
    write(folder / "ci-config.toml", LANES)
    (folder / "card").mkdir()
    library = folder / "libnvidia-ml.so.1"
    source = SUPPORT / "gpu/nvml.c"
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", library], check=True)
    variables = [f"LD_LIBRARY_PATH={folder}", f"CARD={folder}/card"]
    return ["env", *variables, f"PYTHONPATH={SUPPORT}", SHARDWATCH, "ci"]


def card_serial(folder: Path) -> Race:
    """Any more jobs than one run out of memory."""
    ci = on_the_card(folder)
    return Race([*ci, "--lane=auto"], [*ci, "--lane=fixed", "--jobs=1"], folder)


def card_four_jobs(folder: Path) -> Race:
    ci = on_the_card(folder)
    return Race([*ci, "--lane=auto"], [*ci, "--lane=fixed", "--jobs=4"], folder)


def card_bound(folder: Path) -> Race:
    """The peer sleeps for as long as the files would take if they filled the card."""
    bound = sum(need / 100 * seconds for need, seconds in files())
    return Race([*on_the_card(folder), "--lane=auto"], ["sleep", str(bound)], folder)


def card_first_run(folder: Path) -> Race:
    race = card_serial(folder)
    race.ours = ["sh", "-c", 'rm -rf ci-reports/auto; exec "$@"', "-", *race.ours]
    return race


def faults(folder: Path) -> Race:
    """One job, 20 files of 3 s that import PyTorch, and a fault in each."""
    for number in range(20):
        write(folder / f"tests/test_{number:02}.py", FAULTING_FILE)
    lane = '[lanes.gpu]\ninclude = ["tests/*.py"]\njobs = 1\n'
    write(folder / "ci-config.toml", lane)
    ci = [SHARDWATCH, "ci"]
    return Race(["env", "FAULTS=1", *ci], ci, folder, status=1)


RACES = (card_serial, card_four_jobs, card_bound, card_first_run, faults)
