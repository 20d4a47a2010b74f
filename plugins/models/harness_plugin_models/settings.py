"""The plugin's settings."""

from typing import Annotated, Any, Literal

from pydantic import Field, SecretStr, field_validator

from harness_host import Flag, Options


class ProviderSettings(Options):
    """A `[plugins.models.providers.NAME]` table."""

    like: str | None = Field(default=None, description="For a new provider, the preset whose dialect it speaks.")
    base_url: str | None = Field(default=None, description="The service's address.")
    key_variable: str | None = Field(default=None, description="The environment variable that holds the key.")
    api_key: SecretStr | None = Field(default=None, description="The key itself, for programs that hold it.")
    key_header: str | None = Field(default=None, pattern=r"^[A-Za-z0-9-]+$", description="The header for the key.")
    token_command: str | list[str] | None = Field(default=None, description="Prints a token to use in place of a key.")
    token_seconds: float = Field(default=300, gt=0, description="How long a token is used before it is renewed.")
    headers: dict[str, str] = Field(default={}, description="Added to every request.")
    extra_body: dict[str, Any] = Field(default={}, description="Fields added to every request's body.")


class Settings(Options):
    """The `[plugins.models]` table."""

    fallback: Annotated[str | None, Flag("--fallback-model", "SPEC")] = Field(
        default=None, description="The model that takes over the turn when the first one has failed for good."
    )
    web_search: Annotated[bool, Flag("--web-search")] = Field(
        default=False, description="Let the model use its service's web search, with no approval for each search."
    )
    web_search_domains: list[str] = Field(default=[], description="Search only these domains.")
    web_search_max_uses: int = Field(default=5, ge=1, description="Searches in one reply.")
    cache: Literal["5m", "1h", "off"] = Field(default="5m", description="How long Claude's prompt cache lives.")
    connect_seconds: float = Field(default=30, gt=0, description="The wait for a connection.")
    stall_seconds: float = Field(default=300, gt=0, description="The longest silence before or within a reply.")
    reply_seconds: float = Field(default=3600, gt=0, description="The longest that one reply may take.")
    providers: dict[str, ProviderSettings] = Field(default={}, description="Changes to presets, and new providers.")
    http_client: Any = Field(default=None, exclude=True, description="From Python, an `httpx2.AsyncClient` to use.")

    @field_validator("http_client")
    @classmethod
    def _is_a_client(cls, client: Any) -> Any:
        import httpx2

        if client is not None and not isinstance(client, httpx2.AsyncClient):
            raise ValueError("give an httpx2.AsyncClient, from Python")
        return client
