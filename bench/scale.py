"""Measures time and the runner's memory with a million tests, thousands of shards
and many repeats, how evenly a heavy file is divided, and what it costs to watch idle
workers.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from races import REPOSITORY, SHARDWATCH, write
from workloads import lane

MILLION = 1_000_000
IDLE_WORKERS = 64
IDLE_SECONDS = 20
#: How long a run goes on before it is cancelled.
SECONDS_BEFORE_CANCELLING = 10
THOUSAND_TESTS = """
#include <gtest/gtest.h>
class Kernel : public testing::TestWithParam<int> {};
TEST_P(Kernel, GivesTheExpectedSum) {}
INSTANTIATE_TEST_SUITE_P(AllSizes, Kernel, testing::Range(0, 1000));
"""
WAITING_TESTS = """
import time, pytest
@pytest.mark.parametrize("n", range({count}))
def test_waits(n):
    time.sleep([0.05, 0.1, 0.15, 0.3, 1.4][n % 5])
"""


class Watched:
    """A running shardwatch. Its memory is its own peak, without its workers."""

    def __init__(self, command: list[str], folder: Path) -> None:
        self.began = time.perf_counter()
        self.kilobytes = 0
        self.process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)

    def seconds(self) -> float:
        return time.perf_counter() - self.began

    def wait_until(self, condition: Callable[[], bool]) -> None:
        while self.process.poll() is None and not condition():
            status = Path(f"/proc/{self.process.pid}/status").read_text()
            for line in status.splitlines():
                if line.startswith("VmHWM"):
                    self.kilobytes = int(line.split()[1])
            time.sleep(0.005)

    def finish(self, title: str, status: int = 0) -> float:
        self.wait_until(lambda: False)
        seconds = self.seconds()
        if self.process.returncode != status:
            sys.exit(f"{title} exited with {self.process.returncode}")
        memory = self.kilobytes / 1024
        print(f"{title:52} {seconds:7.2f}s  {memory:4.0f} MiB", flush=True)
        return seconds


def run_shards(command: list[str], folder: Path, count: int) -> None:
    for shard in range(1, count + 1):
        subprocess.run(
            [*command, f"--shard={shard}/{count}", f"--out=shards/{shard}"],
            cwd=folder,
            check=True,
            stdout=subprocess.DEVNULL,
        )


def merge(title: str, folder: Path) -> float:
    command = [SHARDWATCH, "merge", "shards", "--out=merged"]
    return Watched(command, folder).finish(title)


def report(title: str, folder: Path, status: int = 0) -> None:
    Watched([SHARDWATCH, "report", "ci-reports/gpu"], folder).finish(title, status)


def listed_tests(folder: Path) -> None:
    """A harness with a million names of 72 bytes, as long as dEQP's."""
    name = "dEQP-VK.pipeline.monolithic.image.suballocation.sampling_type.case_"
    write(folder / "list", "".join(f"{name}{test:07}\n" for test in range(MILLION)))
    write(folder / "harness", ": > started; sed 's/^/ok /' \"$1\"")
    ci = lane(
        folder,
        'runner = "custom"\ncommand = ["sh", "harness", "{tests-file}"]\njobs = 2\n'
        '[lanes.gpu.custom]\nlist = ["cat", "list"]\n'
        "end = '^(?<result>ok) (?<name>.+)'\nresults = { ok = 'pass' }",
    )
    run = Watched(ci, folder)
    run.wait_until((folder / "started").exists)
    print(f"{'a million listed tests, to the first':52} {run.seconds():7.2f}s")
    run.finish("a million listed tests")


def history(folder: Path) -> None:
    """A real run of 10,000 tests, and copies of its journal with a few failures."""
    name = "tests/test_kernels.py::TestAttention::test_causal_mask[float16-"
    write(folder / "list", "".join(f"{name}{test}]\n" for test in range(10_000)))
    ci = lane(
        folder,
        'runner = "custom"\ncommand = ["sed", "s/^/ok /", "{tests-file}"]\n'
        '[lanes.gpu.custom]\nlist = ["cat", "list"]\n'
        "end = '^(?<result>ok) (?<name>.+)'\nresults = { ok = 'pass' }",
    )
    subprocess.run(ci, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    first, rest = (folder / "ci-reports/gpu/journal.jsonl").read_text().split("\n", 1)
    start = json.loads(first)
    for run in range(1000):
        start["time"] += 3600
        start["identity"].update(id=str(run), checkout=str(run), machine=str(run % 8))
        # A hundredth of the tests fail in each run, so that nearly all are flaky.
        passed = f'{run % 100:02}]","outcome":"pass"'
        records = rest.replace(passed, passed.replace("pass", "fail"))
        write(folder / f"runs/{run}/journal.jsonl", f"{json.dumps(start)}\n{records}")
    command = [SHARDWATCH, "history", "runs"]
    Watched(command, folder).finish("history of 1,000 runs of 10,000 tests")


def seed_lane(folder: Path, seeds: int) -> list[str]:
    command = 'command = ["/bin/true", "{seed}"]'
    return lane(folder, f'runner = "command"\n{command}\nseeds = "0..{seeds}"')


def marking_lane(folder: Path) -> list[str]:
    """A million seeds, each of which leaves the file `started`."""
    command = 'command = ["sh", "-c", ": > started", "{seed}"]'
    return lane(folder, f'runner = "command"\n{command}\nseeds = "0..{MILLION}"')


def cancelled_seeds(folder: Path) -> None:
    """The second run has the first one's reports to move aside."""
    ci = marking_lane(folder)
    for title in ("first run", "second run"):
        cancel(f"a million seeds, {title}", ci, folder)
    report("a million seeds, report", folder, status=3)


def cancel(title: str, ci: list[str], folder: Path) -> None:
    mark = folder / "started"
    mark.unlink(missing_ok=True)
    run = Watched(ci, folder)
    run.wait_until(mark.exists)
    print(f"{title + ', to the first test':52} {run.seconds():7.2f}s")
    run.wait_until(lambda: run.seconds() > SECONDS_BEFORE_CANCELLING)
    run.process.terminate()
    run.began = time.perf_counter()
    run.finish(f"{title}, from TERM to the end", status=143)


def all_seeds(folder: Path) -> None:
    Watched(seed_lane(folder, MILLION), folder).finish("a million seeds, ci")
    report("a million seeds, report", folder)
    ci = marking_lane(folder)
    cancel("a million timed seeds", ci, folder)


def tests(folder: Path) -> None:
    """A thousand GoogleTest executables with a thousand tests each."""
    write(folder / "kernels.cc", THOUSAND_TESTS)
    libraries = ["-lgtest", "-lgtest_main", "-pthread"]
    subprocess.run(["g++", "-O1", "kernels.cc", *libraries], cwd=folder, check=True)
    for number in range(1000):
        os.link(folder / "a.out", folder / f"kernels_{number}_test")
    ci = lane(folder, 'runner = "gtest"\ninclude = ["*_test"]')
    Watched(ci, folder).finish("a million tests, ci")
    Watched(ci, folder).finish("a million tests, ci with their timings")
    report("a million tests, report", folder)
    run_shards([*ci, "--timings=ci-reports/gpu"], folder, 4)
    merge("a million tests, merge of 4 shards", folder)


def shards(folder: Path) -> None:
    """Each shard has four seeds."""
    seconds = []
    for count in (410, 4096):
        lane_folder = folder / str(count)
        run_shards(seed_lane(lane_folder, 4 * count), lane_folder, count)
        title = f"merge of {count} shards"
        seconds.append(min(merge(title, lane_folder) for _ in range(3)))
    print(f"ten times the shards take {seconds[1] / seconds[0]:.1f} times as long")


def heavy_file(folder: Path) -> None:
    """Tests of unequal lengths, 80% of whose time is in one file. Each shard has one
    job, and a perfect split is a quarter of the time that the whole lane takes.
    """
    for name, count in [("heavy", 160), *((f"light_{n}", 5) for n in range(8))]:
        write(folder / f"tests/test_{name}.py", WAITING_TESTS.format(count=count))
    ci = lane(folder, 'include = ["tests/test_*.py"]\njobs = 1\nsplit-shards = true')
    whole = Watched([*ci, "--out=whole"], folder).finish("a heavy file, whole lane")
    seconds = []
    for shard in range(1, 5):
        options = ["--timings=whole", f"--shard={shard}/4", f"--out=shards/{shard}"]
        run = Watched([*ci, *options], folder)
        seconds.append(run.finish(f"a heavy file, shard {shard} of 4"))
    merge("a heavy file, merge", folder)
    print(f"the longest shard takes {max(seconds) / (whole / 4):.2f} of a perfect one")


def repeats(folder: Path) -> None:
    for count in (5000, 50_000):
        ci = [*seed_lane(folder, 1), f"--repeat={count}"]
        Watched(ci, folder).finish(f"one seed {count} times, ci")
        report(f"one seed {count} times, report", folder)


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


MEASUREMENTS = {
    measurement.__name__: measurement
    for measurement in (
        idle,
        heavy_file,
        cancelled_seeds,
        tests,
        shards,
        repeats,
        all_seeds,
        listed_tests,
        history,
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names", nargs="*", help=f"of {', '.join(MEASUREMENTS)}; all by default"
    )
    arguments = parser.parse_args()
    subprocess.run(
        ["cargo", "build", "--quiet", "--release"], cwd=REPOSITORY, check=True
    )
    for name in arguments.names or MEASUREMENTS:
        with tempfile.TemporaryDirectory() as folder:
            MEASUREMENTS[name](Path(folder))


if __name__ == "__main__":
    main()
