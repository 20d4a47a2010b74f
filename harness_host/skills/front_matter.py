"""Reads a SKILL.md's front matter as its author meant it, which is not always what YAML would make of it."""

import re
from typing import Any

_LONGEST = 100_000  # characters, with aliases expanded
_DEEPEST = 50
_FENCED = re.compile(r"\s*---[ \t]*\n(.*?)^(?:---+|\.\.\.)[ \t]*$", re.DOTALL | re.MULTILINE)
_ENTRY = re.compile(r"([A-Za-z][\w-]*)[ \t]*:[ \t]*(.*)", re.DOTALL)
_YAML_SIGNS = tuple("\"'|>[]{}&*!#%@`,?-")
_PROSE = ("description", "argument-hint")
_NEEDED = ("name", *_PROSE, "allowed-tools", "disable-model-invocation", "user-invocable", "tools", "disallowedtools")


class Unreadable(ValueError):
    """The file cannot be a skill. The message gives the cause and the remedy."""


class _Invalid(Unreadable):
    """It is not YAML, but may still be understood."""


def split(text: str, *, required: bool = True) -> tuple[str, str]:
    """The front matter and the body."""
    if match := _FENCED.match(text):
        if len(match[1]) > _LONGEST:
            raise Unreadable(f"The front matter is over {_LONGEST:,} characters. Move the text into the body.")
        return match[1].replace("\xa0", " "), text[match.end() :].strip()  # as pasted from a web page
    if text.lstrip().startswith("---"):
        raise Unreadable("The front matter is not closed. Put it between two lines that hold only `---`.")
    if not required:
        return "", text.strip()
    raise Unreadable("There is no front matter. Start the file with `---`, `name:`, `description:` and `---`.")


def read_fields(head: str, problems: list[str]) -> dict[str, Any]:
    """The keys and their values, in which every scalar is text. What had to be mended is added to `problems`."""
    lines = [_ENTRY.fullmatch(line.rstrip()) for line in head.split("\n") if line.strip()]
    plain = {line[1]: line[2] for line in lines if line and line[0].count(": ") == 1 and _is_plain(line[2])}
    if len(plain) == len(lines):  # most skills; this spares a run the import of the YAML parser
        return plain
    try:
        fields = _load(head)
    except _Invalid as error:
        fields = _entry_by_entry(head, error)
        problems.append(str(error))
    for key, value in (line.groups() for line in lines if line and line[1].lower() in _PROSE):
        cut_off = " #" in value and fields.get(key) == value.partition(" #")[0].rstrip()
        if cut_off or (value and not isinstance(fields.get(key, ""), str)):
            fields[key] = value
        if cut_off:
            problems.append(f"YAML takes ' #' in `{key}` for a comment. Put the value in quotes.")
    return fields


def _is_plain(value: str) -> bool:
    return not value.startswith(_YAML_SIGNS) and " #" not in value and not value.endswith(":")


def _entry_by_entry(head: str, error: _Invalid) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    uncommented = "\n".join(line for line in head.split("\n") if not line.startswith("#"))
    for text in re.split(r"\n(?=[A-Za-z][\w-]*[ \t]*:)", uncommented.strip()):
        if not (entry := _ENTRY.fullmatch(text)):
            raise error
        key, value = entry[1], " ".join(entry[2].split())
        try:
            fields |= _load(f"{key}: {entry[2].expandtabs(2)}")
        except _Invalid:
            opener = value[:1]
            closer = {"[": "]", "{": "}", '"': '"', "'": "'"}.get(opener, "")
            if opener in ("|", ">", "-") or closer not in value[1:]:
                if key.lower() in _NEEDED:
                    raise error from None
            else:
                fields[key] = value[1:-1] if opener in "\"'" and value.endswith(opener) else value
    return fields


def _load(text: str) -> dict[str, Any]:
    import yaml

    loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
    size, opened, anchors = 0, [], dict[str | None, int]()
    try:
        # Measured before it is built: the parser recurses, and whoever walks the value expands its aliases.
        for event in yaml.parse(text, loader):
            if isinstance(event, yaml.AliasEvent):
                size += anchors.get(event.anchor, 0)
            elif isinstance(event, yaml.ScalarEvent):
                anchors[event.anchor] = len(event.value) + 1
                size += len(event.value) + 1
            elif isinstance(event, yaml.CollectionStartEvent):
                opened.append((event.anchor, size))
                anchors[event.anchor], size = 2 * _LONGEST, size + 1  # an alias within it would never end
            elif isinstance(event, yaml.CollectionEndEvent):
                anchor, before = opened.pop()
                anchors[anchor] = size - before
            if size > 2 * _LONGEST:
                raise Unreadable(f"Its YAML aliases expand past {2 * _LONGEST:,} characters. Write the values out.")
            if len(opened) > _DEEPEST:
                raise Unreadable(f"The front matter is nested more than {_DEEPEST} deep. Flatten it.")
        fields = yaml.load(text, loader) or {}
    except yaml.YAMLError as error:
        is_unclosed = re.search("flow|quoted", getattr(error, "context", None) or "")
        mark = getattr(error, "context_mark" if is_unclosed else "problem_mark", None)
        place = f" at line {mark.line + 2}" if mark else ""
        problem = getattr(error, "problem", None) or getattr(error, "reason", "")
        raise _Invalid(f"The front matter is not valid YAML{place}: {problem}. Put the value in quotes.") from None
    if not isinstance(fields, dict):
        raise _Invalid("The front matter is not lines of `key: value`. Put a space after each key's colon.")
    return fields
