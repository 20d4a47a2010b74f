"""Gives the host's wheel the dependencies, entry points and import path of the standard plugins that it carries."""

import re
import sysconfig
import tomllib
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.metadata.plugin.interface import MetadataHookInterface


def _read(folder: Path) -> dict[str, Any]:
    return tomllib.loads((folder / "pyproject.toml").read_text(encoding="utf-8"))


def _installable(declared: dict[str, Any]) -> list[str]:
    """A plugin's dependencies. On musl, which no marker can name, it does without those that have no build for it."""
    is_musl = "musl" in (sysconfig.get_config_var("HOST_GNU_TYPE") or "")
    lacking = declared.get("tool", {}).get("harness", {}).get("not-on-musl", []) if is_musl else []
    return [
        each for each in declared["project"].get("dependencies", []) if re.split(r"[^\w.-]", each)[0] not in lacking
    ]


class StandardPlugins(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        root = Path(self.root)
        bundled = _read(root)["tool"]["hatch"]["build"]["targets"]["wheel"]["sources"]
        dependencies = set(self.config["dependencies"])
        entry_points = dict(self.config["entry-points"])
        extras: dict[str, list[str]] = {}
        for file in sorted(root.glob("plugins/*/pyproject.toml")):
            if f"plugins/{file.parent.name}" not in bundled:
                continue
            declared = _read(file.parent)
            project = declared["project"]
            dependencies.update(_installable(declared))
            extras.update(project.get("optional-dependencies", {}))
            for group, entries in project["entry-points"].items():
                entry_points[group] = {**entry_points.get(group, {}), **entries}
        extras.pop("host", None)
        metadata["dependencies"] = sorted(dependencies)
        metadata["optional-dependencies"] = extras
        metadata["entry-points"] = entry_points


class BundledPath(BuildHookInterface):
    """An editable install has no such folder, and Python 3.15 would say so at every start."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "standard":
            build_data["force_include"]["harness_host/bundled.pth"] = "harness_host_bundled.pth"
