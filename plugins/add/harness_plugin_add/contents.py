"""Finds out what a fetched source holds, without running any of it."""

import json
import os
import shutil
import tomllib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from harness_host import SetupError, counted, shorten
from harness_host.skills import Place, Skill, scan
from harness_plugin_add.register import Kind
from harness_plugin_add.sources import Fetched

_LEFT_OUT = (".git", ".venv", "node_modules", "__pycache__")
_SCRIPTS = (".py", ".sh", ".js", ".mjs", ".ts", ".rb", ".ps1")
_MOST_BYTES = 500_000_000
_FAULTS_LISTED = 10
_PYPROJECT = Path("pyproject.toml")
_RUNS_CODE = "RUNS CODE: "


@dataclass
class Contents:
    """A Python package, or else the folders that the host is to be offered."""

    distribution: str | None = None
    folders: dict[Kind, list[str]] = field(default_factory=dict)
    summary: list[str] = field(default_factory=list)  # for the user, who is asked


def survey(fetched: Fetched) -> Contents:
    """What the source holds. Raises `SetupError` if that is nothing that can be added."""
    if not (folder := fetched.folder):
        is_wheel = fetched.pinned.endswith(".whl")
        return _package(Path(fetched.pinned).name.partition("-")[0] if is_wheel else Requirement(fetched.pinned).name)
    project = _parsed(folder / _PYPROJECT).get("project", {})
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
    places = [Place(folder / plugin, within=folder, holds="plugin") for plugin in plugins]
    catalog = scan(places or [Place(folder, within=folder)])
    offered = [*catalog.skills.values(), *catalog.agents.values()]
    faults = [
        f"{each.path.relative_to(folder)} does not load: {each.problem}" for each in catalog.skipped if each.is_fault
    ]
    rule_folder = Path("rules") if (folder / "rules").is_dir() or offered or plugins else Path()
    rules = [f for f in files if f.parent == rule_folder and f.suffix.lower() == ".toml" and f != _PYPROJECT]
    if not (offered or rules):
        remedy = [f"Its plugins are elsewhere; add each by its URL: {', '.join(elsewhere)}."] if elsewhere else []
        problem = f"{source} holds no Python plugin, skill, rule file or Claude Code plugin that loads."
        raise SetupError("\n  ".join([problem, *faults[:_FAULTS_LISTED], *remedy]))

    found = {kind: [each.name for each in offered if each.kind == kind] for kind in ("skill", "command", "agent")}
    found["rule file"] = [file.name for file in rules]
    summary = [_line(noun, names) for noun, names in found.items() if names]
    summary += (_RUNS_CODE + each for each in _what_runs_code(folder, files, offered, rules))
    summary += faults[:_FAULTS_LISTED]
    if faults[_FAULTS_LISTED:]:
        summary.append(f"and {len(faults) - _FAULTS_LISTED:,} more that do not load")
    if ignored := [file.as_posix() for file in files if file.name in ("hooks.json", ".mcp.json")]:
        summary.append(f"not used: {shorten(', '.join(ignored), 200)}")
    if elsewhere:
        summary.append(f"not added, since they are in other repositories: {shorten(', '.join(elsewhere), 400)}")
    folders: dict[Kind, list[str]] = {
        "claude_plugins": [plugin.as_posix() for plugin in plugins],
        "skills": ["."] if offered and not plugins else [],
        "rules": [rule_folder.as_posix()] if rules else [],
    }
    return Contents(folders=folders, summary=summary)


def _what_runs_code(folder: Path, files: list[Path], offered: list[Skill], rules: list[Path]) -> Iterator[str]:
    roots = {each.bundle.root if each.bundle else each.folder for each in offered}
    if scripts := [f.name for f in files if f.suffix.lower() in _SCRIPTS and roots & {*(folder / f).parents}]:
        yield f"{_line('script', scripts)}; the agent may ask to run them"
    for skill in offered:
        if skill.allowed_tools and skill.kind != "agent":
            yield f"{skill.name}, once it is used, allows unasked: {', '.join(skill.allowed_tools)}"
    if commanding := [file.name for file in rules if "command" in _keys(_parsed(folder / file))]:
        yield f"a command in {', '.join(commanding)}; it runs in the sandbox, unasked"


def _claude_plugins(folder: Path) -> tuple[list[Path], list[str]]:
    """The folders of its Claude Code plugins, and the addresses of those that a marketplace only points to."""
    marketplace = _parsed(folder / ".claude-plugin/marketplace.json")
    if not marketplace:
        is_skill = any(entry.name.lower() == "skill.md" for entry in folder.iterdir())  # its `agents/` are resources
        signs = (".claude-plugin",) if is_skill else (".claude-plugin", "commands", "agents")
        return [Path()] if any((folder / name).exists() for name in signs) else [], []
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


def copy(folder: Path, target: Path, found: Contents) -> None:
    """Copy the source's files. Where rule files are at the top, a pyproject.toml would be read as one."""
    left_out = _PYPROJECT if found.folders.get("rules") == ["."] else None
    for file in (file for file in _listed(folder) if file != left_out):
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
