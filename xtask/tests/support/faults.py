"""Faults that a case's tests can have on every system."""

import ctypes
import faulthandler
import subprocess
import sys

from conditions import marks, until

IS_WINDOWS = sys.platform == "win32"
FIXTURE_SECONDS = 120


def crash():
    """ctypes would turn this into an exception on Windows."""
    faulthandler._read_null()


def hang_with_the_interpreter_lock():
    if IS_WINDOWS:
        ctypes.PyDLL("kernel32").Sleep(FIXTURE_SECONDS * 1000)
    else:
        # The handler that writes the stacks cuts each sleep short.
        for _ in range(FIXTURE_SECONDS):
            ctypes.PyDLL(None).sleep(1)


def start_apart(code, **options):
    """Starts Python as far from this process as the system allows."""
    if IS_WINDOWS:
        apart = subprocess.DETACHED_PROCESS | subprocess.CREATE_NEW_PROCESS_GROUP
        options["creationflags"] = apart
    else:
        options["start_new_session"] = True
    nowhere = subprocess.DEVNULL
    words = [sys.executable, "-c", code]
    return subprocess.Popen(words, stdout=nowhere, stderr=nowhere, **options)


def leave_a_grandchild(name="escaped"):
    """Returns when it is running, and its parent has gone."""
    sleeper = f"import conditions, time; conditions.mark({name!r}); time.sleep(120)"
    start_apart(f"import faults; faults.start_apart({sleeper!r})").wait()
    until(lambda: marks(name))
