"""Runs each lane in the manual on a small project, and checks its outcomes."""

import json
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from .projects import PROJECTS

REPOSITORY = Path(sys.argv[1])
# A configuration, and the commands that the manual has just before it.
BLOCK = re.compile(r"(?:^```sh\n([^`]*)^```\n\n)?^```toml\n(.*?)^```", re.S | re.M)


def run(folder, *words):
    path = f"{folder.resolve()}/bin:{os.environ['PATH']}"
    env = {**os.environ, "LD_LIBRARY_PATH": os.getcwd(), "PATH": path}
    return subprocess.run(words, cwd=folder, env=env, capture_output=True, text=True)


def check(where, configuration, lane, preparation, project):
    folder = Path(tempfile.mkdtemp(dir="."))
    for name, text in {**project.files, "ci-config.toml": configuration}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text + "\n")
        (folder / name).chmod(0o755)
    for commands in [project.build, preparation]:
        ran = run(folder, "sh", "-ec", commands)
        assert ran.returncode == 0, f"{where}: {ran.stderr}"
    words = ["shardwatch", "ci", "--lane", lane, "--out", "out", *project.arguments]
    ran = run(folder, *words)
    assert ran.returncode in (0, 1), f"{where}: {ran.stdout}{ran.stderr}"
    tests = json.loads((folder / "out/results.json").read_text())["tests"]
    found = Counter(test["outcome"] for test in tests)
    assert found == project.outcomes, f"{where}: {found}\n{ran.stdout}{ran.stderr}"


stand_in = Path(__file__).parent.with_name("libcuda.rs")
rustc = ["rustc", "--edition", "2024", "--crate-type", "cdylib"]
subprocess.run([*rustc, stand_in, "-o", "libcuda.so"], check=True)
waiting = {where: list(projects) for where, projects in PROJECTS.items()}
for page in [REPOSITORY / "README.md", *REPOSITORY.glob("docs/**/*.md")]:
    for preparation, block in BLOCK.findall(page.read_text()):
        for lane in dict.fromkeys(re.findall(r"^\[+lanes\.(\w+)", block, re.M)):
            where = f"{page.name} {lane}"
            assert waiting.get(where), f"{where} needs a project in projects.py"
            check(where, block, lane, preparation, waiting[where].pop(0))
assert not any(waiting.values()), [where for where, left in waiting.items() if left]
