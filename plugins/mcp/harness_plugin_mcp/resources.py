"""A server's resources, as two more of its tools. So the same filters, rules and approvals apply to them."""

from contextlib import suppress
from typing import Any

from mcp import Client, MCPError, types

from harness_host import ToolError, shorten

_READS = types.ToolAnnotations(read_only_hint=True)
_LIST = types.Tool(
    name="list_resources",
    description="List the documents and data that this server has, by URI.",
    input_schema={"type": "object", "properties": {"cursor": {"type": "string"}}},
    annotations=_READS,
)
_READ = types.Tool(
    name="read_resource",
    description="Read one of this server's resources.",
    input_schema={"type": "object", "properties": {"uri": {"type": "string"}}, "required": ["uri"]},
    annotations=_READS,
)
TOOLS = (_LIST, _READ)


async def call(client: Client, tool: types.Tool, arguments: dict[str, Any]) -> types.CallToolResult:
    """Run one of `TOOLS`."""
    if tool is _LIST:
        return types.CallToolResult(content=[types.TextContent(text=await _listing(client, arguments.get("cursor")))])
    try:
        read = await client.read_resource(arguments["uri"])
    except MCPError as error:
        if error.code in (types.INVALID_PARAMS, -32002):  # the second is "not found" in older revisions
            raise ToolError(f"The server has no resource {arguments['uri']}. List its resources.") from None
        raise
    return types.CallToolResult(content=[types.EmbeddedResource(resource=each) for each in read.contents])


async def _listing(client: Client, cursor: str | None) -> str:
    page = await client.list_resources(cursor=cursor or None)
    lines = [_line(each.uri, each) for each in page.resources]
    if not cursor:
        with suppress(MCPError):  # a server need not have templates
            templates = (await client.list_resource_templates()).resource_templates
            lines += (_line(f"{each.uri_template} (fill in the braces)", each) for each in templates)
    if page.next_cursor:
        lines.append(f"There are more: cursor={page.next_cursor}")
    return "\n".join(lines)


def _line(uri: str, listed: types.Resource | types.ResourceTemplate) -> str:
    return f"{uri}: {shorten(listed.description or listed.title or listed.name, 200)}"
