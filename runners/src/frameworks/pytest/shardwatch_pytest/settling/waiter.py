"""A thread that waits for a driver, since no driver's wait has a limit."""

from __future__ import annotations

from importlib.machinery import BuiltinImporter, ModuleSpec
from importlib.util import module_from_spec
from types import ModuleType

from .drivers import Driver, DriverError


def real_threads() -> ModuleType:
    """A new copy of `_thread`, since gevent gives the usual one greenlets."""
    module = module_from_spec(ModuleSpec("_thread", BuiltinImporter))  # type: ignore[arg-type]
    BuiltinImporter.exec_module(module)
    return module


class Waiter:
    """`threading` does not know of its thread, so no check for leaks finds that."""

    def __init__(self, driver: Driver) -> None:
        self.driver = driver
        # What the latest wait has ended in.
        self.code = 0
        threads = real_threads()
        self.has_work = threads.allocate_lock()
        self.is_done = threads.allocate_lock()
        self.has_work.acquire()
        self.is_done.acquire()
        threads.start_new_thread(self.serve, ())

    def begin(self) -> None:
        self.has_work.release()

    def ends_within(self, seconds: float) -> bool:
        """Says so once for each `begin`."""
        return bool(self.is_done.acquire(timeout=seconds))

    def serve(self) -> None:
        while self.has_work.acquire():
            self.code = 0
            try:
                self.driver.wait()
            except DriverError as error:
                self.code = error.code
            except AttributeError:
                # The library lacks a function, and so has nothing to tell.
                pass
            self.is_done.release()
