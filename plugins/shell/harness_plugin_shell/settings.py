"""The `[plugins.shell]` table."""

from typing import Annotated, Literal

from pydantic import Field

from harness_host import Flag, Options, Session


class Settings(Options):
    """How commands run, and what confines them."""

    sandbox: Annotated[Literal["auto", "namespaces", "bubblewrap", "landlock", "off"], Flag("--sandbox", "KIND")] = (
        Field(default="auto", description="What confines commands: auto, namespaces, bubblewrap, landlock or off.")
    )
    writable: list[str] = Field(default=[], description="More paths that commands may write.")
    readable: list[str] = Field(default=[], description="Hidden files and folders that commands may read after all.")
    hidden: list[str] = Field(default=[], description="More paths that commands may not read.")
    pass_env: list[str] = Field(default=[], description="Variables (globs) passed on although they look secret.")
    env: dict[str, str] = Field(default={}, description="Variables set for every command.")
    shell: str | None = Field(default=None, description="A POSIX shell; by default bash, or else sh.")
    max_seconds: float = Field(default=600, gt=0, description="The longest timeout that a call may ask for.")
    output_bytes: int = Field(default=200_000, ge=200, description="Output kept of one command: head and tail.")
    probe: list[str] = Field(
        default=["python3", "uv", "node", "git"], description="Programs whose `--version` the model is told."
    )

    def default_seconds(self, session: Session) -> float:
        """The timeout of a call that names none."""
        return min(session.limits.tool_seconds, self.max_seconds)
