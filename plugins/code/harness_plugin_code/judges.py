"""Fingerprints of the runner and of the scripts that judge the agent. Git may ignore them, so no snapshot has them."""

import base64
import csv
import hashlib
import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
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
_INSTALLED = r"(^|/)([^/]*env[^/]*/(bin|lib)|node_modules)/"
_EXCLUDES = ".git/info/exclude"
_SUITE_COMMANDS = ("npm test", "make test", "python manage.py test")
_OF_A_NEW_VIRTUALENV = {"_virtualenv.pth": "import _virtualenv"}  # uv and virtualenv write it, and no record lists it


def survey(root: Path, commands: Sequence[str], like: Judges | None = None) -> Judges:
    """How the judges stand now; with `like`, those of an earlier survey. It does not walk the whole workspace."""
    read = partial(project.read, root)
    had_tests = like["had_tests"] if like else project.seems_to_have_tests(root)
    scripts = Scripts([*commands, *(_SUITE_COMMANDS if had_tests else ())], read)
    programs = like["programs"] if like else sorted({*_PROGRAMS, *scripts.programs})
    folders = like["folders"] if like else project.project_folders(root)
    runner = [file for folder in _program_folders(root, folders) for file in folder.iterdir() if file.name in programs]
    for site in _site_packages(root, folders):
        runner += (file for form in _PYTHON_RUNNER for file in site.glob(form) if not file.name.endswith("-info"))
    for modules in filter(Path.is_dir, (root / folder / "node_modules" for folder in folders)):
        runner += (modules / name for name in _NODE_RUNNER if (modules / name).is_dir())
    packages = (_node_package(file, root) for file in (*runner, *_node_dependencies(root, folders)))
    fingerprint = cache(partial(_fingerprint, root=root))  # a monorepo's packages all link to one runner
    nearby = [file.name for file in root.iterdir()]
    settings = {path: test_settings(path, read(path)) for path in nearby if is_configuration(path)}
    settings[_EXCLUDES] = re.findall(r"(?m)^[^#\n].*", read(_EXCLUDES) or "")  # it can hide a changed test
    return Judges(
        commands=list(commands),
        programs=programs,
        folders=folders,
        runner={file.relative_to(root).as_posix(): fingerprint(file.resolve()) for file in runner},
        scripts={path: _digest(parts) for path, parts in scripts.parts.items() if not re.search(_INSTALLED, path)},
        settings={path: _digest(part) for path, part in settings.items() if part},
        installed=sorted({*_distributions(root, folders), *filter(None, packages)}),
        had_tests=had_tests,
    )


def tampered(root: Path, before: Judges, now: Judges) -> list[str]:
    """The parts of the runner that have changed, other than by installing a package."""
    new = {*now["installed"]} - {*before["installed"]}
    changed = [path for path, mark in now["runner"].items() if before["runner"].get(path) != mark]
    infos = (info for name, info in _distributions(root, now["folders"]).items() if name in new)
    records = dict(pair for info in infos for pair in _record(info))

    def was_installed(file: Path) -> bool:
        if not (target := file.resolve()).is_relative_to(root):
            return target.name.startswith(("python", "pypy")) and file.name.startswith("python")  # a new virtualenv
        if package := _node_package(file, root):
            return package in new
        if text := _OF_A_NEW_VIRTUALENV.get(file.name):
            return (project.read(root, str(file)) or "").strip() == text
        return all(records.get(os.path.normpath(each)) == _sha256(each) for each in _files(file))

    # An upgrade may drop a file, but not a program.
    removed = [path for path in before["runner"].keys() - now["runner"].keys() if "site-packages" not in path]
    return [*removed, *(path for path in changed if not was_installed(root / path))]


def replaced_packages(root: Path, before: Judges) -> set[str]:
    """The packages that have been removed since that survey, or now have another version."""
    now = survey(root, before["commands"], like=before)
    old, new = ({name.partition(" ")[0] for name in each["installed"]} for each in (before, now))
    return old - new


def _program_folders(root: Path, folders: Sequence[str]) -> list[Path]:
    found = [venv / "bin" for folder in folders for venv in project.virtualenvs(root / folder)]
    return list(filter(Path.is_dir, [*found, *(root / folder / "node_modules/.bin" for folder in folders)]))


def _site_packages(root: Path, folders: Sequence[str]) -> list[Path]:
    venvs = (venv for folder in folders for venv in project.virtualenvs(root / folder))
    return [site for venv in venvs for site in venv.glob("lib/*/site-packages")]


def _distributions(root: Path, folders: Sequence[str]) -> dict[str, Path]:
    """By name, version, environment and installer, since each installer writes its own launchers."""
    found = {}
    for site in _site_packages(root, folders):
        for info in site.glob("*.dist-info"):
            installer = (project.read(root, str(info / "INSTALLER")) or "").strip()
            found[f"{info.stem} {installer} {digest(str(site.relative_to(root)))[:6]}"] = info
    return found


def _node_dependencies(root: Path, folders: Sequence[str]) -> Iterator[Path]:
    for folder in (root / name for name in folders if (root / name / "node_modules").is_dir()):
        with suppress(ValueError, TypeError, AttributeError):
            package = json.loads(project.read(root, str(folder / "package.json")) or "")
            for key in ("dependencies", "devDependencies"):
                yield from (folder / "node_modules" / name for name in package.get(key, ()))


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


def _fingerprint(target: Path, root: Path) -> str:
    if not target.is_relative_to(root):
        return digest(str(target))
    return digest(*((file.name, _sha256(file)) for file in _files(target)))


def _sha256(file: Path) -> str:
    """As a RECORD file writes it."""
    with suppress(OSError):
        if file.is_file():
            return base64.urlsafe_b64encode(hashlib.sha256(file.read_bytes()).digest()).decode().rstrip("=")
    return "unreadable"


def _digest(part: Any) -> str:
    return digest(json.dumps(part, sort_keys=True, default=str))
