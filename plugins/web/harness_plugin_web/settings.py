"""The `[plugins.web]` table."""

from pydantic import Field

from harness_host import Options


class Settings(Options):
    """The bounds of one fetch."""

    max_bytes: int = Field(default=5_000_000, ge=1, description="The largest page, once it is decompressed.")
    seconds: float = Field(default=30, gt=0, description="The longest fetch, with all its redirects.")
