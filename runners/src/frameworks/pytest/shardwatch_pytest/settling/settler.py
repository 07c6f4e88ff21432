"""Gives a test the fault of a kernel that it has launched and not waited for."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from importlib.util import find_spec
from os import getpid
from typing import Any

from .address_space import AddressSpace

# How long the wait goes on at a time, before shardwatch is told that it is no hang.
STEP = 0.1
# What a wait that was left running gets to show that it has ended meanwhile.
GLANCE = 0.005


class DeviceFault(Exception):
    __module__ = "shardwatch"


class Settler:
    def __init__(self, settings: dict[str, Any], tell: Callable[..., None]) -> None:
        # Only here, since they load `ctypes`.
        from . import drivers, libraries, waiter

        self.kinds = {"cuda": drivers.Cuda, "hip": drivers.Hip}
        self.first_loaded = libraries.first_loaded
        self.driver_error = drivers.DriverError
        self.make_waiter = waiter.Waiter
        self.settings = settings
        self.tell = tell
        self.address_space = AddressSpace()
        self.driver: drivers.Driver | None = None
        self.waiter: waiter.Waiter | None = None
        self.waiters_process = 0
        # The test whose work is still being waited for.
        self.unsettled_test: str | None = None

    @classmethod
    def of(cls, settings: Any, tell: Callable[..., None]) -> Settler | None:
        """`settings` are `Settling` in `gpu-probes`, or `None` for `settle = false`."""
        is_possible = sys.platform != "darwin" and find_spec("_ctypes")
        return cls(settings, tell) if settings and is_possible else None

    def settle(self, test: str) -> None:
        """Raises `DeviceFault` if the process's context has had one."""
        if fault := self.find_fault(test, math.inf):
            raise DeviceFault(fault)

    def find_fault(self, test: str, longest: float) -> str | None:
        if not self.has_driver():
            return None
        assert self.driver is not None
        was_busy = self.unsettled_test is not None
        try:
            code = self.wait(test, min(longest, self.settings["seconds"]))
        except self.driver_error as error:
            code = error.code
        except (AttributeError, RuntimeError):
            # The library lacks a function, or there is no room for a thread.
            return None
        if code not in self.settings["faults"]:
            return None
        name = (self.driver.name_of(code) or b"unknown").decode()
        whose = "its process's" if was_busy else "its"
        return f"{whose} GPU work ended in {self.driver.name} error {code} ({name})"

    def has_driver(self) -> bool:
        if self.driver is None:
            self.find_driver()
        return self.driver is not None

    def find_driver(self) -> None:
        # The search takes as long as a trivial test.
        if not self.address_space.may_have_changed():
            return
        for name, kind in self.kinds.items():
            if library := self.first_loaded(self.settings[name]):
                self.driver = kind(library)

    def wait(self, test: str, longest: float) -> int:
        """Returns the driver's code, or 0 if the work is still running."""
        assert self.driver is not None
        if self.waiters_process != getpid():
            # A forked copy has no other thread.
            self.waiter = None
            self.unsettled_test = None
        if self.waiter is not None and self.unsettled_test is not None:
            if not self.waiter.ends_within(GLANCE):
                return 0
            self.unsettled_test = None
            if self.waiter.code in self.settings["faults"]:
                return self.waiter.code
            self.tell("unsettled", test=None)
        if not self.driver.find_contexts():
            return 0
        if self.waiter is None:
            self.waiter = self.make_waiter(self.driver)
            self.waiters_process = getpid()
        # A signal's handler may break the wait off.
        self.unsettled_test = test
        self.waiter.begin()
        while not self.waiter.ends_within(max(min(STEP, longest), GLANCE)):
            self.tell("progress")
            longest -= STEP
            if longest <= 0:
                self.tell("unsettled", test=test)
                return 0
        self.unsettled_test = None
        return self.waiter.code
