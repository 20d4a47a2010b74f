"""The file of cases."""

import shutil
import tomllib
from pathlib import Path, PureWindowsPath
from typing import Any

from pydantic import Field, ValidationError, field_validator

from harness_host import Globs, Options, SetupError, digest, suggest

_NOT_COPIED = ("__pycache__", ".pytest_cache")


class Case(Options):
    """A task, the workspace that it starts in, and what judges the outcome."""

    task: str = Field(min_length=1, description="What the agent is asked.")
    folder: Path | None = Field(default=None, description="A folder to copy as the workspace, from the file of cases.")
    files: dict[str, str] = Field(default={}, description="The workspace's files, by path.")
    hidden_files: dict[str, str] = Field(default={}, description="Files that are written after the run, for judges.")
    rules: dict[str, dict[str, Any]] = Field(default={}, description="Declared rules that judge the run, by name.")
    judges: list[str] = Field(default=[], description="Installed rules that judge it, even if they are switched off.")
    unchanged: list[str] = Field(default=[], description="Globs of the given files that must stay as they are.")

    @field_validator("files", "hidden_files")
    @classmethod
    def _inside(cls, files: dict[str, str]) -> dict[str, str]:
        for path in map(PureWindowsPath, files):  # it knows both separators
            if path.anchor or ".." in path.parts or not path.parts:
                raise ValueError(f"{path.as_posix()!r} is not a path inside the workspace")
        return files

    @field_validator("unchanged")
    @classmethod
    def _are_globs(cls, globs: list[str]) -> list[str]:
        Globs(globs)
        return globs

    def fill(self, workspace: Path) -> None:
        """Make the workspace as the agent first sees it."""
        if self.folder:
            try:
                shutil.copytree(self.folder, workspace, symlinks=True, ignore=shutil.ignore_patterns(*_NOT_COPIED))
            except shutil.Error as error:
                file, _, cause = error.args[0][0]
                raise SetupError(f"Cannot copy {file}: {cause}. Take it out of the case's folder.") from None
        workspace.mkdir(exist_ok=True)
        write_files(workspace, self.files)

    def fingerprint(self) -> str:
        """A text that changes when the case or a file of its folder does."""
        copied = files_in(self.folder) if self.folder else {}
        stamps = [(name, file.stat().st_mtime_ns, file.stat().st_size) for name, file in copied.items()]
        return digest(self.model_dump(mode="json"), stamps)


class _CaseFile(Options):
    rules: dict[str, dict[str, Any]] = {}
    judges: list[str] = []
    cases: dict[str, Case] = Field(min_length=1)


def read_cases(file: Path) -> dict[str, Case]:
    """The cases of a TOML file, by name. The file's own `rules` and `judges` are added to each."""
    try:
        whole = _CaseFile.model_validate(tomllib.loads(file.read_text(encoding="utf-8-sig")))
    except ValidationError as error:
        first = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
        problem = first["msg"].removeprefix("Value error, ") + "."
        if first["type"] == "extra_forbidden":
            keys = (Case if len(first["loc"]) > 1 else _CaseFile).model_fields
            problem = f"no such key. {suggest(str(first['loc'][-1]), keys)}"
        raise SetupError(f"In {file}, {'.'.join(map(str, first['loc']))}: {problem}") from None
    except (OSError, ValueError) as error:
        raise SetupError(f"Cannot read {file}, which must be TOML in UTF-8: {error}.") from None
    cases = {}
    for name, own in whole.cases.items():
        folder = own.folder and (file.parent / own.folder).resolve()
        shared = {"rules": whole.rules | own.rules, "judges": [*whole.judges, *own.judges], "folder": folder}
        cases[name] = case = own.model_copy(update=shared)
        if not (case.rules or case.judges or case.unchanged):
            raise SetupError(f"In {file}, nothing judges the case {name}. Give it `rules`, `judges` or `unchanged`.")
        if folder and not folder.is_dir():
            raise SetupError(f"In {file}, cases.{name}.folder: {folder} is not a folder.")
        if folder and file.resolve().is_relative_to(folder):
            raise SetupError(f"In {file}, cases.{name}.folder holds this file, so the agent could read its judges.")
        given = [
            *(Path(path).as_posix() for path in case.files),
            *(files_in(folder) if folder and case.unchanged else ()),
        ]
        for glob in case.unchanged:
            if not (glob.startswith("!") or any(map(Globs([glob]).matches, given))):
                raise SetupError(
                    f"In {file}, cases.{name}.unchanged: no given file matches {glob!r}. {suggest(glob, given)}"
                )
    return cases


def files_in(folder: Path) -> dict[str, Path]:
    """The regular files under a folder, by their paths from it."""
    found = {file.relative_to(folder): file for file in sorted(folder.rglob("*"))}
    skipped = {".git", *_NOT_COPIED}
    return {
        path.as_posix(): file
        for path, file in found.items()
        if skipped.isdisjoint(path.parts) and file.is_file() and not file.is_symlink()
    }


def write_files(workspace: Path, files: dict[str, str]) -> None:
    """Write files in place of whatever is there, and never through a link, which the agent may have made."""
    for path, text in files.items():
        file = workspace
        for part in Path(path).parts:
            file /= part
            if file.is_symlink() or file.is_file():
                file.unlink()
        if file.is_dir():
            shutil.rmtree(file)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(text.encode())
