"""Carries plain data between a worker and the controller, as text that shardwatch
passes on unread.
"""

from __future__ import annotations

import io
import numbers
import os
from binascii import a2b_base64, b2a_base64
from pickle import Pickler, loads
from typing import Any

PLAIN_TYPES = (str, bytes, int, float, list, dict, tuple)


class PlainPickler(Pickler):
    """Writes an object of any other class as the nearest plain value.

    To read the object itself, the controller would have to import its class, which may
    be in a test file.
    """

    def reducer_override(self, value: Any) -> Any:
        if any(value is plain for plain in PLAIN_TYPES):
            return NotImplemented
        if isinstance(value, numbers.Integral):
            return int, (int(value),)
        if isinstance(value, numbers.Real):
            return float, (float(value),)
        if isinstance(value, dict):
            return dict, (list(value.items()),)
        if isinstance(value, (list, tuple)):
            return (list if isinstance(value, list) else tuple), ([*value],)
        if isinstance(value, str):
            return str, ("".join(value),)
        return str, (str(value) if isinstance(value, os.PathLike) else repr(value),)


def pack(value: object) -> str:
    buffer = io.BytesIO()
    PlainPickler(buffer).dump(value)
    return b2a_base64(buffer.getvalue(), newline=False).decode()


def unpack(text: str) -> Any:
    return loads(a2b_base64(text))
