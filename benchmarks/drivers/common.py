"""What every driver shares. Imports nothing that would add to a cold start."""

import atexit
import os
import sys

URL, KEY, MODEL = os.environ["BENCH_URL"], "dummy", "mock-model"
SESSIONS, TURNS = int(os.environ["BENCH_SESSIONS"]), int(os.environ["BENCH_TURNS"])
LIMIT = 1000  # replaces each peer's default step cap


def echo(text: str) -> str:
    """Echo the text back.

    Args:
        text: The text to echo.
    """
    return (f"{text} " + "lorem ipsum dolor sit amet " * 38)[:1024]


def prompts(session: int) -> list[str]:
    return [f"Run the task. bench_{session}_{turn}_0" for turn in range(TURNS)]


def run_threads(session) -> None:
    if SESSIONS == 1:
        session(0)
        return
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(SESSIONS) as pool:
        list(pool.map(session, range(SESSIONS)))


async def run_tasks(session) -> None:
    import asyncio

    await asyncio.gather(*map(session, range(SESSIONS)))


@atexit.register
def _report_peak_rss() -> None:
    # VmHWM, because wait4's ru_maxrss inherits the parent's size across exec.
    with open("/proc/self/status") as status:  # noqa: PTH123 (pathlib would add to the start)
        print(next(line for line in status if line.startswith("VmHWM")))


def _loopback_only(event: str, args: tuple) -> None:
    if event in ("socket.connect", "socket.getaddrinfo"):
        host = args[1][0] if event == "socket.connect" else args[0]
        if host not in ("127.0.0.1", b"127.0.0.1"):
            print(f"refused non-loopback {event}: {host!r}", file=sys.stderr, flush=True)
            os._exit(3)


if os.environ.get("BENCH_GUARD"):  # untimed runs only: audit hooks cost time
    sys.addaudithook(_loopback_only)
