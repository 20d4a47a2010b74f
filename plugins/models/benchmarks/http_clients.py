# /// script
# dependencies = ["aiohttp", "aiosonic", "curl-cffi", "httpcore2[asyncio]", "httptools", "httpx2", "pyreqwest"]
# ///
"""What each async HTTP client costs for a streamed POST: run it with `uv run --compile-bytecode`.

Each client runs in a process of its own against a server on loopback, in interleaved rounds. Figures are medians.
"""

import asyncio
import json
import re
import runpy
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

ROUNDS = 5
EVENTS = b'data: {"choices":[{"index":0,"delta":{"content":"word"}}]}\n\n' * 3
Post = Callable[[bytes], Awaitable[None]]


@asynccontextmanager
async def with_aiohttp(url: str) -> AsyncIterator[Post]:
    import aiohttp

    async def post(body: bytes) -> None:
        async with client.post(url, data=body) as response:
            while await response.content.readany():
                pass

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as client:
        yield post


@asynccontextmanager
async def with_httpx2(url: str) -> AsyncIterator[Post]:
    import httpx2

    async def post(body: bytes) -> None:
        async with client.stream("POST", url, content=body) as response:
            async for _ in response.aiter_bytes():
                pass

    async with httpx2.AsyncClient(limits=httpx2.Limits(max_keepalive_connections=100), timeout=60) as client:
        yield post


@asynccontextmanager
async def with_pyreqwest(url: str) -> AsyncIterator[Post]:
    from pyreqwest.client import ClientBuilder

    async def post(body: bytes) -> None:
        async with client.post(url).body_bytes(body).streamed_read_buffer_limit(0).build_streamed() as response:
            while await response.body_reader.read_chunk():
                pass

    async with ClientBuilder().build() as client:
        yield post


@asynccontextmanager
async def with_httpcore2(url: str) -> AsyncIterator[Post]:
    import httpcore2

    async def post(body: bytes) -> None:
        async with pool.stream("POST", url, content=body) as response:
            async for _ in response.aiter_stream():
                pass

    async with httpcore2.AsyncConnectionPool(max_connections=None) as pool:
        yield post


@asynccontextmanager
async def with_curl_cffi(url: str) -> AsyncIterator[Post]:
    from curl_cffi import AsyncSession

    async def post(body: bytes) -> None:
        async with client.stream("POST", url, data=body) as response:
            async for _ in response.aiter_content():
                pass

    async with AsyncSession(max_clients=100) as client:
        yield post


@asynccontextmanager
async def with_aiosonic(url: str) -> AsyncIterator[Post]:
    import aiosonic
    from aiosonic.pools import PoolConfig

    async def post(body: bytes) -> None:
        async for _ in (await client.post(url, data=body)).read_chunks():
            pass

    async with aiosonic.HTTPClient(aiosonic.TCPConnector({":default": PoolConfig(size=100)})) as client:
        yield post


@asynccontextmanager
async def with_httptools(url: str) -> AsyncIterator[Post]:
    """The plugin's own connections, loaded alone."""
    ours = runpy.run_path(str(Path(__file__).parents[1] / "harness_plugin_models" / "connections.py"))
    route, pool = ours["Route"](ours["Hop"]("127.0.0.1", urlsplit(url).port, None)), ours["Pool"].hold()

    async def post(body: bytes) -> None:
        connection = pool.take(route) or await ours["connect"](route, 60)
        await connection.send(b"POST / HTTP/1.1\r\ncontent-length: %d\r\n\r\n" % len(body), [body], 60)
        while await connection.read(60):
            pass
        pool.give_back(route, connection)

    yield post
    await pool.release()


CLIENTS = {name.removeprefix("with_"): client for name, client in list(globals().items()) if name.startswith("with_")}


def resident_mib() -> float:
    return int(Path("/proc/self/status").read_text().partition("VmRSS:")[2].split()[0]) / 1024


async def measure(name: str, url: str) -> dict[str, float]:
    started, memory = time.process_time(), resident_mib()
    async with CLIENTS[name](url) as post:
        await post(b"{}")
        figures = {"Import and first request, ms": (time.process_time() - started) * 1000}
        figures["Memory, MiB"] = resident_mib() - memory

        async def session(body: bytes, steps: int) -> None:
            for _ in range(steps):
                await post(body)

        for label, sessions, steps, size in (("600 KB", 1, 200, 600_000), ("100 at once, 20 KB", 100, 10, 20_000)):
            started = time.process_time()
            await asyncio.gather(*(session(b"x" * size, steps) for _ in range(sessions)))
            figures[f"A request, {label}, ms"] = (time.process_time() - started) * 1000 / (sessions * steps)
    return figures


async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    head = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
    with suppress(asyncio.IncompleteReadError, ConnectionError):
        while length := re.search(rb"(?i)content-length: (\d+)", await reader.readuntil(b"\r\n\r\n")):
            await reader.readexactly(int(length[1]))
            writer.write(b"%s%x\r\n%s\r\n0\r\n\r\n" % (head, len(EVENTS), EVENTS))
    writer.close()


async def compare() -> None:
    from statistics import median

    runs: dict[str, list[dict[str, float]]] = {name: [] for name in CLIENTS}
    async with await asyncio.start_server(answer, "127.0.0.1", 0, backlog=256, limit=1 << 20) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/"
        for name in [*CLIENTS] * ROUNDS:
            done = await asyncio.to_thread(subprocess.run, [sys.executable, __file__, name, url], capture_output=True)
            runs[name].append(json.loads(done.stdout))
            if done.returncode:
                print(f"The process with {name} crashed as it exited ({done.returncode}).", file=sys.stderr)
    labels = list(runs["aiohttp"][0])
    print("| Client |", " | ".join(labels), "|\n" + "|---" * (len(labels) + 1) + "|")
    for name, each in runs.items():
        print(f"| {name} |", " | ".join(f"{median(run[label] for run in each):.3g}" for label in labels), "|")


if __name__ == "__main__":
    if len(sys.argv) == 1:
        asyncio.run(compare())
    else:
        print(json.dumps(asyncio.run(measure(*sys.argv[1:]))), flush=True)
