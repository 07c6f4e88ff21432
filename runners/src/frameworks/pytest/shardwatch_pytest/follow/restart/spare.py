"""Keeps a sleeping copy of a script as it was just before it called a harness.

If the script dies in a test, the copy goes on in its place. So the steps before the
call are not repeated, and those after it are not lost.
"""

from __future__ import annotations

import os
import random
import sys

from .stand_in import WAKE, Parent, StandIn

DISMISS = b"d"


def is_possible(parent: Parent) -> bool:
    """A copy lacks the other threads, and a GPU's driver always has some."""
    if sys.platform != "linux" or parent.spare_pipes is None:
        return False
    return len(os.listdir("/proc/self/task")) == 1


def keep(parent: Parent) -> bool:
    """Returns false at once, and true in each process that takes this one's place."""
    if sys.platform != "linux":
        raise NotImplementedError("only Linux keeps a copy")
    assert parent.spare_pipes is not None
    woken, wake, tell_status = parent.spare_pipes
    # A fork would draw a new seed, and write out what is buffered once more.
    random_state = random.getstate()
    sys.stdout.flush()
    sys.stderr.flush()
    # The copy is a grandchild, so that tests find no child that they did not start.
    child = os.fork()
    if child:
        os.waitpid(child, 0)
        return False
    if os.fork():
        os._exit(0)
    os.close(wake)
    if os.read(woken, 1) != WAKE:
        os._exit(0)
    stand_in = StandIn(parent.name)
    status = stand_in.serve(stand_in.fork())
    if status is None:
        random.setstate(random_state)
        return True
    os.write(tell_status, str(status).encode())
    os._exit(0)


def dismiss(parent: Parent) -> None:
    assert parent.spare_pipes is not None
    _, wake, _ = parent.spare_pipes
    os.write(wake, DISMISS)
