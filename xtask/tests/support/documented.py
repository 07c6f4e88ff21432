"""Loads each configuration in the manual, and runs the recipes on imitations."""

import json
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

REPOSITORY = Path(sys.argv[1])

TORCH_TESTS = """import os
def test_one_device(): assert os.environ["CUDA_VISIBLE_DEVICES"] in ("0", "1")
def test_fault(): raise RuntimeError("CUDA error: device-side assert triggered")
"""
DISTRIBUTED_TEST = (
    'import os\ndef test_all(): assert "," in os.environ["CUDA_VISIBLE_DEVICES"]'
)
CUBECL_TESTS = """#[cfg(feature = "wgpu")] #[test] fn runs() {}
#[test] fn refused() { panic!("Too many resources were requested during launch") }
#[test] fn wrong() { assert_eq!(1, 2) }
"""
FUZZER = """import sys
words = {3: "UNSUPPORTED", 7: "MISMATCH", 9: "COMPILE_FAIL"}
word = words.get(int(sys.argv[2]), "PASS")
print(word)
sys.exit(word != "PASS")
"""
TORCHRUN = """#!/bin/sh
shift 3
export WORLD_SIZE=2
RANK=1 python3 "$@" & RANK=0 python3 "$@" && wait $!
"""
JAX_TESTS = """import os, pytest
def test_small(): assert os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"
@pytest.mark.multiaccelerator
def test_pmap(): assert os.environ["CUDA_VISIBLE_DEVICES"] == "0,1"
"""
# By lane: the files, arguments for `ci`, and the outcomes.
IMITATIONS = {
    "pytorch": (
        {
            "test/test_ops.py": TORCH_TESTS,
            "test/distributed/test_nccl.py": DISTRIBUTED_TEST,
        },
        [],
        {"pass": 2, "device-fault": 1},
    ),
    "distributed": (
        {"bin/torchrun": TORCHRUN, "test/test_nccl.py": DISTRIBUTED_TEST},
        [],
        {"pass": 1},
    ),
    "jax": ({"tests/lax_test.py": JAX_TESTS}, [], {"pass": 2}),
    "cubecl": (
        {
            "Cargo.toml": '[workspace]\nmembers = ["crates/*"]\nresolver = "2"',
            "crates/matmul/Cargo.toml": '[package]\nname = "matmul"\n'
            'edition = "2021"\n[features]\nwgpu = []',
            "crates/matmul/src/lib.rs": "",
            "crates/matmul/tests/launch.rs": CUBECL_TESTS,
        },
        [],
        {"pass": 1, "refused": 1, "fail": 1},
    ),
    "slang": (
        {
            "build/bin/slang-test": '#!/bin/sh\ntest -n "$(cat $2)" || '
            "echo no tests run\n! grep -q wrong $2",
            "tests/good.slang": "//TEST",
            "tests/bad.slang": "//TEST wrong",
            "tests/module.slang": "",
        },
        [],
        {"pass": 1, "fail": 1, "skip": 1},
    ),
    "fuzz": (
        {"run_seed.py": FUZZER},
        [f"seed={seed}" for seed in range(10)],
        {"pass": 7, "refused": 1, "fail": 2},
    ),
}


def shardwatch(folder, *words):
    path = f"{folder.resolve()}/bin:{os.environ['PATH']}"
    env = {**os.environ, "LD_LIBRARY_PATH": os.getcwd(), "PATH": path}
    return subprocess.run(
        ["shardwatch", *words], cwd=folder, env=env, capture_output=True, text=True
    )


def imitate(folder, files, arguments, wanted):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text + "\n")
        (folder / name).chmod(0o755)
    ran = shardwatch(folder, "ci", "--out", "out", *arguments)
    tests = json.loads((folder / "out/results.json").read_text())["tests"]
    assert Counter(test["outcome"] for test in tests) == wanted, ran.stdout + ran.stderr


stand_in = Path(__file__).with_name("libcuda.rs")
subprocess.run(
    [
        "rustc",
        "--edition",
        "2024",
        "--crate-type",
        "cdylib",
        stand_in,
        "-o",
        "libcuda.so",
    ],
    check=True,
)
loaded = 0
for page in [REPOSITORY / "README.md", *REPOSITORY.glob("docs/**/*.md")]:
    for block in re.findall(
        r"^```toml\n(.*?)^```", page.read_text(), flags=re.S | re.M
    ):
        folder = Path(tempfile.mkdtemp(dir="."))
        # A block without a lane is one to add to what `init` has written.
        lane_table = "" if re.match(r"\[lanes\.\w+\]", block) else "[lanes.gpu]\n"
        (folder / "ci-config.toml").write_text(lane_table + block)
        # The lane is looked for only once the whole file has been accepted.
        refusal = shardwatch(folder, "list", "--lane", "?").stderr
        assert refusal.startswith("error: no lane `?`"), f"{page.name}: {refusal}"
        loaded += 1
        lane = re.match(r"\[lanes\.(\w+)", lane_table + block)[1]
        if page.name == "recipes.md" and lane in IMITATIONS:
            imitate(folder, *IMITATIONS.pop(lane))
assert loaded >= 10 and not IMITATIONS, (loaded, list(IMITATIONS))
