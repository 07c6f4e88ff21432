"""Tells shardwatch what pytest collects, and keeps the tests that it wants run."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import pytest

from ...collect import prerequisites, traits, values
from ...collect.collection import (
    Tree,
    digest_of_dropped,
    folder_of,
    holder_of,
    is_in_file,
    name_of,
)
from ...common import problems
from ...results import judged
from ...transport.channel import Message, Wrapper
from ..member import Member
from .tests import Tests


class Collection:
    def __init__(self, session: pytest.Session, member: Member) -> None:
        self.session = session
        self.config = session.config
        self.member = member
        self.link = member.link
        self.only_units = None if member.only_units is None else set(member.only_units)
        # By pytest's id: the unit of each collector that has not passed.
        self.units_of_obstacles: dict[str, str] = {}
        self.reached_units: set[str] = set()
        self.dropped: str | None = None
        self.tests: Tests | None = None

    def unit_of(self, collector: Any) -> str:
        return self.member.unit_of(str(folder_of(collector) or collector.path))

    def is_unwanted(self, unit: str, *, is_file: bool) -> bool:
        if unit in self.member.unimportable:
            return True
        return is_file and self.only_units is not None and unit not in self.only_units

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection(self) -> Wrapper:
        config = self.config
        # Under xdist only the workers collect.
        if config.pluginmanager.hasplugin("dsession"):
            yield
            return
        # pytest would miss a test that is named in a file which it does not import.
        files = {word: word.partition("::")[0] for word in config.args}
        config.args = [
            word
            for word in config.args
            if not os.path.isfile(files[word])
            or not self.is_unwanted(self.member.unit_of(files[word]), is_file=True)
        ]
        for unit, ruling in self.member.unimportable.items():
            result = judged.of_ruling(ruling, unit, is_test=False)
            config.hook.pytest_collectreport(report=judged.made_up(result)[0])
        yield

    @pytest.hookimpl(specname="pytest_make_collect_report", tryfirst=True)
    def pytest_make_collect_report_unless_unwanted(
        self, collector: pytest.Collector
    ) -> pytest.CollectReport | None:
        if self.is_unwanted(self.unit_of(collector), is_file=is_in_file(collector)):
            return pytest.CollectReport(collector.nodeid, "passed", None, [])
        return None

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Wrapper:
        unit = self.unit_of(collector)
        has_own_code = not isinstance(collector, pytest.Session)
        self.reached_units.add(unit)
        if has_own_code:
            self.link.write_position("collection", None, None)
            self.link.tell("in-unit", unit=unit)
        outcome = yield
        if has_own_code:
            self.link.tell("in-unit", unit=None)
        if not outcome.excinfo and not outcome.get_result().passed:
            self.units_of_obstacles[collector.nodeid] = unit

    def pytest_exception_interact(
        self, call: pytest.CallInfo[Any], report: Any
    ) -> None:
        if call.when == "collect" and call.excinfo:
            problems.annotate(report, call.excinfo.value)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collectreport(self, report: pytest.CollectReport) -> Wrapper:
        unit = self.units_of_obstacles.get(report.nodeid)
        if unit is not None:
            self.tell_of_obstacle(unit, report)
        yield

    def tell_of_obstacle(self, unit: str, report: pytest.CollectReport) -> None:
        path = Path(self.member.root, unit)
        if report.failed:
            self.link.tell(**problems.from_report(report, "collection", path))
        # xdist cannot send all that this may hold.
        vars(report).pop("shardwatch", None)
        self.link.tell_output(report.capstdout + report.capstderr)
        reason = problems.skip_reason(report) if report.skipped else None
        ruling = self.link.ask("unit-result", unit=unit, skip_reason=reason)
        if report.failed and not ruling["is_bad"]:
            result = judged.of_ruling(ruling, report.nodeid, is_test=False)
            judged.mark_as_skipped(report, result)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Wrapper:
        """Shards must agree on which tests the suite itself leaves out."""
        before = list(items)
        yield
        if self.member.settings["scope"] == "shard":
            self.dropped = digest_of_dropped(before, items)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_finish(self) -> Wrapper:
        """Every hook that chooses or sorts tests has had its turn by now."""
        items = self.session.items
        self.tell_of_absent_units()
        work = self.link.ask("collected", **self.listing(items))
        if self.tests is None:
            self.tests = Tests(self.session, self.member)
            # The plugin that is registered last is the first to hear of each test.
            self.config.pluginmanager.register(self.tests, "shardwatch-tests")
        wanted = self.tests.take_work(items, work)
        kept = set(map(id, wanted))
        unwanted = [item for item in items if id(item) not in kept]
        if unwanted:
            self.config.hook.pytest_deselected(items=unwanted)
        items[:] = wanted
        yield

    def tell_of_absent_units(self) -> None:
        """A configured lane has planned its files, and must know why one is missing."""
        settings = self.member.settings
        if settings["named"] is None:
            return
        root = Path(self.member.root)
        bases = [root / base for base in settings["bases"]]
        accounted_for = self.reached_units | set(self.member.unimportable)
        for unit in sorted((self.only_units or set()) - accounted_for):
            is_named = unit in settings["named"]["outright"]
            why = Tree(self.session).explain_absence(root / unit, bases, is_named)
            is_left_out = why["event"] == "left-out"
            self.link.tell(
                "absent", unit=unit, reason=why["reason"], is_left_out=is_left_out
            )

    def listing(self, items: list[pytest.Item]) -> Message:
        settings = self.member.settings
        by_unit: dict[str, list[int]] = {}
        for position, item in enumerate(items):
            by_unit.setdefault(self.unit_of(holder_of(item)), []).append(position)
        units = []
        for unit, positions in by_unit.items():
            own = [items[position] for position in positions]
            listed: Message = {
                "unit": unit,
                "positions": positions,
                "tests": [name_without_group(item) for item in own],
                "module": own[0].nodeid.partition("::")[0],
            }
            if settings["markers"] or settings["scope"] == "shard":
                listed["traits"] = traits.of_tests(own, settings["markers"])
                listed["has_prerequisites"] = prerequisites.are_declared(own)
                listed["values"] = values.digests(own)
            units.append(listed)
        return {"units": units, "dropped": self.dropped}


def name_without_group(item: pytest.Item) -> str:
    """Before version 3.9, xdist's `loadgroup` adds `@group` to a test's id."""
    name = name_of(item)
    return name.rpartition("@")[0] if f"{item.name}@" in name else name
