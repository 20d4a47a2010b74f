"""Installs a package with whatever manages this environment, so that its next upgrade keeps the package."""

import os
import shutil
import sys
import tomllib
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import parse_qs, urlsplit

from packaging.utils import canonicalize_name

from harness_plugin_add.programs import output_of


class Installer(Protocol):
    def install(self, name: str, requirement: str, *, editable: bool = False) -> None:
        """Install the distribution `name`, or replace it."""

    def uninstall(self, name: str) -> None: ...


def own_installer() -> Installer:
    prefix = Path(sys.prefix)
    if (prefix / "pipx_metadata.json").exists():
        return _Pipx(prefix)
    if (prefix / "uv-receipt.toml").exists():
        return _UvTool(prefix)
    return _Pip() if find_spec("pip") else _UvPip(prefix)


def _named(requirement: str, editable: bool) -> list[str]:
    return ["--editable", requirement] if editable else [requirement]


class _Pip:
    _pip = (sys.executable, "-I", "-m", "pip", "--disable-pip-version-check")

    def install(self, name: str, requirement: str, *, editable: bool = False) -> None:
        output_of(*self._pip, "install", "--upgrade", *_named(requirement, editable))
        if requirement.startswith("git+"):  # pip keeps what it has if another commit has the same version
            output_of(*self._pip, "install", "--force-reinstall", "--no-deps", requirement)

    def uninstall(self, name: str) -> None:
        output_of(*self._pip, "uninstall", "--yes", name)


class _UvPip:
    def __init__(self, prefix: Path) -> None:
        beside = prefix.with_name(".venv-uv") / "bin"  # where the scripts of a checkout put it
        self._uv = shutil.which("uv") or shutil.which("uv", path=beside) or "uv"

    def install(self, name: str, requirement: str, *, editable: bool = False) -> None:
        fresh = ["--reinstall-package", name, "--upgrade-package", name, "--no-sources"]
        output_of(self._uv, "pip", "install", "--python", sys.executable, *fresh, *_named(requirement, editable))

    def uninstall(self, name: str) -> None:
        output_of(self._uv, "pip", "uninstall", "--python", sys.executable, name)


class _Pipx:
    def __init__(self, prefix: Path) -> None:
        self._environment, self._variables = prefix.name, {**os.environ, "PIPX_HOME": str(prefix.parents[1])}

    def install(self, name: str, requirement: str, *, editable: bool = False) -> None:
        output_of("pipx", "inject", "--force", self._environment, *_named(requirement, editable), env=self._variables)

    def uninstall(self, name: str) -> None:
        output_of("pipx", "uninject", "--leave-deps", self._environment, name, env=self._variables)


class _UvTool:
    """`uv tool install` keeps only what it is given, so it is given all that its receipt lists."""

    def __init__(self, prefix: Path) -> None:
        self._prefix = prefix

    def install(self, name: str, requirement: str, *, editable: bool = False) -> None:
        fresh = ["--reinstall-package", name, "--upgrade-package", name]
        self._install_again(name, "--with-editable" if editable else "--with", requirement, *fresh)

    def uninstall(self, name: str) -> None:
        self._install_again(name)

    def _install_again(self, without: str, *more: str) -> None:
        receipt = tomllib.loads((self._prefix / "uv-receipt.toml").read_text(encoding="utf-8"))["tool"]
        tool, *others = receipt["requirements"]
        arguments = _named(_requirement(tool), "editable" in tool)
        for other in others:
            if canonicalize_name(other["name"]) != without:
                arguments += ["--with-editable" if "editable" in other else "--with", _requirement(other)]
        variables = {**os.environ, "UV_TOOL_DIR": str(self._prefix.parent)}
        for entry in receipt.get("entrypoints", ())[:1]:
            variables["UV_TOOL_BIN_DIR"] = str(Path(entry["install-path"]).parent)
        python = ["--python", receipt["python"]] if "python" in receipt else []
        output_of("uv", "tool", "install", *python, *arguments, *more, env=variables)


def _requirement(entry: dict[str, Any]) -> str:
    """A line of uv's receipt, as a requirement."""
    extras = f"[{','.join(entry['extras'])}]" if entry.get("extras") else ""
    if place := entry.get("editable") or entry.get("directory") or entry.get("path"):
        return f"{place}{extras}"
    if "git" in entry:
        url = urlsplit(entry["git"])
        query = {key: value for key, (value, *_) in parse_qs(url.query).items()}
        revision = query.get("rev") or query.get("branch") or query.get("tag")
        place = f"git+{url.scheme}://{url.netloc}{url.path}" + (f"@{revision}" if revision else "")
        place += f"#subdirectory={query['subdirectory']}" if "subdirectory" in query else ""
    place = place or entry.get("url")
    return f"{entry['name']}{extras}" + (f" @ {place}" if place else entry.get("specifier", ""))
