"""The `[plugins.mcp]` table. A server has the same keys there as in `mcpServers` JSON."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from harness_host import Flag, Options

LONGEST_TIMEOUT = 3600


class OAuth(Options):
    """What a login needs beyond the server's address. Most servers need none of it."""

    client_id: str | None = Field(default=None, description="Of a client that you registered yourself.")
    client_secret: str | None = Field(default=None, description="That client's secret.")
    issuer: str | None = Field(default=None, description="The authorization server that it is registered with.")
    redirect_uri: str | None = Field(default=None, description="Its address on loopback, with a port.")
    scopes: list[str] | None = Field(default=None, description="By default, those that the server asks for.")


class Server(Options):
    """One server's entry."""

    command: str | None = Field(default=None, description="The program of a stdio server.")
    args: list[str] = Field(default=[], description="Its arguments.")
    env: dict[str, str] = Field(default={}, description="Its variables, beside the few that it inherits.")
    cwd: str | None = Field(default=None, description="Its folder; by default, the workspace.")
    url: str | None = Field(default=None, description="The address of an HTTP server.")
    headers: dict[str, str] = Field(default={}, description="Sent with each HTTP request.")
    oauth: OAuth = Field(default=OAuth(), description="Settings for `harness mcp login`.")
    type: Literal["stdio", "http", "sse"] | None = Field(default=None, description="By default it is found out.")
    trusted: bool = Field(default=False, description="Believe what the server says of its tools' effects.")
    required: bool = Field(default=False, description="Do not run without this server.")
    enabled: bool = Field(default=True, description="False has the effect of `disabled`.")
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
        return value and (
            "http" if word.startswith("streamable") else {"local": "stdio", "remote": None}.get(word, word)
        )

    @property
    def is_on(self) -> bool:
        """Whether it is to be started."""
        return self.enabled and not self.disabled

    @property
    def takes_login(self) -> bool:
        """Whether it is reached over HTTP, and its entry has no `Authorization` header of its own."""
        return bool(self.url) and "authorization" not in map(str.lower, self.headers)

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        if not self.is_on:
            return self
        if bool(self.command) == bool(self.url):
            raise ValueError("give either a command or a url")
        if self.type and (self.type == "stdio") != bool(self.command):
            raise ValueError(f"the type {self.type} needs a {'command' if self.url else 'url'}")
        if (self.timeout or 0) > LONGEST_TIMEOUT:
            raise ValueError(f"the timeout is in seconds, and at most {LONGEST_TIMEOUT}")
        return self


class Settings(Options):
    """The table `[plugins.mcp]`."""

    config: Annotated[list[Path], Flag("--mcp-config", "FILE")] = Field(
        default=[], description="JSON files of MCP servers, beside the workspace's .mcp.json."
    )
    servers: dict[str, Server] = Field(default={}, description="Servers by name. They override those of the files.")
