"""Makes a script's call of a harness once more, in a new Python, and exits."""

from __future__ import annotations

import json
import os
import sys
from pathlib import Path

from .recipes import Recipe

call = json.loads(Path(sys.argv[1]).read_bytes())
os.chdir(call["folder"])
os.environ.clear()
os.environ.update(call["variables"])
sys.path[:] = call["python_path"]
sys.argv[:] = call["argv"]
Recipe.inherited_name = call["harness"]

if "pytest" in call:
    import pytest

    sys.exit(pytest.main(call["pytest"]))

import unittest  # noqa: E402

unittest.main(module=None, argv=["unittest", *call["unittest"]])
