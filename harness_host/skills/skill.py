"""One skill, command or agent: loaded leniently for its users, and validated strictly for its author."""

import os
import re
import stat
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from harness_host.core.util.spelling import suggest
from harness_host.core.util.text import shorten
from harness_host.skills.front_matter import Unreadable, read_fields, split

LARGEST = 1_000_000  # bytes; the default of `limits.skill_bytes`
_LONGEST = {"name": 64, "description": 1024, "compatibility": 500}
_SWITCHES = ("disable-model-invocation", "user-invocable")
_KEYS = (*_LONGEST, *_SWITCHES, "license", "metadata", "allowed-tools", "argument-hint")
_TRUTH = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}


Kind = Literal["skill", "command", "agent"]


class Bundle(NamedTuple):
    """A Claude Code plugin: a folder that may hold `skills/`, `commands/` and `agents/`."""

    name: str
    root: Path  # with links resolved


@dataclass(frozen=True, eq=False)
class Skill:
    """Instructions in a Markdown file: a `SKILL.md`, a slash command or an agent, as `kind` says."""

    name: str
    description: str
    path: Path  # of its file, as it was found
    folder: Path  # with links resolved
    allowed_tools: tuple[str, ...]
    argument_hint: str
    shown_to_model: bool
    user_invocable: bool
    problems: tuple[str, ...]  # departures from the format that did not stop it from loading
    content: bytes = field(repr=False)
    kind: Kind = "skill"
    bundle: Bundle | None = None  # the Claude Code plugin that it is part of
    fields: Mapping[str, Any] = field(default_factory=dict, repr=False)  # the front matter, with keys in lower case

    @property
    def body(self) -> str:
        """The text below the front matter."""
        return split(_decoded(self.content, []), required=False)[1]

    @property
    def file_name(self) -> str:
        """The name that it has on disk: its folder's for a skill, and otherwise its file's."""
        return _name_on_disk(self.path, self.kind)

    def tool_list(self, key: str) -> tuple[str, ...]:
        """The entries of a key such as `tools`, as they were written."""
        return _tool_list(self.fields, key)

    def folders(self, workspace: Path | None) -> dict[str, str]:
        """The values of Claude Code's placeholders for folders, as far as they have any here."""
        root = self.bundle.root if self.bundle else None
        known = {"SKILL_DIR": self.folder, "PLUGIN_ROOT": root, "PROJECT_DIR": workspace}
        return {f"${{CLAUDE_{name}}}": str(folder) for name, folder in known.items() if folder}


def _name_on_disk(path: Path, kind: Kind) -> str:
    return path.parts[-2] if kind == "skill" else path.stem


def skill_file(names: Iterable[str]) -> str | None:
    """The one of a folder's files that is its SKILL.md, in any letter case."""
    return min((name for name in names if name.lower() == "skill.md"), default=None)


def read_file(path: str | Path, limit: int) -> bytes:
    """A regular file of at most `limit` bytes. Raises `Unreadable`."""
    try:
        status = os.stat(path)  # noqa: PTH116
        if not stat.S_ISREG(status.st_mode):  # opening a pipe would block
            raise Unreadable("It is not a regular file.")
        if status.st_size > limit:
            raise Unreadable(f"It is larger than {limit:,} bytes (limits.skill_bytes). Split it into several files.")
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            return file.readall()
    except OSError as error:
        raise Unreadable(f"It cannot be read: {error.strerror}.") from None


def parse_skill(
    content: bytes, path: Path, folder: Path | None = None, kind: Kind = "skill", bundle: Bundle | None = None
) -> Skill:
    """The skill in the file at `path`. Raises `Unreadable` if it has no description or no readable front matter.

    A command needs neither. It is named for its file, and without a description only the user can start it.
    """
    problems: list[str] = []
    head, body = split(_decoded(content, problems), required=kind != "command")
    fields = {key.lower().replace("_", "-"): value for key, value in read_fields(head, problems).items()}
    name, description = " ".join(_text(fields, "name").split()), _text(fields, "description")
    own_name = _name_on_disk(path, kind)
    if kind == "command":
        if not (body or description):
            raise Unreadable("It is empty. Write the prompt that the command stands for.")
        name = own_name
    elif not description:
        raise Unreadable(f"It has no description. Add `description:` with what the {kind} does and when to use it.")
    if kind == "skill":
        problems += _departures(fields, name, own_name)
    switches = {key: _TRUTH.get(str(fields[key]).lower()) for key in _SWITCHES if key in fields}
    problems += (f"`{key}` must be true or false." for key, value in switches.items() if value is None)
    return Skill(
        name=name[:200] or own_name,
        description=description or shorten(body.partition("\n")[0].lstrip("# "), 100),
        path=path,
        folder=folder or path.parent.resolve(),
        allowed_tools=_tool_list(fields, "allowed-tools"),
        argument_hint=_text(fields, "argument-hint"),
        shown_to_model=bool(description) and switches.get("disable-model-invocation", False) is False,
        user_invocable=switches.get("user-invocable") is not False,
        problems=tuple(problems),
        content=content,
        kind=kind,
        bundle=bundle,
        fields=fields,
    )


def _departures(fields: Mapping[str, Any], name: str, folder: str) -> Iterator[str]:
    if not name:
        yield f"It has no name. Add `name: {folder}`."
    elif not re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", name):
        yield f"The name {shorten(name)!r} is not lower-case letters and digits with single inner hyphens."
    elif name != folder:
        yield f"The name {shorten(name)!r} differs from the folder's, {folder!r}. Make them the same."
    for key, longest in _LONGEST.items():
        if len(_text(fields, key)) > longest:
            yield f"The {key} is over {longest:,} characters. Shorten it."


def _tool_list(fields: Mapping[str, Any], key: str) -> tuple[str, ...]:
    tools = fields.get(key, "")
    listed = " ".join(map(str, tools)) if isinstance(tools, list) else _text(fields, key)
    # An unclosed pattern stays attached, so that `Bash(git` never counts as all of `Bash`.
    return tuple(re.findall(r"[^\s,(\[\]]+(?:\s?\([^)]*\)?)?", listed))


def load_skill(path: str | Path, limit: int = LARGEST) -> Skill:
    """The skill in a folder, or in a SKILL.md. Raises `Unreadable`."""
    file = Path(os.path.abspath(path))  # noqa: PTH100
    if file.is_dir():
        file /= skill_file(each.name for each in file.iterdir()) or "SKILL.md"
    return parse_skill(read_file(file, limit), file)


def validate_skill(path: str | Path, limit: int = LARGEST) -> list[str]:
    """Every way in which a skill's folder, or its SKILL.md, departs from the format. None, if it is valid."""
    try:
        skill = load_skill(path, limit)
    except Unreadable as error:
        return [str(error)]
    problems = list(skill.problems)
    fields = read_fields(split(_decoded(skill.content, []))[0], [])
    if skill.path.name != "SKILL.md":
        problems.append(f"The file is named {skill.path.name}. Name it SKILL.md.")
    for key, value in fields.items():
        if key not in _KEYS:
            problems.append(f"The key {key!r} is unknown, so it belongs under `metadata`. {suggest(key, _KEYS)}")
        elif key == "metadata":
            if not (isinstance(value, dict) and all(isinstance(each, str) for each in value.values())):
                problems.append("`metadata` must map names to texts.")
        elif not isinstance(value, str) and key != "allowed-tools":
            problems.append(f"`{key}` must be text.")
    if not skill.body:
        problems.append("It has no instructions. Write them below the front matter.")
    prose = "".join(skill.body.split("`")[::2])  # without code
    for link in dict.fromkeys(re.findall(r"\]\(([\w./-]{1,200})[)#]", prose)):
        if not ((target := (skill.folder / link).resolve()).is_relative_to(skill.folder) and target.exists()):
            problems.append(f"It links to {link}, which is not in the skill's folder.")
    return problems


def _decoded(content: bytes, problems: list[str]) -> str:
    text = content.decode("utf-8-sig", "replace").replace("\r\n", "\n").replace("\r", "\n")
    if ("\ufffd" in text and "\ufffd".encode() not in content) or "\0" in text[:8]:
        problem = "It is not UTF-8 text. Save it as UTF-8."
        if "\0" in text[:8] or "\ufffd" in split(text)[0]:
            raise Unreadable(problem)
        problems.append(problem)
    return text


def _text(fields: Mapping[str, Any], key: str) -> str:
    value = fields.get(key)
    return value.strip() if isinstance(value, str) and value not in ("null", "~") else ""
