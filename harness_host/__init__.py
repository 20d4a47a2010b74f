"""A small plugin host for AI agents. The public names are listed in `harness_host.api`."""

import os
import sys
from importlib import import_module
from typing import TYPE_CHECKING

# Appended, so that a separately installed copy of a standard plugin is found first. bundled.pth has done so already,
# unless this is not in a site folder, as after `pip install --target`.
if (_bundled := os.path.join(os.path.dirname(__file__), "_bundled")) not in sys.path:  # noqa: PTH118, PTH120
    sys.path.append(_bundled)

if TYPE_CHECKING:
    from harness_host.api import *  # noqa: F403
    from harness_host.core.version import __version__ as __version__
else:
    _PARTS = ("agents", "api", "cli", "core", "other_agents", "skills", "stores", "testing")

    def __dir__():
        return {*globals(), *__getattr__("__all__")}

    def __getattr__(name):
        # Lazy, so that `harness --help` and other projects' pytest runs do not pay for the loop.
        if name == "__version__":
            return import_module("harness_host.core.version").__version__
        if name == "__all__" or not (name.startswith("_") or name in _PARTS):
            from harness_host.core.util.importing import importing

            with importing():
                api = import_module("harness_host.api")
            if name == "__all__" or name in api.__all__:
                return globals().setdefault(name, getattr(api, name))
        raise AttributeError(f"module 'harness_host' has no attribute {name!r}")
