"""Names what a test needs in order to be set up, so that what keeps hanging or
crashing is tried only a few times.
"""

from __future__ import annotations

import enum
import zlib
from typing import Any

import pytest

from ..transport.channel import Message

LONGEST = 300
LONGEST_VALUE = 60


def of_hooks(unit: str) -> list[Message]:
    return [
        {"what": f"the set-up hooks for {unit}"[-LONGEST:]},
        {"what": "the set-up hooks", "wide": True},
    ]


def of_fixture(fixture: Any, item: pytest.Item) -> list[Message]:
    """A fixture can be broken for one parameter and fine for another, so each
    parameter is a need of its own.
    """
    where = fixture.baseid if fixture.baseid not in ("", ".") else ""
    name = (f"fixture `{fixture.argname}`" + (f" of {where}" if where else ""))[
        :LONGEST
    ]
    parameters = getattr(getattr(item, "callspec", None), "params", {})
    varying = [key for key in names_behind(fixture, item) if key in parameters]
    if not varying:
        return [{"what": name}]
    values = ", ".join(label(item, key, parameters[key]) for key in varying)
    return [
        {"what": f"{name} with {shortened(values, LONGEST)}"},
        {"what": name, "wide": True},
    ]


def definitions_of(item: pytest.Item) -> dict[str, Any]:
    """For each name, the fixtures that have it. The last overrides the rest."""
    return getattr(getattr(item, "_fixtureinfo", None), "name2fixturedefs", {})


def names_behind(fixture: Any, item: pytest.Item) -> list[str]:
    """The fixture and all that it asks for, directly or not. It varies with each."""
    definitions = definitions_of(item)
    names = [fixture.argname]
    names += [name for name in fixture.argnames if name != fixture.argname]
    # The list grows while it is walked.
    for name in names:
        for definition in definitions.get(name, ()):
            names += [other for other in definition.argnames if other not in names]
    return names


def label(item: Any, key: str, value: Any) -> str:
    """The same in every process, which the `repr` of an object is not. It calls none of
    the value's own methods, since those may raise.
    """
    kind = type(value)
    # Python refuses to write out a very large number.
    is_huge = kind is int and value.bit_length() > 128
    if kind in (str, int, float, bool, type(None)) and not is_huge:
        return f"{key}={shortened(str(value), LONGEST_VALUE)}"
    if issubclass(kind, enum.Enum):
        return f"{key}={kind.__name__}.{value._name_}"
    index = item.callspec.indices.get(key)
    for definition in definitions_of(item).get(key, ()):
        if any(own is value for own in definition.params or ()):
            return f"{key} #{index}"
    # The test has given the value, and another test's at that index may differ.
    return f"{key} #{index} of {item.nodeid.partition('[')[0]}"


def shortened(text: str, longest: int) -> str:
    """One short line, which differs for texts that differ anywhere."""
    if len(text) <= longest and text.isprintable():
        return text
    start = "".join(each if each.isprintable() else " " for each in text[:longest])
    checksum = zlib.crc32(text.encode("utf-8", "backslashreplace"))
    return f"{start}... ({checksum:08x})"


def of_test(item: pytest.Item, unit: str) -> list[str]:
    steps = [
        step
        for overrides in definitions_of(item).values()
        for fixture in overrides
        for step in of_fixture(fixture, item)
    ]
    return [step["what"] for step in steps + of_hooks(unit)]
