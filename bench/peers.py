"""Runs shardwatch and each peer by turns, and prints ours divided by theirs."""

from __future__ import annotations

import argparse
import ctypes
import os
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median

from races import REPOSITORY, Race
from workloads import RACES

PR_SET_CHILD_SUBREAPER = 36


def measure(command: list[str], folder: Path, status: int) -> tuple[float, float]:
    """Wall and CPU seconds.

    The CPU time is that of every descendant, orphans included.
    """
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    before, began = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    with tempfile.TemporaryFile() as log:
        ended = subprocess.run(
            command,
            cwd=folder,
            check=False,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )
    wall = time.perf_counter() - began
    if ended.returncode != status:
        sys.exit(f"{' '.join(command)} exited with {ended.returncode}")
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        pass
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return wall, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def one_round(work: Race, turn: int) -> list[tuple[float, float]]:
    """Our times, and the peer's. Who starts first alternates."""
    order = 1 if turn % 2 else -1
    ours = (work.ours, work.folder, work.status)
    peer = (work.peer, work.peers_folder or work.folder, 0)
    with ProcessPoolExecutor(2 if work.peers_folder else 1) as pool:
        sides = [pool.submit(measure, *side) for side in [ours, peer][::order]]
        return [side.result() for side in sides[::order]]


def race(name: str, rounds: int) -> str:
    with tempfile.TemporaryDirectory() as folder:
        work = RACES[name](Path(folder))
        # The first round warms every cache, and is not counted.
        pairs = [one_round(work, turn) for turn in range(rounds + 1)]
    wall, cpu = (
        [ours[part] / theirs[part] for ours, theirs in pairs[1:]] for part in (0, 1)
    )
    seconds = [f"{median(pair[side][0] for pair in pairs[1:]):.2f}s" for side in (0, 1)]
    spread = f"{min(wall):.2f} to {max(wall):.2f}"
    ratios = f"wall {median(wall):.2f} ({spread})  CPU {median(cpu):.2f}"
    return f"{name:15} {ratios}  {' against '.join(seconds)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names", nargs="*", help=f"of {', '.join(RACES)}; all by default"
    )
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    subprocess.run(
        ["cargo", "build", "--quiet", "--release"], cwd=REPOSITORY, check=True
    )
    for name in arguments.names or RACES:
        print(race(name, arguments.rounds), flush=True)


if __name__ == "__main__":
    main()
