"""Has Python look for garbage less often while it imports, which makes little of it.

That saves a fifth of the time to collect a suite that imports PyTorch. Tests run with
the usual setting.
"""

from __future__ import annotations

import gc

RARELY = 50_000


class RareCollections:
    def __init__(self) -> None:
        self.usual = 0
        self.begin()

    def begin(self) -> None:
        threshold = gc.get_threshold()[0]
        # With 0, the suite has turned collections off.
        if 0 < threshold < RARELY:
            self.usual = threshold
            gc.set_threshold(RARELY)

    def pytest_collectstart(self) -> None:
        self.begin()

    def pytest_runtest_logstart(self) -> None:
        if self.usual and gc.get_threshold()[0] == RARELY:
            gc.set_threshold(self.usual)
        self.usual = 0
