"""The `harness` command. What plugins' commands may use is listed in `harness_host.cli.api`."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from harness_host.cli.api import *  # noqa: F403
else:

    def __dir__():
        return [*globals(), *__getattr__("__all__")]

    def __getattr__(name):
        if name == "__all__" or not (name.startswith("_") or name in ("api", "main")):
            api = import_module("harness_host.cli.api")
            if name == "__all__" or name in api.__all__:
                return getattr(api, name)
        raise AttributeError(f"module 'harness_host.cli' has no attribute {name!r}")
