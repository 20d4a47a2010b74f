"""A skill's other files. Nothing outside its folder is read."""

import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from harness_host import PATH_LIMITS, Session, ToolError, is_secret_file
from harness_host.skills import Skill, Unreadable, read_file

_LISTED = 40


def file_list(skill: Skill, folder: Path | None = None) -> str:
    names = list(islice(_files(skill, folder or skill.folder), _LISTED + 1))
    return ", ".join([*names[:_LISTED], "and more"] if len(names) > _LISTED else names)


def _files(skill: Skill, top: Path) -> Iterator[str]:
    for folder, inner, names in islice(os.walk(top), 1000):
        is_environment = "pyvenv.cfg" in names
        inner[:] = [] if is_environment else sorted(n for n in inner if n[0] not in "._" and n != "node_modules")
        for file in (Path(folder, name) for name in sorted(names) if name[0] != "." and not is_environment):
            if file != skill.folder / skill.path.name:
                yield file.relative_to(skill.folder).as_posix()


def read_resource(skill: Skill, path: str, session: Session) -> str:
    if skill.folder / path == skill.folder / skill.path.name:
        return skill.body
    file = Path(os.path.realpath(skill.folder / path.replace("\0", "")))
    if not file.is_relative_to(skill.folder):
        raise ToolError(f"{path} is outside the skill {skill.name}. Give a path within its folder.")
    if is_secret_file(file):
        raise ToolError(f"{path} may hold credentials, so it is not read.")
    in_workspace = session.workspace and file.is_relative_to(session.workspace)
    known_as = file.relative_to(session.workspace or "") if in_workspace else file
    if (limits := session.service(PATH_LIMITS)) and limits.denies("read", known_as.as_posix()):
        raise ToolError(f"The user has denied reading {path}.")
    if os.path.isdir(file):  # noqa: PTH112
        return file_list(skill, file) or "There are no other files."
    try:
        content = read_file(file, session.limits.skill_bytes)
    except Unreadable as error:
        raise ToolError(f"{path}: {error} The skill's files: {file_list(skill) or 'none'}.") from None
    if b"\0" in content:
        raise ToolError(f"{path} is not UTF-8 text. A command can use it at {file}.")
    return content.decode("utf-8-sig", "replace")
