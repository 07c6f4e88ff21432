"""Waits for the contexts that a process has in CUDA or in HIP, and makes none."""

from __future__ import annotations

from ctypes import CDLL, byref, c_char_p, c_int, c_uint, c_uint16, c_void_p

from .libraries import loaded

HSA_FILE = "libhsa-runtime64.so.1"
HSA_MAJOR_VERSION = 0


class DriverError(Exception):
    def __init__(self, code: int) -> None:
        self.code = code


def check(code: int) -> None:
    if code:
        raise DriverError(code)


class Driver:
    name = ""

    def __init__(self, library: CDLL) -> None:
        self.library = library
        # The devices on which the process has the context that all runtimes share.
        self.devices: list[int] = []

    def find_contexts(self) -> bool:
        """For the test's thread. Says whether there is any."""
        raise NotImplementedError

    def wait(self) -> None:
        """For a thread of ours, since it blocks until those contexts are idle."""
        raise NotImplementedError

    def name_of(self, code: int) -> bytes | None:
        raise NotImplementedError

    def find_devices(self, get_count: str, get_state: str) -> None:
        count = c_int()
        flags = c_uint()
        is_active = c_int()
        check(getattr(self.library, get_count)(byref(count)))
        self.devices = []
        for device in range(count.value):
            function = getattr(self.library, get_state)
            check(function(device, byref(flags), byref(is_active)))
            if is_active:
                self.devices.append(device)


class Cuda(Driver):
    name = "CUDA"

    def find_contexts(self) -> bool:
        # A library such as PyCUDA makes a context of its own.
        self.current = c_void_p()
        check(self.library.cuCtxGetCurrent(byref(self.current)))
        self.find_devices("cuDeviceGetCount", "cuDevicePrimaryCtxGetState")
        return bool(self.current or self.devices)

    def wait(self) -> None:
        is_current_left = bool(self.current)
        for device in self.devices:
            context = c_void_p()
            check(self.library.cuDevicePrimaryCtxRetain(byref(context), device))
            try:
                self.wait_for(context)
            finally:
                self.library.cuDevicePrimaryCtxRelease_v2(device)
            is_current_left &= context.value != self.current.value
        if is_current_left:
            self.wait_for(self.current)

    def wait_for(self, context: c_void_p) -> None:
        check(self.library.cuCtxSetCurrent(context))
        code = self.library.cuCtxSynchronize()
        self.library.cuCtxSetCurrent(None)
        check(code)

    def name_of(self, code: int) -> bytes | None:
        name = c_char_p()
        self.library.cuGetErrorName(code, byref(name))
        return name.value


class Hip(Driver):
    name = "HIP"

    def __init__(self, library: CDLL) -> None:
        super().__init__(library)
        self.runtime = loaded(HSA_FILE)

    def find_contexts(self) -> bool:
        # Any call would start HIP. The runtime below it fails until that has happened.
        if self.runtime is not None:
            version = c_uint16()
            if self.runtime.hsa_system_get_info(HSA_MAJOR_VERSION, byref(version)):
                return False
        self.find_devices("hipGetDeviceCount", "hipDevicePrimaryCtxGetState")
        return bool(self.devices)

    def wait(self) -> None:
        for device in self.devices:
            check(self.library.hipSetDevice(device))
            check(self.library.hipDeviceSynchronize())

    def name_of(self, code: int) -> bytes | None:
        self.library.hipGetErrorName.restype = c_char_p
        name: bytes | None = self.library.hipGetErrorName(code)
        return name
