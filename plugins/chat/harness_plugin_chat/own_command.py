"""`!command`: the user's own command, run as in their shell. No rule or sandbox applies, since no model chose it."""

import asyncio
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT

_KEPT_BYTES = 16_000  # of the output's end
_LONGEST_LINE = 16_000  # bytes; a longer one is shown in pieces


async def run(command: str, folder: Path | None, show: Callable[[str], None]) -> tuple[int, str]:
    """The exit code and the end of the output. `show` is given whole lines as they come.

    If this is cancelled, the command and all that it started are killed.
    """
    process = await asyncio.create_subprocess_shell(
        command,
        cwd=folder,
        stdin=DEVNULL,
        stdout=PIPE,
        stderr=STDOUT,
        executable=None if sys.platform == "win32" else os.environ.get("SHELL"),
        start_new_session=True,
    )
    assert process.stdout
    kept, unshown, size = b"", b"", 0
    try:
        while chunk := await process.stdout.read(4096):
            kept, size, unshown = (kept + chunk)[-_KEPT_BYTES:], size + len(chunk), unshown + chunk
            if end := unshown.rfind(b"\n") + 1 or (len(unshown) if len(unshown) > _LONGEST_LINE else 0):
                show(unshown[:end].decode(errors="replace").removesuffix("\n"))
                unshown = unshown[end:]
            await asyncio.sleep(0)  # under a flood of output a read never waits, and Esc would not be seen
        if unshown:
            show(unshown.decode(errors="replace"))
        code = await process.wait()
    except asyncio.CancelledError:
        with suppress(ProcessLookupError):
            if sys.platform == "win32":
                process.kill()
            else:
                os.killpg(process.pid, signal.SIGKILL)
        raise
    gap = f"[the first {size - len(kept):,} bytes are left out]\n" if size > len(kept) else ""
    return code, gap + kept.decode(errors="replace").replace("\0", "\\0")
