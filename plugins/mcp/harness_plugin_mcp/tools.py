"""A server's tools as the host's, so that rules, modes and approvals apply to them as to any other."""

import logging
import re
from collections import Counter
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Any

from jsonschema import Draft202012Validator
from mcp import types

from harness_host import EFFECTS, Image, Tool, ToolResult, digest, suggest, to_json
from harness_plugin_mcp.connection import Connection, ServerError

log = logging.getLogger("harness_host")

_LONGEST_NAME = 64
_LONGEST_DESCRIPTION = 4000
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_COMBINERS = ("anyOf", "oneOf", "allOf")


class RemoteTool(Tool):
    def __init__(self, name: str, listed: types.Tool, connection: Connection) -> None:
        self.name, self._listed, self._connection = name, listed, connection
        self.description = (listed.description or listed.title or listed.name)[:_LONGEST_DESCRIPTION]
        self.input_schema, self.timeout = _portable(listed.input_schema), connection.server.timeout
        if connection.server.trusted and (hints := listed.annotations):
            # A hint that is not given has the protocol's default, which is the cautious one.
            reach = {"network"} if hints.open_world_hint is not False else set()
            self.effects = ({"read"} if hints.read_only_hint else EFFECTS - {"network"}) | reach
            self.idempotent = bool(hints.read_only_hint or hints.idempotent_hint)

    async def execute(self, /, **arguments: Any) -> ToolResult:
        result = await self._connection.call(self._listed.name, arguments)
        parts = [_part(block) for block in result.content]
        images = [part for part in parts if isinstance(part, Image)]
        text = "\n".join(part for part in parts if isinstance(part, str))
        structured = "" if result.structured_content is None else to_json(result.structured_content)
        limit = self._connection.limits.reply_bytes
        if max(len(text), len(structured)) + sum(len(image.base64) for image in images) > limit:
            raise ServerError(f"The call ran, but its result is larger than {limit:,} bytes (limits.reply_bytes).")
        if result.is_error:
            message = self._connection.scrub(text or structured or "The tool failed, and gave no reason.")
            # With an exception, the host does not take the text's word that another try is safe.
            return ToolResult(False, error=message, exception=ServerError(message))
        if structured:
            return ToolResult(data=result.structured_content, text=text or None, images=images)
        return ToolResult(data=text, images=images)


def tools_of(connections: Iterable[Connection]) -> list[Tool]:
    offers = [(connection, listed) for connection in connections for listed in _chosen(connection)]
    names = [re.sub(r"[^A-Za-z0-9_-]", "_", f"mcp__{connection.name}__{listed.name}") for connection, listed in offers]
    uses = Counter(names)
    tools: list[Tool] = []
    for name, (connection, listed) in zip(names, offers, strict=True):
        if uses[name] > 1 or len(name) > _LONGEST_NAME:
            name = f"{name[: _LONGEST_NAME - 9]}_{digest(connection.name, listed.name)[:8]}"
        tools.append(RemoteTool(name, listed, connection))
    return tools


def _chosen(connection: Connection) -> list[types.Tool]:
    server, names = connection.server, [tool.name for tool in connection.tools]
    for glob in (*server.tools, *server.exclude_tools):
        if glob != "*" and not any(fnmatchcase(name, glob) for name in names):
            log.warning("MCP server %s has no tool %r. %s", connection.name, glob, suggest(glob, names))
    return [
        tool
        for tool in sorted(connection.tools, key=lambda tool: tool.name)
        if any(fnmatchcase(tool.name, glob) for glob in server.tools)
        and not any(fnmatchcase(tool.name, glob) for glob in server.exclude_tools)
    ]


def _portable(schema: dict[str, Any]) -> dict[str, Any]:
    """A model's service refuses the whole request over one schema. The server still checks what is dropped here."""
    meta = Draft202012Validator(Draft202012Validator.META_SCHEMA)
    branches = [each for key in _COMBINERS if isinstance(schema.get(key), list) for each in schema[key]]
    properties: dict[str, Any] = {}
    for each in (*branches, schema):
        if isinstance(each, dict) and isinstance(each.get("properties"), dict):
            properties |= each["properties"]
    dropped = ("$schema", "not", "enum", *_COMBINERS)
    kept = {key: value for key, value in schema.items() if key not in dropped} | {"type": "object"}
    if meta.is_valid(kept := kept | {"properties": properties}):
        return kept
    kept["properties"] = {name: each if meta.is_valid(each) else {} for name, each in properties.items()}
    return kept if meta.is_valid(kept) else {"type": "object", "properties": {name: {} for name in properties}}


def _part(block: types.ContentBlock) -> str | Image:
    match block:
        case types.TextContent():
            return block.text
        case types.ImageContent() if block.mime_type in _IMAGE_TYPES:
            return Image(block.mime_type, block.data)
        case types.ResourceLink():
            return f"[{block.name}: {block.uri}]"
        case types.EmbeddedResource(resource=types.TextResourceContents() as resource):
            return f"[{resource.uri}]\n{resource.text}"
        case types.EmbeddedResource(resource=types.BlobResourceContents() as blob):
            if blob.mime_type in _IMAGE_TYPES:
                return Image(blob.mime_type, blob.blob)
            return f"[{blob.uri}: binary content, which cannot be shown]"
    return f"[Content of the type {getattr(block, 'mime_type', block.type)}, which cannot be shown]"
