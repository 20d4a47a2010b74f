"""Finds out what a fetched source holds, without running any of it."""

import json
import os
import shutil
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from harness_host import SetupError, counted, shorten
from harness_plugin_add.register import Kind
from harness_plugin_add.sources import Fetched

_LEFT_OUT = (".git", ".venv", "node_modules", "__pycache__")
_SCRIPTS = (".py", ".sh", ".js", ".mjs", ".ts", ".rb", ".ps1")
_MOST_BYTES = 500_000_000
_RUNS_CODE = "RUNS CODE: "


@dataclass
class Contents:
    distribution: str | None = None
    folders: dict[Kind, list[str]] = field(default_factory=dict)
    summary: list[str] = field(default_factory=list)  # for the user, who is asked


def survey(fetched: Fetched) -> Contents:
    if not (folder := fetched.folder):
        is_wheel = fetched.pinned.endswith(".whl")
        return _package(Path(fetched.pinned).name.partition("-")[0] if is_wheel else Requirement(fetched.pinned).name)
    project = _parsed(folder / "pyproject.toml").get("project", {})
    if "harness_host" in project.get("entry-points", {}):
        return _package(project["name"], project.get("dependencies", ()))
    return _files(folder, fetched.source)


def _package(name: str, needs: Iterable[str] = ()) -> Contents:
    summary = [f"{_RUNS_CODE}the Python package {name}, with your rights, as it is installed and in every run"]
    if listed := ", ".join(needs):
        summary.append(f"the packages that it needs: {listed}")
    return Contents(canonicalize_name(name), summary=summary)


def _files(folder: Path, source: str) -> Contents:
    files, (plugins, elsewhere) = _listed(folder), _claude_plugins(folder)
    skills = [file.parent for file in files if file.name.lower() == "skill.md"]
    rule_folder = Path("rules") if (folder / "rules").is_dir() or skills or plugins else Path()
    rules = [f for f in files if f.parent == rule_folder and f.suffix.lower() == ".toml" and f.stem != "pyproject"]

    def of_plugins(kind: str) -> list[str]:
        places = [plugin / kind for plugin in plugins]
        return [f.stem for f in files if f.suffix.lower() == ".md" and any(map(f.is_relative_to, places))]

    found = {
        "skill": [skill.name or folder.name for skill in skills],
        "command": of_plugins("commands"),
        "agent": of_plugins("agents"),
        "rule file": [file.name for file in rules],
    }
    if not any(found.values()):
        remedy = f" Its plugins are elsewhere; add each by its URL: {', '.join(elsewhere)}." if elsewhere else ""
        raise SetupError(f"{source} holds no Python plugin, SKILL.md, rule file or Claude Code plugin.{remedy}")
    summary = [_line(noun, names) for noun, names in found.items() if names]
    scripts = [f for f in files if f.suffix.lower() in _SCRIPTS and any(map(f.is_relative_to, [*skills, *plugins]))]
    if scripts:
        summary.append(f"{_RUNS_CODE}{_line('script', [f.name for f in scripts])}; the agent may ask to run them")
    if commanding := [file.name for file in rules if "command" in _keys(_parsed(folder / file))]:
        summary.append(f"{_RUNS_CODE}a command in {', '.join(commanding)}; it runs in the sandbox, unasked")
    if ignored := [file.as_posix() for file in files if file.name in ("hooks.json", ".mcp.json")]:
        summary.append(f"not used: {shorten(', '.join(ignored), 200)}")
    if elsewhere:
        summary.append(f"not added, since they are in other repositories: {shorten(', '.join(elsewhere), 400)}")
    folders: dict[Kind, list[str]] = {
        "claude_plugins": [plugin.as_posix() for plugin in plugins],
        "skills": ["."] if skills and not plugins else [],
        "rules": [rule_folder.as_posix()] if rules else [],
    }
    return Contents(folders=folders, summary=summary)


def _claude_plugins(folder: Path) -> tuple[list[Path], list[str]]:
    """The folders of its Claude Code plugins, and the addresses of those that a marketplace only points to."""
    marketplace = _parsed(folder / ".claude-plugin/marketplace.json")
    if not marketplace:
        is_plugin = any((folder / name).exists() for name in (".claude-plugin", "commands", "agents"))
        return [Path()] * is_plugin, []
    own, elsewhere = [], []
    root = marketplace.get("metadata", {}).get("pluginRoot", "")
    for entry in marketplace.get("plugins", ()):
        if isinstance(place := entry.get("source"), dict):
            elsewhere.append(str(place.get("url") or place.get("repo") or entry.get("name")))
        elif isinstance(place, str):
            path = (folder / (place if place.startswith(".") else Path(root, place))).resolve()
            if path.is_dir() and path.is_relative_to(folder):
                own.append(path.relative_to(folder))
    return list(dict.fromkeys(own)), elsewhere


def copy(folder: Path, target: Path) -> None:
    for file in _listed(folder):
        (target / file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(folder / file, target / file)


def _listed(folder: Path) -> list[Path]:
    """Its files, relative to it. A link that leads outside is left out: it could name a secret of the user's."""
    files, size = [], 0
    for parent, inner, names in os.walk(folder):
        inner[:] = sorted(name for name in inner if name not in _LEFT_OUT)
        for file in (Path(parent, name) for name in sorted(names)):
            if file.is_file() and file.resolve().is_relative_to(folder):
                files.append(file.relative_to(folder))
                size += file.stat().st_size
        if size > _MOST_BYTES:
            raise SetupError(f"The source has more than {_MOST_BYTES:,} bytes. Name the folder that you need of it.")
    return files


def _parsed(file: Path) -> dict[str, Any]:
    if not file.is_file():
        return {}
    try:
        text = file.read_text(encoding="utf-8-sig")
        return dict(json.loads(text) if file.suffix == ".json" else tomllib.loads(text))
    except (ValueError, TypeError) as error:
        raise SetupError(f"The source's {file.name} cannot be read: {error}. Nothing was added.") from None


def _keys(value: Any) -> set[str]:
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return {*(value if isinstance(value, dict) else ()), *(key for each in inner for key in _keys(each))}


def _line(noun: str, names: list[str]) -> str:
    return f"{counted(len(names), noun)}: {shorten(', '.join(names), 300)}"
