"""Types the tutorial's commands into one shell, and compares what they print."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

REPOSITORY = Path(sys.argv[1])
SEPARATOR = "-- next command --"
# A command is a line that starts with `$`, and the here-document that it may open.
STEP = re.compile(r"^\$ (.*<<'END'\n(?s:.*?)^END\n|.*\n)((?:(?!\$ ).*\n)*)", re.M)


def timeless(text):
    return re.sub(r"in [0-9.]+s\b", "in TIME", text)


def pattern_of(shown):
    """A line that is `…` stands for any lines, and a `…` in a line for its rest."""
    pattern = ""
    for line in timeless(shown).splitlines():
        if line == "…":
            pattern += r"(?:.*\n)*"
        else:
            pattern += re.escape(line).replace("…", ".*") + r"\n"
    return pattern


page = (REPOSITORY / "docs/tutorial.md").read_text()
blocks = re.findall(r"^```console\n(.*?)^```", page, flags=re.S | re.M)
steps = [step for block in blocks for step in STEP.findall(block)]
assert len(steps) == page.count("\n$ ") > 10, steps

shutil.copytree(REPOSITORY / "examples/tutorial", "checkout/examples/tutorial")
script = f"echo {SEPARATOR}\n".join(command for command, _ in steps)
printed = subprocess.run(
    ["bash", "-c", script],
    cwd="checkout",
    # The tutorial's reader has installed pytest and no plugin.
    env={**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
    stdout=subprocess.PIPE,
    stderr=subprocess.STDOUT,
    text=True,
).stdout.split(f"{SEPARATOR}\n")
assert len(printed) == len(steps), printed
for (command, shown), output in zip(steps, printed):
    assert re.fullmatch(pattern_of(shown), timeless(output)), f"$ {command}{output}"
