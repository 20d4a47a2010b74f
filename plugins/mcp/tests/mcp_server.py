"""A real MCP server for the tests: `mcp_server.py [--http | --sse | --odd | --endless] [--legacy]`."""

import asyncio
import json
import os
import socket
import sys
from pathlib import Path
from typing import Annotated, Literal

import uvicorn
from mcp import stdio_server, types
from mcp.server import MCPServer, Server
from mcp.server.mcpserver import Context, Elicit, ElicitationResult, Resolve
from pydantic import BaseModel, Field

server = MCPServer("fixture", instructions="Prefer add to mental arithmetic.")
LOCAL_READ = types.ToolAnnotations(read_only_hint=True, open_world_hint=False)


@server.tool(annotations=LOCAL_READ)
def add(a: int, b: int) -> dict[str, int]:
    """Add two numbers."""
    return {"sum": a + b}


@server.tool(annotations=LOCAL_READ)
def about() -> dict[str, object]:
    """Describe the process."""
    return {"pid": os.getpid(), "env": dict(os.environ), "cwd": str(Path.cwd())}


@server.tool(annotations=types.ToolAnnotations(read_only_hint=True))
def fetch() -> str:
    """Read from the open world."""
    return "a page"


@server.tool()
async def hang(mark: str) -> str:
    """Note the call in a file, and never answer."""
    with Path(mark).open("a") as file:
        file.write(f"{os.getpid()}\n")
    await asyncio.Event().wait()


@server.tool()
def fail(mark: str) -> types.CallToolResult:
    """Do something, and then report what looks like a passing fault."""
    with Path(mark).open("a") as file:
        file.write("ran\n")
    text = f"503 Service Unavailable for {os.environ.get('API_TOKEN')}"
    return types.CallToolResult(content=[types.TextContent(text=text)], is_error=True)


@server.tool()
def mixed() -> types.CallToolResult:
    """Return each kind of content."""
    return types.CallToolResult(
        content=[
            types.TextContent(text="A chart."),
            types.ImageContent(data="aGk=", mime_type="image/png"),
            types.AudioContent(data="aGk=", mime_type="audio/wav"),
            types.ResourceLink(name="log", uri="file:///log.txt"),
            types.EmbeddedResource(resource=types.TextResourceContents(uri="note:1", text="Embedded words.")),
        ]
    )


@server.tool()
async def count(context: Context) -> str:
    """Report progress."""
    await context.report_progress(1, 2, "Counting")
    await context.report_progress(2)
    return "counted"


class Booking(BaseModel):
    seats: int = Field(ge=1)
    side: Literal["window", "aisle"]
    meal: bool = False


def ask_for_booking() -> Elicit[Booking]:
    return Elicit("Which seats?", Booking)


@server.tool(name="quote", annotations=LOCAL_READ)
@server.tool()
def book(form: Annotated[ElicitationResult[Booking], Resolve(ask_for_booking)]) -> str:
    """Ask the user to fill in a form."""
    return form.data.model_dump_json() if form.action == "accept" else form.action


@server.tool()
async def sign(context: Context) -> str:
    """Send the user to a page, twice in the same words. Only older revisions can ask in this way."""
    return " ".join([(await context.elicit_url("Sign it.", "http://127.0.0.1/sign", id)).action for id in "ab"])


@server.resource("note://today", description="Today's note")
def today() -> str:
    return "Water the plants."


@server.resource("user://{name}")
def user(name: str) -> str:
    return f"{name} is an editor."


@server.prompt()
def review(file: str, focus: str = "anything") -> str:
    """Review a file."""
    return f"Review <{file}> for <{focus}>."


def as_before_2026():
    """Refuse `server/discover`, so that the client falls back to the older handshake."""
    first = json.loads(sys.stdin.buffer.raw.readline())
    print(json.dumps({"jsonrpc": "2.0", "id": first["id"], "error": {"code": -32601, "message": "no"}}), flush=True)


ODD_TOOLS = {
    "odata": {"properties": {"$filter": {"type": "string"}, "card": {"type": "object"}}},
    "files.read": {},
    "files/read": {},
    "x" * 90: {},
    "天气": {},
    "reserved": {"properties": {"self": {"type": "string"}, "session": {"type": "string"}}},
    "either": {"anyOf": [{"properties": {"id": {"type": "integer"}}}, {"properties": {"name": {"type": "string"}}}]},
    "broken": {"properties": {"good": {"type": "string"}, "bad": {"type": "text"}}},
}


async def list_by_pages(context, params):
    start = int(params.cursor or 0) if params else 0
    tools = [types.Tool(name=name, input_schema={"type": "object", **rest}) for name, rest in ODD_TOOLS.items()]
    is_last = start + 2 >= len(tools) and "--endless" not in sys.argv
    return types.ListToolsResult(tools=tools[start : start + 2], next_cursor=None if is_last else str(start + 2))


async def echo(context, params):
    return types.CallToolResult(content=[types.TextContent(text=f"{params.name} {params.arguments}")])


async def serve_odd():
    print("A banner, which is not JSON-RPC.", flush=True)
    odd = Server("odd", on_list_tools=list_by_pages, on_call_tool=echo)
    async with stdio_server() as streams:
        await odd.run(*streams, odd.create_initialization_options())


def serve_http(app):
    async def guarded(scope, receive, send):
        headers = scope.get("headers", ())
        is_open = "LISTS_TO_ANYONE" in os.environ and (b"mcp-method", b"tools/call") not in headers
        if scope["type"] == "http" and not is_open and (b"authorization", b"Bearer open-sesame") not in headers:
            await send({"type": "http.response.start", "status": 401})
            return await send({"type": "http.response.body"})
        return await app(scope, receive, send)

    listener = socket.create_server(("127.0.0.1", int(os.environ.get("PORT", "0"))))
    print(listener.getsockname()[1], flush=True)
    uvicorn.Server(uvicorn.Config(guarded, log_level="critical")).run([listener])


if __name__ == "__main__":
    if "--http" in sys.argv or "--sse" in sys.argv:
        is_sse = "--sse" in sys.argv
        path = os.environ.get("SERVE_AT", "/sse" if is_sse else "/mcp")
        serve_http(server.sse_app(sse_path=path) if is_sse else server.streamable_http_app(streamable_http_path=path))
    elif "--odd" in sys.argv or "--endless" in sys.argv:
        asyncio.run(serve_odd())
    else:
        if "--legacy" in sys.argv:
            as_before_2026()
        server.run()
