"""Runs git and the installers."""

import subprocess
from pathlib import Path

from harness_host import SetupError, head_and_tail


def output_of(*command: str | Path, env: dict[str, str] | None = None) -> str:
    """What the command prints. If it fails, the error has what it said."""
    program = Path(command[0]).name
    try:
        done = subprocess.run(command, env=env, stdin=subprocess.DEVNULL, capture_output=True)
    except FileNotFoundError:
        raise SetupError(f"This needs {program}, which is not installed. Install it, and try again.") from None
    if done.returncode:
        said = (done.stderr or done.stdout).decode(errors="replace").strip()
        raise SetupError(f"{program} failed:\n{head_and_tail(said, 2000)}")
    return done.stdout.decode(errors="replace").strip()
