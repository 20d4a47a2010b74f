"""Gives the host's wheel the dependencies and entry points of the standard plugins that it carries."""

import tomllib
from pathlib import Path
from typing import Any

from hatchling.metadata.plugin.interface import MetadataHookInterface


def _read(folder: Path) -> dict[str, Any]:
    return tomllib.loads((folder / "pyproject.toml").read_text(encoding="utf-8"))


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
            project = _read(file.parent)["project"]
            dependencies.update(project.get("dependencies", []))
            extras.update(project.get("optional-dependencies", {}))
            for group, entries in project["entry-points"].items():
                entry_points[group] = {**entry_points.get(group, {}), **entries}
        extras.pop("host", None)
        metadata["dependencies"] = sorted(dependencies)
        metadata["optional-dependencies"] = extras
        metadata["entry-points"] = entry_points
