"""Fingerprints of the runner and of the scripts that judge the agent. Git may ignore them, so no snapshot has them."""

import base64
import csv
import hashlib
import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from harness_host import digest
from harness_plugin_code import project
from harness_plugin_code.configuration import is_configuration, test_settings
from harness_plugin_code.keeping import Judges
from harness_plugin_code.scripts import Scripts

_PROGRAMS = ("python", "python3", "pytest", "tox", "node", "npm", "sh", "bash", "jest", "vitest", "mocha", "tape")
_PYTHON_RUNNER = ("*.pth", "*customize*", "_pytest", "pytest", "pytest.py", "pytest_*", "pluggy", "xdist")
_NODE_RUNNER = ("jest", "jest-cli", "jest-circus", "expect", "vitest", "@vitest/expect", "mocha", "chai", "tape", "ava")
_CODE = (".py", ".js", ".cjs", ".mjs", "package.json")
_EXCLUDES = ".git/info/exclude"
_SUITE_COMMANDS = ("npm test", "make test")


def survey(root: Path, commands: Sequence[str], like: Judges | None = None) -> Judges:
    """How the judges stand now; with `like`, those of an earlier survey. It does not walk the whole workspace."""
    read = partial(project.read, root)
    had_tests = like["had_tests"] if like else project.seems_to_have_tests(root)
    scripts = Scripts([*commands, *(_SUITE_COMMANDS if had_tests else ())], read)
    programs = like["programs"] if like else sorted({*_PROGRAMS, *scripts.programs})
    runner = [file for folder in _program_folders(root) for file in folder.iterdir() if file.name in programs]
    for site in _site_packages(root):
        runner += (file for form in _PYTHON_RUNNER for file in site.glob(form) if not file.name.endswith("-info"))
    runner += (root / "node_modules" / name for name in _NODE_RUNNER if (root / "node_modules" / name).is_dir())
    nearby = [file.name for file in root.iterdir()]
    settings = {path: test_settings(path, read(path)) for path in nearby if is_configuration(path)}
    settings[_EXCLUDES] = re.findall(r"(?m)^[^#\n].*", read(_EXCLUDES) or "")  # it can hide a changed test
    return Judges(
        commands=list(commands),
        programs=programs,
        runner={file.relative_to(root).as_posix(): _fingerprint(file, root) for file in runner},
        scripts={path: _digest(parts) for path, parts in scripts.parts.items() if not _is_installed(path)},
        settings={path: _digest(part) for path, part in settings.items() if part},
        installed=sorted({*_distributions(root), *filter(None, (_node_package(file, root) for file in runner))}),
        had_tests=had_tests,
    )


def tampered(root: Path, before: Judges, now: Judges) -> list[str]:
    """The parts of the runner that have changed, other than by installing a package."""
    new = {*now["installed"]} - {*before["installed"]}
    changed = [path for path, mark in now["runner"].items() if before["runner"].get(path) != mark]
    records = dict(pair for name, info in _distributions(root).items() if name in new for pair in _record(info))

    def was_installed(file: Path) -> bool:
        if not (target := file.resolve()).is_relative_to(root):
            return target.name.startswith(("python", "pypy")) and file.name.startswith("python")  # a new virtualenv
        if package := _node_package(file, root):
            return package in new
        return all(records.get(os.path.normpath(each)) == _sha256(each) for each in _files(file))

    # An upgrade may drop a file, but not a program.
    removed = [path for path in before["runner"].keys() - now["runner"].keys() if "site-packages" not in path]
    return [*removed, *(path for path in changed if not was_installed(root / path))]


def _is_installed(path: str) -> bool:
    return path.startswith(tuple(f"{name}/" for name in (*project.VIRTUALENVS, "node_modules")))


def _program_folders(root: Path) -> list[Path]:
    folders = [*(root / name / "bin" for name in project.VIRTUALENVS), root / "node_modules/.bin"]
    return [folder for folder in folders if folder.is_dir()]


def _site_packages(root: Path) -> list[Path]:
    return [site for name in project.VIRTUALENVS for site in (root / name).glob("lib/*/site-packages")]


def _distributions(root: Path) -> dict[str, Path]:
    """By name, version and installer, since each installer writes its own launchers."""
    infos = (info for site in _site_packages(root) for info in site.glob("*.dist-info"))
    return {f"{info.stem} {(project.read(root, str(info / 'INSTALLER')) or '').strip()}": info for info in infos}


def _record(info: Path) -> Iterator[tuple[str, str]]:
    """Each file that an installer wrote, with its hash."""
    with suppress(OSError, ValueError, csv.Error), (info / "RECORD").open(encoding="utf-8", newline="") as lines:
        for path, mark, _ in csv.reader(lines):
            yield os.path.normpath(info.parent / path), mark.removeprefix("sha256=")


def _node_package(file: Path, root: Path) -> str | None:
    """The name and version of the npm package that the file, or what it links to, is in."""
    for folder in (target := file.resolve(), *target.parents):
        if folder.is_relative_to(root) and "node_modules" in folder.parent.relative_to(root.parent).parts:
            with suppress(ValueError, LookupError, TypeError):
                package = json.loads(project.read(root, str(folder / "package.json")) or "")
                return f"{package['name']}@{package['version']}"
    return None


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files: list[Path] = []
    for folder, folders, names in os.walk(path):
        folders[:] = sorted({*folders} - {"node_modules", "__pycache__"})
        files += (Path(folder, name) for name in sorted(names) if name.endswith(_CODE))
    return files


def _fingerprint(path: Path, root: Path) -> str:
    if not (target := path.resolve()).is_relative_to(root):
        return digest(str(target))
    return digest(*((file.name, _sha256(file)) for file in _files(path)))


def _sha256(file: Path) -> str:
    """As a RECORD file writes it."""
    with suppress(OSError):
        if file.is_file():
            return base64.urlsafe_b64encode(hashlib.sha256(file.read_bytes()).digest()).decode().rstrip("=")
    return "unreadable"


def _digest(part: Any) -> str:
    return digest(json.dumps(part, sort_keys=True, default=str))
