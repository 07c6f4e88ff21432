"""A test's side of the stand-in driver. `stand_in` in `prelude.sh` builds it."""

import ctypes
import os

ILLEGAL_ADDRESS = 700


def driver():
    return ctypes.CDLL(os.environ.get("DRIVER", "libcuda.so.1"))


def launch(code=0, seconds=0):
    driver().launch(code, seconds)


def wait():
    if driver().cuCtxSynchronize():
        raise RuntimeError("CUDA error: an illegal memory access was encountered")


def compute():
    launch()
    wait()
