"""Finds a filter behind pytest that may be there to redact its output.

A worker writes past such a filter, and so would put what it hides into the reports.
"""

from __future__ import annotations

import contextlib
import glob
import os
from pathlib import Path

# These pass each line on as it is, or not at all.
HARMLESS = {"cat", "egrep", "fgrep", "grep", "head", "tail", "tee", "ts"}
LONGEST_PIPELINE = 16


def rewriting_filter(descriptor: int) -> str | None:
    """The first such program that the descriptor leads to. Only Linux can tell."""
    link = f"/proc/self/fd/{descriptor}"
    for _ in range(LONGEST_PIPELINE):
        reader = reader_of(link)
        if reader is None:
            return None
        with contextlib.suppress(OSError):
            name = Path(reader, "comm").read_text().strip()
            if name not in HARMLESS:
                return name
        link = f"{reader}/fd/1"
    return None


def reader_of(link: str) -> str | None:
    """The folder in `/proc` of the process whose standard input is that pipe."""
    pipe = target_of(link)
    if not pipe.startswith("pipe:"):
        return None
    folders = glob.glob("/proc/[0-9]*")
    return next((at for at in folders if target_of(f"{at}/fd/0") == pipe), None)


def target_of(link: str) -> str:
    try:
        return os.readlink(link)
    except OSError:
        return ""
