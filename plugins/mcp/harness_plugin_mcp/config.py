"""Finds the servers that a session should have."""

import json
import logging
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from harness_host import HostView, SetupError, read_config, suggest
from harness_plugin_mcp.settings import Server, Settings

log = logging.getLogger("harness_host")

WORKSPACE_FILE = ".mcp.json"
# What other clients call our keys.
_SYNONYMS = {
    "includeTools": "tools",
    "excludeTools": "exclude_tools",
    "disabledTools": "exclude_tools",
    "httpUrl": "url",
    "serverUrl": "url",
    "transport": "type",
}
_VARIABLE = r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}"


def configured(settings: Settings, host: HostView, workspace: Path | None) -> dict[str, Server]:
    servers: dict[str, Server] = {}
    for file, needs_trust in dict(_files(settings, host, workspace)).items():
        content = read_config(file, host.settings.limits.config_bytes)
        if workspace and needs_trust and not host.trust(workspace).covers(content):
            raise SetupError(
                f"{file} is not trusted, or has changed since it was. It can run commands: read it, then run "
                "`harness trust`, or name it with --mcp-config. To go on without it, use --disable mcp."
            )
        servers |= _parse(file, content)
    return {name: server for name, server in sorted((servers | settings.servers).items()) if not server.disabled}


def _files(settings: Settings, host: HostView, workspace: Path | None) -> Iterator[tuple[Path, bool]]:
    """Each file, and whether it needs trust: it does if the workspace chose it, and not the user."""
    by_workspace: set[Path] = set()
    if workspace:
        if (workspace / WORKSPACE_FILE).is_file():
            yield (workspace / WORKSPACE_FILE).resolve(), True
        for layer in host.layers:
            if layer.is_file and Path(layer.source) == workspace / "harness.toml":
                by_workspace.update(map(Path, layer.values.get("plugins", {}).get("mcp", {}).get("config", ())))
    for named in settings.config:
        if workspace and named in by_workspace:
            file = (workspace / named.expanduser()).resolve()
            yield file, file.is_relative_to(workspace)
        else:
            yield named.expanduser().resolve(), False


def _parse(file: Path, content: bytes) -> dict[str, Server]:
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise SetupError(f"{file} is not JSON ({error}). JSON allows no comments and no trailing commas.") from None
    tables = document.get("mcpServers", document.get("servers")) if isinstance(document, dict) else None
    if not isinstance(tables, dict) or not all(isinstance(table, dict) for table in tables.values()):
        raise SetupError(f'{file} should have the form {{"mcpServers": {{"NAME": {{"command": "…"}}}}}}.')
    return {name: _server(f"In {file}, server {name}", table) for name, table in tables.items()}


def _server(place: str, table: dict[str, Any]) -> Server:
    table = {_SYNONYMS.get(key, key): value for key, value in table.items() if value is not None}
    for key in sorted(table.keys() - Server.model_fields.keys()):  # the file may serve other clients too
        hint = suggest(key, Server.model_fields)
        log.warning("%s: the key %r is ignored.%s", place, key, f" {hint}" if hint.startswith("Did") else "")
        del table[key]
    try:
        return Server.model_validate(table)
    except ValidationError as error:
        first = error.errors()[0]
        key = "".join(f", {part}" for part in first["loc"][:1])
        raise SetupError(f"{place}{key}: {first['msg'].removeprefix('Value error, ')}.") from None


def expanded(name: str, server: Server, workspace: Path | None) -> tuple[Server, set[str]]:
    """The server with each `${VARIABLE}` filled in, and the values that no message may show."""
    variables = {**os.environ, "workspaceFolder": str(workspace or Path.cwd())}
    secrets: set[str] = set()

    def note(key: str, value: str) -> str:
        if re.search("(?i)key|token|secret|passw|auth|credential|cookie", key):
            secrets.add(value.rpartition(" ")[2])
        return value

    def look_up(match: re.Match[str]) -> str:
        if (value := variables.get(match[1]) or match[2]) is None:
            raise SetupError(f"MCP server {name} needs the variable {match[1]}. Set it, or write ${{{match[1]}:-}}.")
        return note(match[1], value)

    def fill(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: note(key, fill(each)) for key, each in value.items()}
        return (
            [fill(each) for each in value] if isinstance(value, list) else value and re.sub(_VARIABLE, look_up, value)
        )

    filled = {key: fill(getattr(server, key)) for key in ("command", "args", "env", "cwd", "url", "headers")}
    return server.model_copy(update=filled), {secret for secret in secrets if len(secret) >= 4}
