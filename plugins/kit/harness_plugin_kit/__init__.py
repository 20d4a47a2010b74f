"""The author's kit: `harness new`, `conform`, `check` and `backtest`, and rules that need no Python."""

from pydantic import Field

from harness_host import Options


class Settings(Options):
    max_file_bytes: int = Field(default=100_000_000, ge=1, description="The largest file that `harness check` reads.")
