"""The names that `unix.py` and `windows.py` both have, from the one for this system."""

import sys

if sys.platform == "win32":
    from . import windows as system
else:
    from . import unix as system

__all__ = ["system"]
