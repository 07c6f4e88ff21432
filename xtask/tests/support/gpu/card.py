"""Keeps the folder that the stand-in for NVML tells of."""

import os
from pathlib import Path

GIB = 1 << 30


def folder():
    return Path(os.environ["CARD"])


def write(name, text):
    draft = folder() / f"draft-{os.getpid()}"
    draft.write_text(str(text))
    draft.replace(folder() / name)


def hold(gibibytes, is_working=False, device=0):
    write(f"{device}.{os.getpid()}", f"{int(gibibytes * GIB)} {int(is_working)}")
