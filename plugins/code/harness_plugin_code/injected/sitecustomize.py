"""Makes Python import the baseline's copy of the project, where an editable install points at the workspace."""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from pathlib import Path
from typing import Any

_WORKSPACE, _BASELINE = os.path.realpath(os.environ["CODE_WORKSPACE"]), os.environ["CODE_BASELINE"]


def _moved(path: str) -> str:
    real = os.path.realpath(path)
    is_projects = (real + os.sep).startswith(_WORKSPACE + os.sep) and "site-packages" not in real
    return _BASELINE + real[len(_WORKSPACE) :] if path and is_projects else path


class _Redirected:
    """Wraps an import hook, with which some installers map a package's name to its source."""

    def __init__(self, finder: Any) -> None:
        self._finder = finder

    def __getattr__(self, name: str) -> Any:
        return getattr(self._finder, name)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec: ModuleSpec | None = self._finder.find_spec(name, path, target)
        if not (spec and spec.has_location and spec.origin) or (origin := _moved(spec.origin)) == spec.origin:
            return spec
        return spec_from_file_location(name, origin) if Path(origin).exists() else None


sys.path[:] = map(_moved, sys.path)
sys.meta_path[:] = [
    each if getattr(each, "__module__", "").startswith("_frozen") else _Redirected(each) for each in sys.meta_path
]
