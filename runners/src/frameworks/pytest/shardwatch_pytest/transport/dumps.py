"""Has Python write its stacks when it crashes."""

import faulthandler
import sys


def enable(descriptor: int) -> None:
    if sys.version_info >= (3, 14):
        # shardwatch takes the native stack itself, with names and lines.
        faulthandler.enable(descriptor, c_stack=False)
    else:
        faulthandler.enable(descriptor)
