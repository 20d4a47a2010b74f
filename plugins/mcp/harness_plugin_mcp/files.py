"""Reads a JSON file of servers, as any of the common clients writes it."""

import json
import logging
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic.alias_generators import to_snake

from harness_host import SetupError, suggest
from harness_plugin_mcp.settings import LONGEST_TIMEOUT, OAuth, Server

log = logging.getLogger("harness_host")

# Manuals often show `"mcpServers": {…}` without the braces around it.
_BARE_MEMBER = re.compile(r'(?:\s|//[^\n]*|/\*.*?\*/)*+"', re.S)
_SECTIONS = ("mcpServers", "mcp_servers", "servers", "context_servers", "mcp")
# What other clients call our keys, in snake case.
_SYNONYMS = {
    "include_tools": "tools",
    "enabled_tools": "tools",
    "disabled_tools": "exclude_tools",
    "http_url": "url",
    "server_url": "url",
    "http_headers": "headers",
    "environment": "env",
    "transport": "type",
    "transport_type": "type",
}


def servers_in(file: Path, content: bytes) -> dict[str, Server]:
    """The file's entries by name. Raises `SetupError` with the place of a fault."""
    entries = _entries(_parsed(file, content))
    if not isinstance(entries, dict) or not all(isinstance(entry, dict) for entry in entries.values()):
        raise SetupError(f'{file} should have the form {{"mcpServers": {{"NAME": {{"command": "…"}}}}}}.')
    return {name: _server(f"In {file}, server {name}", entry) for name, entry in entries.items()}


def _parsed(file: Path, content: bytes) -> Any:
    import pyjson5

    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError:
        raise SetupError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
    if _BARE_MEMBER.match(text):
        text = f"{{{text}\n}}"
    try:
        return pyjson5.decode(text)
    except pyjson5.Json5Exception as error:
        near = re.search(r"near (\d+)", error.message or "")
        line = text.count("\n", 0, int(near[1]) - 1 if near else None) + 1
        raise SetupError(f"{file} is not JSON. Look for a missing comma, quote or bracket near line {line}.") from None


def _entries(document: Any) -> Any:
    """The table of servers: under one of the usual names, or the document itself."""
    if not isinstance(document, dict):
        return None
    for key in _SECTIONS:
        if key in document and not _is_entry(document[key]):
            return _entries(document[key]) if key == "mcp" else document[key]
    return document


def _is_entry(value: Any) -> bool:
    return isinstance(value, dict) and any(isinstance(value.get(key), str | list) for key in ("command", "url"))


def _server(place: str, given: dict[str, Any]) -> Server:
    entry = _known_keys(place, given, Server.model_fields)
    match entry.get("command"):
        case [program, *arguments] if isinstance(more := entry.get("args", []), list):
            entry |= {"command": program, "args": [*arguments, *more]}
        case {"path": program, **rest}:
            entry |= {"command": program, "args": rest.get("args") or [], "env": rest.get("env") or {}}
    if isinstance(oauth := entry.pop("oauth", None), dict):  # some clients also take true or false
        entry["oauth"] = _known_keys(f"{place}, oauth", oauth, OAuth.model_fields)
    if isinstance(env := entry.get("env"), dict):
        entry["env"] = {key: json.dumps(each) if isinstance(each, bool) else each for key, each in env.items()}
    for key in ("timeout", "startup_timeout"):
        if re.fullmatch(r"\d+(\.\d+)?", str(entry.get(key))) and float(entry[key]) > LONGEST_TIMEOUT:
            entry[key] = min(float(entry[key]) / 1000, LONGEST_TIMEOUT)  # it is in milliseconds
    try:
        return Server.model_validate(entry)
    except ValidationError as error:
        first = error.errors()[0]
        key = "".join(f", {part}" for part in first["loc"][:2])
        raise SetupError(f"{place}{key}: {first['msg'].removeprefix('Value error, ')}.") from None


def _known_keys(place: str, table: dict[str, Any], known: Collection[str]) -> dict[str, Any]:
    """The table under our names for its keys. Others are no error, since the file may serve other clients too."""
    kept = {}
    for written, value in table.items():
        key = _SYNONYMS.get(to_snake(written), to_snake(written))
        if key not in known:
            hint = suggest(key, known)
            log.warning("%s: the key %r is ignored.%s", place, written, f" {hint}" if hint.startswith("Did") else "")
        elif value is not None:
            kept[key] = value
    return kept
