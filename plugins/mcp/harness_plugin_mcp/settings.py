"""The `[plugins.mcp]` table. A server has the same keys there as in `mcpServers` JSON."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from harness_host import Flag, Options


class Server(Options):
    command: str | None = Field(default=None, description="The program of a stdio server.")
    args: list[str] = Field(default=[], description="Its arguments.")
    env: dict[str, str] = Field(default={}, description="Its variables, beside HOME, LOGNAME, PATH, SHELL, TERM, USER.")
    cwd: str | None = Field(default=None, description="Its folder; by default, the workspace.")
    url: str | None = Field(default=None, description="The address of an HTTP server.")
    headers: dict[str, str] = Field(default={}, description="Sent with each HTTP request.")
    type: Literal["stdio", "http", "sse"] | None = Field(default=None, description="Needed only for the older `sse`.")
    trusted: bool = Field(default=False, description="Believe what the server says of its tools' effects.")
    disabled: bool = Field(default=False, description="Do not start the server.")
    tools: list[str] = Field(default=["*"], description="Offer only the tools that match these globs.")
    exclude_tools: list[str] = Field(default=[], description="Never offer the tools that match these globs.")
    timeout: float | None = Field(default=None, gt=0, description="Seconds for a call; by default, as for any tool.")
    startup_timeout: float = Field(default=60, gt=0, description="Seconds to start and to list the tools.")

    model_config = Options.model_config | {"coerce_numbers_to_str": True}

    @field_validator("type", mode="before")
    @classmethod
    def _one_spelling(cls, value: object) -> object:
        word = str(value).lower()
        return value and ("http" if word.startswith("streamable") else word)

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        if self.disabled:
            return self
        if bool(self.command) == bool(self.url):
            raise ValueError("give either a command or a url")
        if self.type and (self.type == "stdio") != bool(self.command):
            raise ValueError(f"the type {self.type} needs a {'command' if self.url else 'url'}")
        if (self.timeout or 0) > 3600:  # some other clients count in milliseconds
            raise ValueError("the timeout is in seconds, and at most 3600")
        return self


class Settings(Options):
    config: Annotated[list[Path], Flag("--mcp-config", "FILE")] = Field(
        default=[], description="JSON files of MCP servers, beside the workspace's .mcp.json."
    )
    servers: dict[str, Server] = Field(default={}, description="Servers by name. They override those of the files.")
