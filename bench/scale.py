"""Measures how time and the runner's memory grow with a suite, and what it costs to
watch idle workers.
"""

from __future__ import annotations

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from workloads import REPOSITORY, SHARDWATCH, lane, trivial_files

IDLE_WORKERS = 64
IDLE_SECONDS = 20


def measure(title: str, command: list[str], folder: Path) -> None:
    """The memory is the runner's own high-water mark, without its workers."""
    began, kilobytes = time.perf_counter(), 0
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as runner:
        while runner.poll() is None:
            status = Path(f"/proc/{runner.pid}/status").read_text().splitlines()
            kilobytes = max(
                [kilobytes]
                + [int(line.split()[1]) for line in status if line.startswith("VmHWM")]
            )
            time.sleep(0.01)
    if runner.returncode:
        sys.exit(f"{title} exited with {runner.returncode}")
    print(
        f"{title:44} {time.perf_counter() - began:6.2f}s  {kilobytes / 1024:4.0f} MiB",
        flush=True,
    )


def grow(files: int, folder: Path) -> None:
    ci, size = trivial_files(folder, files, 10), f"{files * 10:,} tests"
    for shard in range(1, 65):
        subprocess.run(
            [*ci, f"--shard={shard}/64", f"--out=shards/{shard}"],
            cwd=folder,
            check=True,
            stdout=subprocess.DEVNULL,
        )
    measure(f"ci, {size} in {files:,} files", ci, folder)
    measure(f"report, {size}", [SHARDWATCH, "report", "ci-reports/gpu"], folder)
    measure(
        f"merge, {size} in 64 shards",
        [SHARDWATCH, "merge", "shards", "--out=merged"],
        folder,
    )


def family(pid: int) -> list[int]:
    """A process and its children, which for the runner are its keepers."""
    return [pid] + [
        int(child)
        for path in Path(f"/proc/{pid}/task").glob("*/children")
        for child in path.read_text().split()
    ]


def cpu_seconds(pids: list[int]) -> float:
    paths = [
        path for pid in pids for path in Path(f"/proc/{pid}/task").glob("*/schedstat")
    ]
    return sum(int(path.read_text().split()[0]) for path in paths) / 1e9


def idle(folder: Path) -> None:
    seeds = f'seeds = "0..{IDLE_WORKERS}"\njobs = {IDLE_WORKERS}\nmax-memory = "1GiB"'
    ci = lane(
        folder,
        'runner = "command"\n'
        f'command = ["sh", "-c", "sleep {IDLE_SECONDS + 5}; : {{seed}}"]\n{seeds}',
    )
    with subprocess.Popen(ci, cwd=folder, stdout=subprocess.DEVNULL) as runner:
        time.sleep(3)
        before = cpu_seconds(family(runner.pid))
        time.sleep(IDLE_SECONDS)
        share = (cpu_seconds(family(runner.pid)) - before) / IDLE_SECONDS
    print(
        f"watching {IDLE_WORKERS} sleeping workers, both limits on: "
        f"{share:.2%} of a core",
        flush=True,
    )


def main() -> None:
    subprocess.run(
        ["cargo", "build", "--quiet", "--release"], cwd=REPOSITORY, check=True
    )
    with tempfile.TemporaryDirectory() as top:
        idle(Path(top, "idle"))
        for files in (1000, 10_000):
            grow(files, Path(top, str(files)))


if __name__ == "__main__":
    main()
