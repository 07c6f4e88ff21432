"""Plants random faults in a suite, runs it, and checks outcomes and descriptors."""

import argparse
import json
import os
import random
import subprocess
from collections import Counter
from pathlib import Path

# Weight, outcome, and the test's body.
# A name that starts with `hang` gets a short time limit.
FAULTS = {
    "fine": (60, "pass", "assert 1 + 1 == 2"),
    "wrong": (6, "fail", "assert 1 + 1 == 3"),
    "absent": (4, "skip", "pytest.skip('no device')"),
    "known": (3, "xfail", "pytest.xfail('known')"),
    "loud": (2, "pass", "os.write(1, os.urandom(300_000))"),
    "leaks": (2, "pass", "os.system('setsid env -i /bin/sleep 120 &')"),
    "segv": (2, "crash", "ctypes.string_at(0)"),
    "exits": (1, "crash", "os._exit(0)"),
    "kills_group": (1, "crash", "os.killpg(0, signal.SIGKILL)"),
    "kills_keeper": (
        1,
        "crash",
        "os.kill(os.getppid(), signal.SIGKILL); time.sleep(120)",
    ),
    "faults": (
        1,
        "device-fault",
        "raise RuntimeError('CUDA error: misaligned address')",
    ),
    "hangs": (1, "hang", "ctypes.PyDLL(None).sleep(120)"),
    "hangs_stopped": (
        1,
        "hang",
        "signal.pthread_sigmask(0, signal.valid_signals()); os.kill(os.getpid(), 19)",
    ),
}
AT_IMPORT = {
    "crash": "os.abort()",
    "error": "import no_such_module",
    "skip": "pytest.importorskip('no_such_module')",
}
JOBS = 4
CONFIG = f"""[lanes.gpu]
include = ["tests/**/test_*.py"]
jobs = {JOBS}
kill-grace = 0
evidence-timeout = 0
[[lanes.gpu.override]]
test = "*::test_hangs*"
test-timeout = "2s"
"""


def plant(seed, units):
    chance, planted = random.Random(seed), {}
    for number in range(units):
        unit = Path(f"tests/d{number % 20}/test_{number}.py")
        lines = [
            "import ctypes, os, signal, time, pytest",
            "from conditions import mark",
        ]
        if chance.random() < 0.03:
            planted[str(unit)] = chance.choice(sorted(AT_IMPORT))
            lines.append(AT_IMPORT[planted[str(unit)]])
        else:
            kinds = chance.choices(
                list(FAULTS),
                [weight for weight, _, _ in FAULTS.values()],
                k=chance.randint(1, 5),
            )
            for index, kind in enumerate(kinds):
                # A fault beside neighbours runs again alone.
                mark = "" if kind == "faults" else "mark('ran'); "
                lines.append(f"def test_{kind}_{index}(): {mark}{FAULTS[kind][2]}")
                planted[f"{unit}::test_{kind}_{index}"] = FAULTS[kind][1]
        unit.parent.mkdir(parents=True, exist_ok=True)
        unit.write_text("\n".join(lines) + "\n")
    return planted


def run():
    """Returns the exit status, and the most descriptors that the runner held."""
    most = 0
    with subprocess.Popen(["shardwatch", "ci"], stdout=subprocess.DEVNULL) as runner:
        while True:
            most = max(most, len(os.listdir(f"/proc/{runner.pid}/fd")))
            try:
                return runner.wait(0.05), most
            except subprocess.TimeoutExpired:
                pass


parser = argparse.ArgumentParser()
parser.add_argument("--seed", type=int)
parser.add_argument("--units", type=int)
arguments = parser.parse_args()
Path("ci-config.toml").write_text(CONFIG)
wanted = plant(arguments.seed, arguments.units)
status, descriptors = run()
found = {
    test["id"]: test["outcome"]
    for test in json.loads(Path("ci-reports/gpu/results.json").read_text())["tests"]
}
assert found == wanted, sorted(set(found.items()) ^ set(wanted.items()))
marking = [name for name in wanted if "::" in name and "::test_faults" not in name]
assert os.path.getsize("ran") == len(marking), "a test ran twice"
assert status == 1 and descriptors <= 30 + 6 * JOBS, (status, descriptors)
print(f"{dict(Counter(found.values()))}, at most {descriptors} descriptors")
