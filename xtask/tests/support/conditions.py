"""Lets the tests in a case wait for one another without sleeping for a guessed time."""

import os
import time


def until(holds):
    deadline = time.monotonic() + 25
    while not holds():
        assert time.monotonic() < deadline, "the condition never came to hold"
        time.sleep(0.01)


def mark(name):
    with open(name, "a") as file:
        file.write("x")


def marks(name):
    return os.path.getsize(name) if os.path.exists(name) else 0


def wait_for(name):
    until(lambda: marks(name))


def meet(name, count):
    """Returns when `count` callers have arrived."""
    mark(name)
    until(lambda: marks(name) >= count)


def crowd(folder, count):
    """Holds a place in `folder` until `count` have come, and records how many were
    there at once.
    """
    mine = f"{folder}/{os.getpid()}"
    mark(mine)
    with open(f"{folder}.seen", "a") as file:
        file.write(f"{len(os.listdir(folder))}\n")
    meet(f"{folder}.met", count)
    os.remove(mine)
