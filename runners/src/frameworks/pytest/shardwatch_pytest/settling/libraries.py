"""Finds a library that the process has loaded already, and never loads one."""

from __future__ import annotations

import sys
from ctypes import CDLL

if sys.platform == "win32":
    import ctypes

    module_handle = ctypes.WinDLL("kernel32").GetModuleHandleW
    module_handle.restype = ctypes.c_void_p

    def loaded(name: str) -> CDLL | None:
        handle = module_handle(name)
        return CDLL(name, handle=handle) if handle else None

else:
    from os import RTLD_NOLOAD

    def loaded(name: str) -> CDLL | None:
        try:
            return CDLL(name, RTLD_NOLOAD)
        except OSError:
            return None


def first_loaded(names: list[str]) -> CDLL | None:
    return next(filter(None, map(loaded, names)), None)
