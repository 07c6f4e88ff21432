"""Shows each worker process to the controller's hooks as one of xdist's nodes."""

from __future__ import annotations

import os
import platform
import sys
from types import SimpleNamespace
from typing import Any

import pytest

from ..common.settings import Settings
from ..results import captured
from ..transport import wire


class Node:
    workeroutput: dict[str, Any]

    def __init__(self, nodes: Nodes, name: str) -> None:
        self.config = nodes.config
        self.nodemanager = nodes
        remote = SimpleNamespace(
            platform=sys.platform,
            version_info=tuple(sys.version_info),
            executable=sys.executable,
            cwd=os.getcwd(),
        )
        self.gateway = SimpleNamespace(id=name, spec=spec(name), _rinfo=lambda: remote)
        self.workerinput = {
            "workerid": name,
            "workercount": len(nodes.specs),
            "testrunuid": nodes.testrunuid,
            "mainargv": sys.argv,
        }
        self.workerinfo = {
            **vars(remote),
            "id": name,
            "spec": self.gateway.spec,
            "version": sys.version,
            "sysplatform": sys.platform,
            "platform": platform.system(),
        }

    def __repr__(self) -> str:
        return f"<WorkerController {self.gateway.id}>"


def spec(name: str) -> SimpleNamespace:
    return SimpleNamespace(id=name, popen=True, chdir=None, ssh=None, env={})


class Nodes:
    """Plugins know this as the `nodemanager`."""

    def __init__(
        self, config: pytest.Config, settings: Settings, environment: dict[str, str]
    ) -> None:
        """`environment` is the one that the controller was started with."""
        self.config = config
        self.environment = environment
        self.roots: list[str] = []
        self.specs = [spec(f"gw{slot}") for slot in range(settings.slots)]
        self.testrunuid = config.getoption("testrunuid", None) or settings.run_id
        self.living: dict[int, Node] = {}
        self.latest: Node | None = None
        self.used_slots: set[int] = set()

    def add(self, number: int, slot: int) -> str:
        """Returns the new worker's input."""
        node = Node(self, f"gw{slot}")
        self.living[number] = node
        self.latest = node
        self.config.hook.pytest_configure_node(node=node)
        self.config.hook.pytest_testnodeready(node=node)
        worker_input = {
            "workerinput": node.workerinput,
            "environment": self.changed_variables(),
            "basetemp": self.basetemp(number, slot),
            "output_has_reader": captured.has_reader(self.config),
        }
        return wire.pack(worker_input)

    def changed_variables(self) -> dict[str, str | None]:
        return {
            name: os.environ.get(name)
            for name in {*self.environment, *os.environ}
            if os.environ.get(name) != self.environment.get(name)
        }

    def basetemp(self, number: int, slot: int) -> str | None:
        """Workers' folders share a parent, in which suites keep their lock files.

        A session empties its folder, so a replacement gets another.
        """
        factory = getattr(self.config, "_tmp_path_factory", None)
        if factory is None:
            return None
        name = f"popen-gw{slot}"
        if slot in self.used_slots:
            name += f"-{number}"
        self.used_slots.add(slot)
        return str(factory.getbasetemp() / name)

    def remove(self, number: int, output: str | None) -> None:
        """A worker that hung or died has no `output`."""
        node = self.living.pop(number, None)
        if node is None:
            return
        if output is not None:
            node.workeroutput = wire.unpack(output)
        error = "Not properly terminated" if output is None else None
        self.config.hook.pytest_testnodedown(node=node, error=error)
