"""Keeps the folder that the stand-in for NVML tells of."""

import fcntl
import os
from pathlib import Path

from conditions import marks, until

GIB = 1 << 30
TOTAL = 100 * GIB


def folder():
    return Path(os.environ["CARD"])


def write(name, text):
    draft = folder() / f"draft-{os.getpid()}"
    draft.write_text(str(text))
    draft.replace(folder() / name)


def hold(gibibytes, is_working=False, device=0):
    write(f"{device}.{os.getpid()}", f"{int(gibibytes * GIB)} {int(is_working)}")


def holdings(device=0):
    """The bytes that each living process holds."""
    found = {}
    for file in folder().glob(f"{device}.*"):
        if os.path.exists(f"/proc/{file.suffix[1:]}/cwd"):
            found[int(file.suffix[1:])] = int(file.read_text().split()[0])
    return found


def be_seen():
    """Waits until samples that began after this call have had time to arrive."""
    enough = marks(folder() / "samples") + 4
    until(lambda: marks(folder() / "samples") >= enough)


def allocate(gibibytes):
    """As a caching allocator does: the process keeps the most that it has taken."""
    device = int(os.environ.get("SHARDWATCH_DEVICE", 0))
    with open(folder() / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        others = holdings(device)
        wanted = max(others.pop(os.getpid(), 0), gibibytes * GIB)
        if sum(others.values()) + wanted > TOTAL:
            with open(folder() / "refusals", "a") as refusals:
                refusals.write("x")
            raise RuntimeError("CUDA error: out of memory")
        hold(wanted / GIB, is_working=True, device=device)
