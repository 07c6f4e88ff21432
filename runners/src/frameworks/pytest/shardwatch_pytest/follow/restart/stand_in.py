"""Stands in for a Python that may run tests, towards whatever has started it.

The process splits before it has loaded anything. The child is the program, and the
parent only waits. So a script does not see a crash until the harness has been started
again for its other tests, and has ended.
"""

from __future__ import annotations

import os
import sys
import time

from .. import environment

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, NoReturn

# Tells a process that a stand-in has spawned of the parent's id and `Parent.name`.
STARTED_BY = "SHARDWATCH_STAND_IN"
PASSED_ON = ("SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2")
PR_SET_PDEATHSIG = 1
SIGKILL = 9
WAKE = b"w"


class Parent:
    """What a child knows of its stand-in."""

    current: Parent | None = None

    def __init__(self, pid: int, name: str) -> None:
        self.pid = pid
        # The same for each process that is started in the place of one program.
        self.name = name
        self.child = os.getpid()
        # For a spare: both ends of the pipe that wakes it, and where its status goes.
        self.spare_pipes: tuple[int, int, int] | None = None
        Parent.current = self
        die_with_parent()

    @classmethod
    def of_this_process(cls) -> Parent | None:
        """A copy that the child has forked has none."""
        return cls.current if cls.current and cls.current.child == os.getpid() else None


def has_started_us() -> bool:
    started_by = os.environ.pop(STARTED_BY, None)
    if started_by:
        pid, name = started_by.split()
        Parent(int(pid), name)
    return bool(started_by)


def new_name() -> str:
    return f"{os.getpid()}-{time.time_ns()}"


def own_command() -> list[str]:
    if sys.version_info >= (3, 10):
        return [sys.executable, *sys.orig_argv[1:]]
    import ctypes

    count = ctypes.c_int()
    words = ctypes.POINTER(ctypes.c_wchar_p)()
    ctypes.pythonapi.Py_GetArgcArgv(ctypes.byref(count), ctypes.byref(words))
    return [sys.executable, *words[1 : count.value]]


def recipe_file(stand_in: int) -> str:
    """Where its child says how the harness is to be started again."""
    return os.path.join(environment.LINE_FOLDER, f"recipe-{stand_in}")


def split(command: list[str]) -> None:
    """Returns only in the child."""
    stand_in = StandIn(new_name())
    status = stand_in.serve(
        stand_in.fork() if hasattr(os, "fork") else stand_in.spawn(command)
    )
    if status is not None:
        exit_like(status)


class StandIn:
    """A status is an exit status, or the negative number of a signal."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.pid = os.getpid()
        self.was_signalled = False
        self.spare_pipes: tuple[int, int] | None = None

    def serve(self, status: int | None) -> int | None:
        """Given how the first child ended, goes on for as long as shardwatch wants.

        Returns the status to end with, or `None` in a forked child.
        """
        cut_short_by = 0
        while status is not None:
            recipe = self.take_recipe()
            if recipe is None or not self.ask_to_go_on(status):
                return status or cut_short_by
            if recipe["way"] == "fork":
                status = self.fork()
            elif recipe["way"] == "spare":
                status = self.wake_spare(status)
            else:
                if recipe["ends_a_script"]:
                    cut_short_by = status or 1
                status = self.spawn(recipe["command"])
        return None

    def take_recipe(self) -> Any:
        path = recipe_file(self.pid)
        if not os.path.exists(path):
            return None
        import json

        with open(path, "rb") as file:
            recipe = json.load(file)
        os.remove(path)
        return recipe

    def ask_to_go_on(self, status: int) -> bool:
        from ..link import Link

        link = Link.of_this_process()
        return bool(link.ask("reaped", status=status, was_signalled=self.was_signalled))

    def fork(self) -> int | None:
        if sys.platform == "win32":
            raise NotImplementedError("Windows cannot fork")
        self.close_spare_pipes()
        woken, wake = map(move_out_of_the_way, os.pipe())
        statuses, tell_status = map(move_out_of_the_way, os.pipe())
        child = os.fork()
        if child == 0:
            os.close(statuses)
            Parent(self.pid, self.name).spare_pipes = (woken, wake, tell_status)
            return None
        os.close(woken)
        os.close(tell_status)
        self.spare_pipes = (wake, statuses)
        return self.wait(
            child, lambda: os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        )

    def close_spare_pipes(self) -> None:
        for descriptor in self.spare_pipes or ():
            os.close(descriptor)
        self.spare_pipes = None

    def spawn(self, command: list[str]) -> int:
        import subprocess

        variables = {**os.environ, STARTED_BY: f"{self.pid} {self.name}"}
        child = subprocess.Popen(command, env=variables, close_fds=False)
        return self.wait(child.pid, child.wait)

    def wake_spare(self, status_of_death: int) -> int:
        assert self.spare_pipes is not None
        wake, statuses = self.spare_pipes
        os.write(wake, WAKE)
        return int(os.read(statuses, 16) or status_of_death)

    def wait(self, child: int, wait_for_status: Callable[[], int]) -> int:
        """Passes signals on meanwhile. Whoever sends one wants the program to end."""
        import signal

        def pass_on(number: int, _frame: object) -> None:
            self.was_signalled = True
            # On Windows the console tells every process itself.
            if sys.platform != "win32":
                os.kill(child, number)

        numbers = [getattr(signal, name) for name in PASSED_ON if hasattr(signal, name)]
        earlier = {number: signal.signal(number, pass_on) for number in numbers}
        try:
            from .bytecode import compile_observer

            compile_observer()
            # It is needed as soon as the child has ended, and there is time now.
            from .. import link  # noqa: F401

            return wait_for_status()
        finally:
            for number, handler in earlier.items():
                signal.signal(number, handler)


def move_out_of_the_way(descriptor: int) -> int:
    """The program is to find the low descriptors free, as it would without us."""
    if sys.platform == "win32":
        raise NotImplementedError("Windows has no fcntl")
    import fcntl

    highest = min(os.sysconf("SC_OPEN_MAX"), 1024)
    moved = fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, highest // 2)
    os.close(descriptor)
    return moved


def die_with_parent() -> None:
    """SIGKILL is the one signal that a stand-in cannot pass on."""
    if sys.platform == "linux":
        import contextlib

        with contextlib.suppress(ImportError):
            import ctypes

            ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0)


def exit_like(status: int) -> NoReturn:
    if sys.platform == "win32":
        os._exit(status - (1 << 32) if status >= 1 << 31 else status)
    if status < 0:
        import resource
        import signal

        # The child has left the core file.
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if -status != SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    os._exit(status)
