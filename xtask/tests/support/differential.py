"""Runs seeded random suites plainly and under `shardwatch run`, and compares the two.

python3 -m differential FIRST_SEED COUNT
"""

import json
import random
import subprocess
import sys
import xml.etree.ElementTree as ElementTree
from pathlib import Path

LOGGING_HOOKS = """
import os, pytest
def log(*words):
    if "PYTEST_XDIST_WORKER" not in os.environ or "{workers}" == "-n1":
        worker = os.environ.get("PYTEST_XDIST_WORKER", "main")
        with open("calls-" + worker, "a") as file:
            print(*words, file=file)
def pytest_sessionstart(): log("sessionstart")
def pytest_collection_finish(session): log("collected", len(session.items))
def pytest_deselected(items): log("deselected", len(items))
def pytest_runtest_setup(item): log("setup", item.nodeid)
def pytest_runtest_teardown(item, nextitem):
    log("teardown", nextitem and nextitem.nodeid)
def pytest_runtest_logreport(report):
    if "{workers}" != "-n2":
        log(report.when, report.nodeid, report.outcome, report.capstdout)
def pytest_unconfigure(): log("unconfigure")
@pytest.fixture(scope="session", params=["fp16", "int8"])
def server(request):
    log("server", request.param)
    yield
    log("server down")
@pytest.fixture
def broken(): raise OSError("no device")
@pytest.fixture
def leaky():
    yield
    raise OSError("a leak")
"""
ORDERS = [
    "",
    "def pytest_collection_modifyitems(items): items.reverse()",
    "def pytest_collection_modifyitems(items): items.sort(key=lambda item: item.name)",
    "def pytest_collection_modifyitems(items): del items[1::3]",
]
GATES = [
    "",
    "",
    "def pytest_sessionfinish(session): session.exitstatus = session.exitstatus or 1",
    "def pytest_terminal_summary(terminalreporter):\n"
    "    log(sorted(terminalreporter.stats))",
]
OPTIONS = [[], [], ["-x"], ["-s"], ["-k", "not 1"], ["--reruns=1"], ["--timeout=60"]]
# Each test's decorator, its fixtures and its body. Passing ones come first.
TESTS = [
    ("", "", "pass"),
    ("", "", "print('said')"),
    ("", "server", "pass"),
    ("@pytest.mark.parametrize('n', [1, 2])", "n", "pass"),
    ("@pytest.mark.skip(reason='later')", "", "pass"),
    ("@pytest.mark.xfail", "", "assert False"),
    ("", "capfd", "print('own'); assert capfd.readouterr().out == 'own\\n'"),
    ("", "", "assert False"),
    ("@pytest.mark.xfail(strict=True)", "", "pass"),
    ("", "broken", "pass"),
    ("", "leaky", "pass"),
]
PASSING = 7
# By the element in pytest's JUnit: the outcomes that shardwatch may give such a test.
OUTCOMES = {
    "passed": {"pass"},
    "skipped": {"skip", "xfail"},
    "failure": {"fail", "strict-xpass"},
    "error": {"error"},
}


def write_suite(folder, chance):
    """Returns pytest's options."""
    workers = chance.choice(["", "", "-n1", "-n2"])
    hooks = [
        LOGGING_HOOKS.format(workers=workers),
        chance.choice(ORDERS),
        chance.choice(GATES),
    ]
    (folder / "conftest.py").write_text("\n".join(hooks))
    kinds = chance.choice([TESTS, TESTS[:PASSING]])
    for name in "abc":
        lines = ["import pytest", "def test_0(): pass"]
        for number in range(1, chance.randint(2, 5)):
            decorator, fixtures, body = chance.choice(kinds)
            lines += [decorator, f"def test_{number}({fixtures}): {body}"]
        (folder / f"test_{name}.py").write_text("\n".join(lines))
    options = chance.choice(OPTIONS)
    # How far workers get after a first failure is chance.
    return (
        options if not workers else [workers, *(set(options) & {"-s", "--timeout=60"})]
    )


def observe(folder, command):
    """The exit status, each process's calls, and by test its kind in pytest's JUnit."""
    status = subprocess.run(command, cwd=folder, capture_output=True).returncode
    calls = {}
    for path in folder.glob("calls-*"):
        calls[path.name] = path.read_text()
        path.unlink()
    kinds = {}
    for case in ElementTree.parse(folder / "own.xml").iter("testcase"):
        tags = [child.tag for child in case if child.tag in OUTCOMES]
        kinds[f"{case.get('classname')}.py::{case.get('name')}"] = [*tags, "passed"][0]
    return status, calls, kinds


def compare(seed):
    folder = Path(f"suite-{seed}")
    folder.mkdir()
    line = ["pytest", "--junitxml=own.xml", *write_suite(folder, random.Random(seed))]
    plain = observe(folder, line)
    followed = observe(folder, ["shardwatch", "run", "--", *line])
    assert followed == plain, f"seed {seed}, {line}:\n{plain}\n{followed}"
    results = json.loads((folder / "ci-reports/gpu/results.json").read_text())
    outcomes = {test["id"]: test["outcome"] for test in results["tests"]}
    for test, kind in plain[2].items():
        assert outcomes.pop(test) in OUTCOMES[kind], f"seed {seed}, {line}: {test}"
    outcomes.pop("(session)", None)
    assert set(outcomes.values()) <= {"not-run"}, f"seed {seed}, {line}: {outcomes}"


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    for each in range(first, first + count):
        compare(each)
    print(f"{count} suites agree")
