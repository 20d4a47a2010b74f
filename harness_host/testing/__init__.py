"""The test kit: a pytest plugin with one fixture, `harness`. Its other names are listed in `harness_host.testing.api`.

pytest imports this module in every project that has the host installed, so it imports nothing until it is used.
"""

from __future__ import annotations

from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from harness_host.testing.api import *  # noqa: F403
    from harness_host.testing.fixture import Harness
else:

    def __getattr__(name):
        if not name.startswith(("_", "pytest", "setup", "setUp", "teardown", "tearDown")) and name != "api":
            api = import_module("harness_host.testing.api")
            if name in api.__all__:
                return getattr(api, name)
        raise AttributeError(f"module 'harness_host.testing' has no attribute {name!r}")


pytest.register_assert_rewrite("harness_host.testing.suites")


@pytest.fixture
def harness(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[Harness]:
    """An isolated host, with its own workspace and home, no keys, and only the plugins that the test chooses."""
    from harness_host.testing.fixture import Harness

    with Harness(tmp_path, monkeypatch) as isolated:
        yield isolated
