"""The part of each kind of file that decides which tests run, and how."""

import configparser
import json
import re
import tomllib
from collections.abc import Callable, Iterable
from pathlib import PurePosixPath
from typing import Any

MAKEFILES = ("GNUmakefile", "makefile", "Makefile")


def _ini(text: str) -> Any:
    parser = configparser.RawConfigParser()
    parser.read_string(text)
    sections = {name: dict(parser[name]) for name in parser.sections() if re.search(r"pytest|^testenv", name)}
    return {name: {key: each[key] for key in each.keys() - {"deps", "extras"}} for name, each in sections.items()}


def _pyproject(text: str) -> Any:
    values = tomllib.loads(text)
    plugins = values.get("project", {}).get("entry-points", {}).get("pytest11")
    tool = values.get("tool", {})
    hatch = (each.get("scripts", {}) for each in tool.get("hatch", {}).get("envs", {}).values())
    tasks = (tool.get("pdm", {}).get("scripts", {}), tool.get("poe", {}).get("tasks", {}), *hatch)
    return [each for each in (tool.get("pytest"), plugins, *(table.get("test") for table in tasks)) if each]


def _package(text: str) -> Any:
    package = json.loads(text)
    return npm_scripts(text, ["test"]) | {
        key: package[key] for key in ("jest", "mocha", "ava", "vitest") if key in package
    }


def npm_scripts(text: str, names: Iterable[str]) -> dict[str, str]:
    """These scripts of a package.json, and those that run with them."""
    try:
        scripts = {name: str(line) for name, line in json.loads(text)["scripts"].items()}
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return {}
    found: dict[str, str] = {}
    wanted = list(names)
    while wanted:
        base = wanted.pop()
        for name in {f"pre{base}", base, f"post{base}"} & scripts.keys() - found.keys():
            found[name] = scripts[name]
            wanted += re.findall(r"\b(?:npm|pnpm|yarn|bun)(?: run| run-script| -\S+)* ([\w:.-]+)", scripts[name])
    return found


def make_rules(text: str, targets: Iterable[str]) -> list[str]:
    """The rules for these targets, or else for the first, with the rules and variables that they use."""
    blocks = [block.strip() for block in re.split(r"(?<!\\)\n(?=[^\t\n])", re.sub(r"(?m)^#.*", "", text))]
    heads = {
        block: re.split(r"[:=?+]", block)[0].split() for block in blocks if block and not block.startswith(".PHONY")
    }
    first = next((names for block, names in heads.items() if re.match(r"[^.:=][^:=]*:(?!=)", block)), [])
    wanted = {*(list(targets) or first), "SHELL", ".SHELLFLAGS", "MAKEFLAGS", ".IGNORE", ".ONESHELL", "PATH", "include"}
    found: dict[str, None] = {}
    while more := [block for block, names in heads.items() if block not in found and wanted & {*names}]:
        found |= dict.fromkeys(more)
        wanted |= {word for block in more for word in re.findall(r"[\w./-]+", block)}
    return list(found)


def _vite(text: str) -> Any:
    return re.findall(r"(?s)\btest\s*:.*", " ".join(text.split()))


_PARTS: dict[str, Callable[[str], Any]] = {
    r"pyproject\.toml": _pyproject,
    r"setup\.cfg|tox\.ini": _ini,
    r"package\.json": _package,
    r"vite\.config\.\w+": _vite,
    r"Cargo\.toml": lambda text: re.findall(r"(?m)^ *(?:autotests|test|doctest) *= *false", text),
    r"pom\.xml": lambda text: re.findall(r"<(?:skipTests|testFailureIgnore|maven\.test\.[\w.]+|exclude)>[^<]*", text),
    r"\.npmrc": lambda text: re.findall(r"(?m)^\s*(?:script-shell|node-options).*", text),
    "|".join(MAKEFILES): lambda text: make_rules(text, ["test"]) if re.search(r"(?m)^test\s*:", text) else None,
    # Modules of the last few names are imported in place of the runner, or before it.
    r"\.?pytest\.(ini|toml)|(jest|vitest|playwright|ava|karma)\.(conf|config|setup|workspace)\.\w+|\.(mocharc\.\w+|taprc|rspec)"
    r"|(_?pytest|pluggy|unittest|sitecustomize|usercustomize)\.py": lambda text: ["exists", *text.split()],
}
_ANY_NAME = re.compile("|".join(_PARTS))
_SHADOWING_PACKAGE = r"(src/)?(_?pytest|pluggy|unittest|sitecustomize)/__(init|main)__\.py"


def is_configuration(path: str) -> bool:
    """Whether a file of this name can configure tests."""
    return bool(_ANY_NAME.fullmatch(path.rpartition("/")[2]) or re.fullmatch(_SHADOWING_PACKAGE, path))


def test_settings(path: str, text: str | None) -> Any:
    """What the file says about tests, in a form that can be compared. `None` if it says nothing."""
    if text is None or not (reader := _reader(path)):
        return None
    try:
        return reader(text) or None
    except (ValueError, TypeError, AttributeError, RecursionError, configparser.Error):
        return text


def _reader(path: str) -> Callable[[str], Any] | None:
    name = "pytest.py" if re.fullmatch(_SHADOWING_PACKAGE, path) else PurePosixPath(path).name
    return next((reader for form, reader in _PARTS.items() if re.fullmatch(form, name)), None)
