"""The first thing that each Python of a followed line imports.

shardwatch puts a copy beside its package, and that folder first on PYTHONPATH. Any
version of Python may read this file, so it has only old syntax.
"""

import os
import sys

OWN_FOLDER = os.path.dirname(__file__)
OLDEST_PYTHON = (3, 9)

if os.environ.get("SHARDWATCH_FOLLOW") and sys.version_info >= OLDEST_PYTHON:
    from shardwatch_pytest.follow import arrival

    arrival.arrive()

sys.path[:] = [folder for folder in sys.path if folder != OWN_FOLDER]
# `site` expects an ImportError here if this Python has no such module of its own.
this_module = sys.modules.pop("sitecustomize")
__import__("sitecustomize")
