"""Tells a file's tests apart by their parameters' values.

An id such as `case0` names only a place, where another process may have another value.
No `repr` of the suite's is called, since that of a tensor can start a computation.
"""

from __future__ import annotations

import types
from pathlib import PurePath
from typing import Any
from zlib import crc32

import pytest

NUMBERS = (int, float, complex, bool)
# These bound the work on one test. Values that differ only beyond them look alike.
DEEPEST = 3
MOST_ITEMS = 16
LONGEST_TEXT = 1000


def digests(items: list[pytest.Item]) -> list[int]:
    """One for each test. It is 0 if the test has no parameters that can be read."""
    return [digest(item) for item in items]


def digest(item: pytest.Item) -> int:
    call = getattr(item, "callspec", None)
    if call is None:
        return 0
    try:
        description = describe(call.params, DEEPEST)
    except Exception:
        return 0
    return crc32(description.encode("utf-8", "replace"))


def describe(value: Any, depth: int) -> str:
    """The same in every process, for a value that is."""
    kind = type(value)
    if kind in (str, bytes):
        return repr(value[:LONGEST_TEXT])
    if kind in NUMBERS:
        return repr(value)
    if issubclass(kind, PurePath):
        # Machines keep their checkouts in different places.
        return str(value.name)
    if issubclass(kind, (type, types.FunctionType, types.BuiltinFunctionType)):
        return str(value.__name__)
    if kind.__name__.lower().endswith("dtype"):
        return str(value)
    parts = describe_parts(value, depth - 1) if depth else []
    return f"{kind.__name__}({','.join(parts)})"


def describe_parts(value: object, depth: int) -> list[str]:
    if isinstance(value, (tuple, list)):
        return [describe(part, depth) for part in value[:MOST_ITEMS]]
    if isinstance(value, (set, frozenset)):
        is_small = len(value) <= MOST_ITEMS
        return sorted(describe(part, depth) for part in value) if is_small else []
    fields = value if isinstance(value, dict) else getattr(value, "__dict__", {})
    if len(fields) > MOST_ITEMS:
        return []
    return sorted(
        f"{describe(key, 0)}:{describe(part, depth)}" for key, part in fields.items()
    )
