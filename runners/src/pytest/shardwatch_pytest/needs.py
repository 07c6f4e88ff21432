"""Names what a test needs in order to be set up, so that what keeps hanging or
crashing is tried only a few times.
"""

from __future__ import annotations

from typing import Any

import pytest

from .channel import Message

LONGEST = 300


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
    # A fixture usually varies through those that it asks for.
    varying = [key for key in (fixture.argname, *fixture.argnames) if key in parameters]
    if not varying:
        return [{"what": name}]
    values = ", ".join(label(item, key, parameters[key]) for key in varying)
    return [
        {"what": f"{name} with {values}"[: 2 * LONGEST]},
        {"what": name, "wide": True},
    ]


def label(item: Any, key: str, value: object) -> str:
    """The same in every process, which the `repr` of an object is not."""
    plain = isinstance(value, (str, int, float, type(None)))
    return f"{key}={value}" if plain else f"{key} #{item.callspec.indices.get(key)}"


def of_test(item: pytest.Item, unit: str) -> list[str]:
    definitions = getattr(getattr(item, "_fixtureinfo", None), "name2fixturedefs", {})
    needs = [
        need
        for overrides in definitions.values()
        for fixture in overrides
        for need in of_fixture(fixture, item)
    ]
    return [need["what"] for need in needs + of_hooks(unit)]
