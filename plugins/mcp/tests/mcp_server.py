"""A real MCP server for the tests: `mcp_server.py [--http | --sse | --odd | --endless]`."""

import asyncio
import os
import socket
import sys
from pathlib import Path

import uvicorn
from mcp import stdio_server, types
from mcp.server import MCPServer, Server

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


ODD_TOOLS = {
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
        if scope["type"] == "http" and (b"authorization", b"Bearer open-sesame") not in scope["headers"]:
            await send({"type": "http.response.start", "status": 401})
            return await send({"type": "http.response.body"})
        return await app(scope, receive, send)

    listener = socket.create_server(("127.0.0.1", int(os.environ.get("PORT", "0"))))
    print(listener.getsockname()[1], flush=True)
    uvicorn.Server(uvicorn.Config(guarded, log_level="critical")).run([listener])


if __name__ == "__main__":
    if "--http" in sys.argv or "--sse" in sys.argv:
        serve_http(server.streamable_http_app() if "--http" in sys.argv else server.sse_app())
    elif "--odd" in sys.argv or "--endless" in sys.argv:
        asyncio.run(serve_odd())
    else:
        server.run()
