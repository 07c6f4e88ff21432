"""The suites that the benchmarks run, each with our command and its peer's."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import card
from races import REPOSITORY, SHARDWATCH, Race, write

SLANGPY = REPOSITORY / "examples/slangpy"
PYTEST = ["python3", "-m", "pytest"]


def lane(folder: Path, settings: str) -> list[str]:
    write(folder / "ci-config.toml", f"[lanes.gpu]\n{settings}\n")
    return [SHARDWATCH, "ci"]


def followed(line: list[str], folder: Path) -> Race:
    return Race([SHARDWATCH, "run", "--", *line], line, folder)


def trivial_files(folder: Path, files: int, tests: int) -> list[str]:
    body = "".join(
        f"def test_{test}():\n    assert {test} >= 0\n" for test in range(tests)
    )
    for file in range(files):
        write(folder / f"tests/d{file // 250}/test_{file}.py", body)
    return lane(folder, 'include = ["tests/**/test_*.py"]\njobs = 2')


def slangpy_subset() -> list[str]:
    names = (SLANGPY / "subset.txt").read_text().split()
    return [str(SLANGPY / "work/suite" / name) for name in names]


def slangpy(folder: Path) -> Race:
    files = slangpy_subset()
    ours = [SHARDWATCH, "ci", "--lane", "slangpy", "--out", str(folder), *files]
    return Race(
        ours,
        [str(SLANGPY / "run"), *PYTEST, "-q", "-n", "2", "-k", "not cuda", *files],
        REPOSITORY,
    )


def slangpy_hang(folder: Path) -> Race:
    """The subset with a test that hangs the compiler, against the same without it.

    The timings are those of a real run, to which that test is added as a quick one.
    """
    unit = "examples/slangpy/faults/test_hang_compiler.py"
    ci = [SHARDWATCH, "ci", "--lane", "slangpy-hang", *slangpy_subset()]
    healthy = [*ci, f"{unit}::test_before", f"{unit}::test_after"]
    subprocess.run(
        [*healthy, f"--out={folder}/measured"],
        cwd=REPOSITORY,
        check=True,
        stdout=subprocess.DEVNULL,
    )
    timings = json.loads((folder / "measured/timings.json").read_text())
    timings["tests"][unit]["test_backward_pass_compiles"] = 0.5
    write(folder / "timings.json", json.dumps(timings))
    options = [f"--timings={folder}/timings.json", f"--out={folder}/out"]
    return Race([*ci, unit, *options], [*healthy, *options], REPOSITORY, status=1)


def tinygrad(folder: Path, keys: str = "jobs = 4\nsplit-files = true") -> Race:
    """Files that need no device and no network. Some of them import PyTorch."""
    if "TINYGRAD" not in os.environ:
        sys.exit("set TINYGRAD to a checkout of tinygrad")
    checkout = folder / "tinygrad"
    shutil.copytree(os.environ["TINYGRAD"], checkout)
    files = (REPOSITORY / "bench/tinygrad.txt").read_text().split()
    settings = f"include = {json.dumps(files)}\n{keys}"
    # Without a seed, Hypothesis gives each run other work.
    pytest = [*PYTEST, "-q", "--hypothesis-seed=0"]
    settings += f'\ncommand = {json.dumps(pytest)}\nenv = {{ DEV = "NULL" }}'
    peer = ["env", "DEV=NULL", *pytest, *files, "-n", "4"]
    return Race(lane(checkout, settings), peer, checkout)


def tinygrad_default(folder: Path) -> Race:
    return tinygrad(folder, keys="")


def tinygrad_line(folder: Path) -> Race:
    race = tinygrad(folder)
    return followed(race.peer, race.folder)


def tinygrad_serial_line(folder: Path) -> Race:
    race = tinygrad(folder)
    serial = followed(race.peer[:-2], race.folder)
    serial.peers_folder = shutil.copytree(race.folder, folder / "peer")
    return serial


def pytest_files(folder: Path) -> Race:
    return Race(
        trivial_files(folder, 200, 5), [*PYTEST, "-q", "-n", "2", "tests"], folder
    )


def pytest_floor(folder: Path) -> Race:
    """The same files against the best that two workers could do: a plain pytest on
    each half, with nothing watching.
    """
    halves = [
        f"{' '.join(PYTEST)} -q tests --ignore-glob='*[{digits}].py'"
        for digits in ("02468", "13579")
    ]
    return Race(
        trivial_files(folder, 200, 5),
        ["sh", "-c", f"{halves[0]} & {halves[1]} && wait $!"],
        folder,
    )


def rust_tests(folder: Path) -> Race:
    write(
        folder / "Cargo.toml",
        '[package]\nname = "empty"\nedition = "2021"\n[workspace]\n',
    )
    write(
        folder / "tests/empty.rs",
        "".join(f"#[test]\nfn test_{test}() {{}}\n" for test in range(1000)),
    )
    ours = lane(folder, 'runner = "cargo"\ninclude = ["tests/*.rs"]\njobs = 2')
    return Race(ours, ["cargo", "nextest", "run", "-j", "2"], folder)


def commands(folder: Path) -> Race:
    for file in range(1000):
        write(folder / f"cases/{file}", "")
    tests = "".join(
        f"add_test(NAME t{file} COMMAND /bin/true cases/{file})\n"
        for file in range(1000)
    )
    write(
        folder / "CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.10)\n"
        f"project(t NONE)\nenable_testing()\n{tests}",
    )
    subprocess.run(
        ["cmake", "-B", "build"], cwd=folder, check=True, stdout=subprocess.DEVNULL
    )
    ours = lane(
        folder,
        'runner = "command"\ncommand = ["/bin/true", "{file}"]\n'
        'include = ["cases/*"]\njobs = 2',
    )
    return Race(ours, ["ctest", "-j2", "--test-dir", "build"], folder)


def ctest_line(folder: Path) -> Race:
    return followed(commands(folder).peer, folder)


def nextest_line(folder: Path) -> Race:
    return followed(rust_tests(folder).peer, folder)


def lit_line(folder: Path) -> Race:
    write(
        folder / "suite/lit.cfg.py",
        "import lit.formats\n"
        "config.name = 'trivial'\n"
        "config.suffixes = ['.test']\n"
        "config.test_format = lit.formats.ShTest()\n",
    )
    for file in range(1000):
        write(folder / f"suite/{file}.test", "RUN: /bin/true\n")
    return followed(["lit", "-j", "2", "suite"], folder)


def pytest_line(folder: Path) -> Race:
    return followed(pytest_files(folder).peer, folder)


def serial_line(folder: Path) -> Race:
    trivial_files(folder, 200, 5)
    return followed([*PYTEST, "-q", "tests"], folder)


def slangpy_line(folder: Path) -> Race:
    race = slangpy(folder)
    ours = [SHARDWATCH, "run", "--out", str(folder), "--", *race.peer]
    return Race(ours, race.peer, race.folder)


def slangpy_serial_line(folder: Path) -> Race:
    race = slangpy_line(folder)
    # The last `-n` counts.
    serial = ["-n", "0"]
    ours = race.ours + serial
    return Race(ours, race.peer + serial, race.folder, peers_folder=race.folder)


def long_file(folder: Path) -> Race:
    test = (
        "@pytest.mark.parametrize('n', range(40))\n"
        "def test_waits(n):\n    time.sleep(0.5)\n"
    )
    write(folder / "tests/test_long.py", f"import time, pytest\n{test}")
    ours = lane(folder, 'include = ["tests/test_*.py"]\njobs = 4\nsplit-files = true')
    return Race(ours, [*PYTEST, "-q", "-n", "4", "tests"], folder)


def against_untraced(race: Race) -> Race:
    """A lane against itself with `crash-stacks = false`."""
    config = race.folder / "ci-config.toml"
    traced = config.read_text()
    always = 'crash-stacks = "always"\n'
    untraced = traced.replace("lanes.gpu", "lanes.untraced")
    config.write_text(f"{traced}{always}{untraced}crash-stacks = false\n")
    return Race(
        [*race.ours, "--lane", "gpu"], [*race.ours, "--lane", "untraced"], race.folder
    )


def traced_commands(folder: Path) -> Race:
    return against_untraced(commands(folder))


def traced_rust(folder: Path) -> Race:
    return against_untraced(rust_tests(folder))


def traced_pytest(folder: Path) -> Race:
    return against_untraced(pytest_files(folder))


RACES = {
    race.__name__: race
    for race in (
        slangpy,
        slangpy_line,
        slangpy_serial_line,
        slangpy_hang,
        pytest_files,
        pytest_line,
        serial_line,
        pytest_floor,
        rust_tests,
        commands,
        ctest_line,
        nextest_line,
        lit_line,
        long_file,
        traced_commands,
        traced_rust,
        traced_pytest,
        tinygrad,
        tinygrad_default,
        tinygrad_line,
        tinygrad_serial_line,
        *card.RACES,
    )
}
