"""A server's tools as the host's, so that rules, modes and approvals apply to them as to any other."""

import logging
import re
from collections import Counter
from collections.abc import Iterable
from contextvars import copy_context
from fnmatch import fnmatchcase
from typing import Any, NoReturn

from jsonschema import Draft202012Validator
from mcp import Client, types

from harness_host import EFFECTS, Image, Session, Tool, ToolError, ToolResult, ToolSpec, digest, suggest, to_json
from harness_plugin_mcp import resources
from harness_plugin_mcp.connection import Connection
from harness_plugin_mcp.content import readable
from harness_plugin_mcp.link import ServerError

log = logging.getLogger("harness_host")

_LONGEST_NAME = 64
_KEPT_OF_NAME = 55  # if it must end in a hash
_LONGEST_DESCRIPTION = 4000
_COMBINERS = ("anyOf", "oneOf", "allOf")


class RemoteTool(Tool):
    """One tool of a server, in one session. It holds the session, since `session` may be one of its parameters."""

    def __init__(self, name: str, listed: types.Tool, connection: Connection, session: Session) -> None:
        self.name, self._listed, self._connection, self._session = name, listed, connection, session
        self.description = (listed.description or listed.title or listed.name)[:_LONGEST_DESCRIPTION]
        self.input_schema, self.timeout = _portable(listed.input_schema), connection.server.timeout
        if connection.server.trusted and (hints := listed.annotations):
            # A hint that is not given has the protocol's default, which is the cautious one.
            reach = {"network"} if hints.open_world_hint is not False else set()
            self.effects = ({"read"} if hints.read_only_hint else EFFECTS - {"network"}) | reach
            self.idempotent = bool(hints.read_only_hint or hints.idempotent_hint)

    async def execute(self, /, **arguments: Any) -> ToolResult:
        this_call = copy_context()  # the SDK reports progress from a task of its own

        async def show(progress: float, total: float | None, message: str | None) -> None:
            amount = f"{progress:g} of {total:g}" if total else f"{progress:g}"
            text = self._connection.scrub(f"{message} ({amount})" if message else amount)
            this_call.run(self._session.progress, text)

        async def send(client: Client) -> types.CallToolResult:
            if any(self._listed is each for each in resources.TOOLS):
                return await resources.call(client, self._listed, arguments)
            return await client.call_tool(self._listed.name, arguments, progress_callback=show)

        result = await self._connection.request(send, self._session, may_wait=self.repeatable)
        parts = [readable(block) for block in result.content]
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


class UnavailableTool(Tool):
    """Stands in for a tool that the session began with, while its server is down, so that the session can go on.

    It keeps the default effects, so a call that a kill cut short is still recorded as of unknown outcome.
    """

    def __init__(self, spec: ToolSpec, server: str) -> None:
        self.name, self.description, self.input_schema = spec.name, spec.description, spec.parameters
        self._message = f"MCP server {server} is unavailable, so nothing was done."

    async def describe(self, arguments: dict[str, Any], session: Session) -> NoReturn:
        raise ToolError(self._message)  # before anyone is asked to approve it

    async def execute(self, /, **arguments: Any) -> NoReturn:
        raise ToolError(self._message)


def stand_ins(servers: Iterable[str], session: Session) -> list[Tool]:
    """The session's earlier tools of these servers, which have not started."""
    earlier = [spec for conversation in session.state.conversations.values() for spec in conversation.tools]
    prefixes = {server: _full_name(server, "")[:_KEPT_OF_NAME] for server in servers}
    return [
        UnavailableTool(spec, server)
        for spec in earlier
        for server, prefix in prefixes.items()
        if spec.name.startswith(prefix)
    ]


def _full_name(server: str, tool: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", f"mcp__{server}__{tool}")


def tools_of(connections: Iterable[Connection], session: Session) -> list[Tool]:
    """The chosen tools of these servers, under names that every model takes."""
    offers = [(each, listed) for each in connections for listed in _chosen(each, warn=not session.parent)]
    names = [_full_name(connection.name, listed.name) for connection, listed in offers]
    uses = Counter(names)
    tools: list[Tool] = []
    for name, (connection, listed) in zip(names, offers, strict=True):
        if uses[name] > 1 or len(name) > _LONGEST_NAME:
            name = f"{name[:_KEPT_OF_NAME]}_{digest(connection.name, listed.name)[:8]}"
        tools.append(RemoteTool(name, listed, connection, session))
    return tools


def _chosen(connection: Connection, warn: bool) -> list[types.Tool]:
    server, offer = connection.server, connection.offer
    tools = {tool.name: tool for tool in (*(resources.TOOLS if offer.has_resources else ()), *offer.tools)}
    names = sorted(tools)
    for glob in (*server.tools, *server.exclude_tools):
        if warn and glob != "*" and not any(fnmatchcase(name, glob) for name in names):
            log.warning("MCP server %s has no tool %r. %s", connection.name, glob, suggest(glob, names))
    return [
        tools[name]
        for name in names
        if any(fnmatchcase(name, glob) for glob in server.tools)
        and not any(fnmatchcase(name, glob) for glob in server.exclude_tools)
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
