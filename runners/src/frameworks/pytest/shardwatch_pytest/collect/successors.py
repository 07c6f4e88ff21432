"""Tells whether the suite reads `nextitem`, which must then be a test or `None`.

Otherwise a file's last test is torn down as far as its folder, and a worker need not
know which file is next.
"""

from __future__ import annotations

import pytest

from .. import PACKAGE
from ..common.settings import Settings

# These only hand it back to pytest.
HARMLESS_MODULES = ("_pytest.", "pytest_rerunfailures", "xdist.", PACKAGE)


def are_read(config: pytest.Config, settings: Settings) -> bool:
    # The files of a line with `-n` must stay free to be shared out.
    if settings.is_line and settings.slots > 1:
        return False
    hooks = [
        *config.hook.pytest_runtest_protocol.get_hookimpls(),
        *config.hook.pytest_runtest_teardown.get_hookimpls(),
    ]
    return any(
        "nextitem" in hook.argnames
        and not str(hook.function.__module__).startswith(HARMLESS_MODULES)
        for hook in hooks
    )
