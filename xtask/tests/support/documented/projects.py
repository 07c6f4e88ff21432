"""A small project for each lane in the manual."""

from dataclasses import dataclass
from pathlib import Path

HARNESSES = Path(__file__).parent.with_name("harnesses")


@dataclass
class Project:
    files: dict
    outcomes: dict
    # Shell commands that come before the lane.
    build: str = ""
    # For `shardwatch ci`.
    arguments: tuple = ()


def stand_in(name):
    return (HARNESSES / name).read_text()


def crate(name, feature, files):
    manifest = (
        f'[package]\nname = "{name}"\nedition = "2021"\n[features]\n{feature} = []'
    )
    return {
        "Cargo.toml": '[workspace]\nmembers = ["crates/*"]\nresolver = "2"',
        f"crates/{name}/Cargo.toml": manifest,
        f"crates/{name}/src/lib.rs": "",
        **{f"crates/{name}/{path}": text for path, text in files.items()},
    }


def one_test(body, outcome, file="tests/test_a.py", name="test_a"):
    text = f"import os, pathlib, pytest\ndef {name}():\n    {body}"
    return Project({file: text}, {outcome: 1})


TORCH_TESTS = """import os
def test_one_device(): assert os.environ["CUDA_VISIBLE_DEVICES"] in ("0", "1")
def test_fault(): raise RuntimeError("CUDA error: device-side assert triggered")
"""
DISTRIBUTED_TEST = """import os
def test_all(): assert "," in os.environ["CUDA_VISIBLE_DEVICES"]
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
MULTI_GPU_TEST = """import os, pytest
@pytest.mark.multi_gpu
def test_two(): assert os.environ["CUDA_VISIBLE_DEVICES"] == "0,1"
"""
# As in cubek-test-utils 0.3.0, the nearest `cubek.toml` says whether a refusal passes.
CUBECL_TESTS = """fn refuse(reason: &str) {
    let here = std::env::current_dir().unwrap();
    let mut files = here.ancestors().map(|folder| folder.join("cubek.toml"));
    let nearest = files.find(|file| file.is_file()).unwrap();
    if std::fs::read_to_string(nearest).unwrap().contains("strict") {
        panic!("Test failed: {reason}");
    }
}
#[cfg(feature = "wgpu")] #[test] fn runs() {}
#[test] fn refused() { refuse("Too many resources were requested during launch") }
#[test] fn skipped() { refuse("needs a plane of at least 32") }
#[test] fn wrong() { assert_eq!(1, 2) }
"""
# The lines and the exit status of cuda-oxide's `run_seed.py` at a105afd5.
FUZZER = """import sys
seed = int(sys.argv[2])
line = {
    3: "UNSUPPORTED [adapter] no such type (3.log)",
    7: "MISMATCH [run] CPU/GPU traces differed (7.log)",
    9: "COMPILE_FAIL [backend] error: UNSUPPORTED operand (9.log)",
}.get(seed, "PASS")
print(f"seed {seed}: {line}\\n\\nresults:\\n  seed {seed}: {line}")
print(f"summary: {line.split()[0]}=1")
sys.exit(line != "PASS")
"""
OWN_HARNESS = """#!/bin/sh
[ "$1" = --list ] && exec printf '%s\\n' add mul half
for test; do
  case $test in
    add) echo "ok $test" ;;
    mul) echo "FAILED $test" ;;
    *) echo "skipped $test" ;;
  esac
done
"""
DEQP_CASES = "dEQP-VK.api.a Pass\ndEQP-VK.api.b Fail\ndEQP-VK.draw.a Fail"
GTEST = """#include <gtest/gtest.h>
TEST(Add, Passes) {}
TEST(Add, Fails) { FAIL(); }
"""
CATCH2 = """#define CATCH_CONFIG_MAIN
#include <catch2/catch.hpp>
TEST_CASE("passes") {}
TEST_CASE("fails") { FAIL(); }
"""
CMAKE_LISTS = """cmake_minimum_required(VERSION 3.25)
project(kernels NONE)
enable_testing()
add_test(NAME passes COMMAND true)
add_test(NAME fails COMMAND false)
"""
CMAKE_PRESETS = """{"version": 3,
"configurePresets": [{"name": "gpu", "binaryDir": "build"}],
"testPresets": [{"name": "gpu", "configurePreset": "gpu"}]}
"""
OVERRIDDEN_TESTS = """import os, pytest
@pytest.mark.validated
def test_layers(): assert "validation" in os.environ["VK_INSTANCE_LAYERS"]
"""
GRADIENT_TEST = """import os
def test_backward_loop():
    print("BEGIN", flush=True)
    os.kill(os.getpid(), 11)
"""
CLASSIFIED_TESTS = """import backend
def test_unsupported(): raise backend.Unsupported
def test_idle(): print("no tests run")
"""
PASSES = "def test_passes(): pass"
ONE_OF_EACH = {"pass": 1, "fail": 1}

# By page and lane, in the order of the page.
PROJECTS = {
    "configuration.md gpu": [
        one_test("pass", "pass"),
        Project(
            {
                "tests/test_big.py": OVERRIDDEN_TESTS,
                "tests/test_grad.py": GRADIENT_TEST,
            },
            {"pass": 1, "xfail": 1},
        ),
    ],
    "classification.md gpu": [
        Project(
            {
                "backend.py": "class Unsupported(Exception): pass",
                "test_a.py": CLASSIFIED_TESTS,
            },
            {"refused": 1, "fail": 1},
        )
    ],
    "command.md shaders": [
        Project(
            {"check.sh": "grep fn $1", "shaders/a.wgsl": "fn", "shaders/b.wgsl": ""},
            ONE_OF_EACH,
        )
    ],
    "command.md fuzz": [
        Project({"fuzz": "#!/bin/sh\ntest $2 != 7"}, {"pass": 199, "fail": 1})
    ],
    "cargo.md gpu": [
        Project(
            crate(
                "kernels",
                "cuda",
                {"tests/a.rs": '#[cfg(feature = "cuda")] #[ignore] #[test] fn a() {}'},
            ),
            {"pass": 1},
        )
    ],
    "cpp.md gpu": [
        Project(
            {"a.cc": GTEST},
            ONE_OF_EACH,
            "mkdir build; g++ a.cc -lgtest -lgtest_main -o build/a_test",
        ),
        Project({"a.cc": CATCH2}, ONE_OF_EACH, "mkdir build; g++ a.cc -o build/a_test"),
    ],
    "ctest.md gpu": [
        Project(
            {"CMakeLists.txt": CMAKE_LISTS, "CMakePresets.json": CMAKE_PRESETS},
            ONE_OF_EACH,
            "cmake --preset gpu",
        )
    ],
    "custom.md gpu": [Project({"harness": OWN_HARNESS}, {**ONE_OF_EACH, "skip": 1})],
    "custom.md vulkan": [
        Project(
            {"deqp-vk": stand_in("deqp-vk"), "cases.txt": DEQP_CASES},
            ONE_OF_EACH,
        )
    ],
    "known-failures.md gpu": [
        Project(
            {
                "tests/test_grad.py": GRADIENT_TEST,
                "quarantine.txt": "tests/test_grad.py  # see the tracker",
            },
            {"xfail": 1},
        ),
        Project({"tests/test_grad.py": GRADIENT_TEST}, {"xfail": 1}),
        Project(
            {"tests/test_reset.py": f"def test_endless_kernel(): 1 / 0\n{PASSES}"},
            {"skip": 1, "pass": 1},
        ),
        one_test("pass", "pass", "tests/test_graphs.py"),
        one_test(
            "assert os.path.exists('tried') or os.mkdir('tried')",
            "flaky",
            "tests/test_atomics.py",
            "test_order",
        ),
    ],
    "use-gpus.md gpu": [Project({"test_a.py": MULTI_GPU_TEST}, {"pass": 1})],
    "mask-secrets.md gpu": [one_test("pass", "pass")],
    "recipes.md slangpy": [
        Project({"tests/test_a.py": f"def test_cuda(): 1 / 0\n{PASSES}"}, {"pass": 1})
    ],
    "recipes.md pytorch": [
        Project(
            {
                "test/test_ops.py": TORCH_TESTS,
                "test/distributed/test_nccl.py": DISTRIBUTED_TEST,
            },
            {"pass": 2, "device-fault": 1},
        )
    ],
    "recipes.md distributed": [
        Project(
            {"bin/torchrun": TORCHRUN, "test/test_nccl.py": DISTRIBUTED_TEST},
            {"pass": 1},
        )
    ],
    "recipes.md jax": [Project({"tests/lax_test.py": JAX_TESTS}, {"pass": 2})],
    "recipes.md cubecl": [
        Project(
            {
                **crate("matmul", "wgpu", {"tests/launch.rs": CUBECL_TESTS}),
                "cubek.toml": '[test]\npolicy = "correct"',
            },
            {**ONE_OF_EACH, "refused": 2},
        )
    ],
    "recipes.md slang": [
        Project(
            {
                "build/bin/slang-test": stand_in("slang-test"),
                "tests/a.slang": "vk passes\nvk fails\nvk fails\ncuda passes",
                "tests/expected-failure-github.txt": "tests/a.slang.2 (vk)",
            },
            {**ONE_OF_EACH, "xfail": 1, "skip": 1},
        )
    ],
    "recipes.md fuzz": [
        Project(
            {"crates/fuzzer/tools/run_seed.py": FUZZER},
            {"pass": 7, "refused": 1, "fail": 2},
            arguments=tuple(f"seed={seed}" for seed in range(10)),
        )
    ],
}
