"""Keeps the journal in PostgreSQL, where many machines can reach it."""

from pydantic import Field

from harness_host import Options, Store, StoreProvider, hookimpl


class Settings(Options):
    pool_size: int = Field(default=8, ge=1, description="The most connections that one process uses for queries.")
    outage_seconds: float = Field(
        default=60, ge=0, description="How long a read or a write waits for a database that has gone away."
    )
    owner_timeout_seconds: float = Field(
        default=20, ge=1, le=86_400, description="A process that is silent for this long loses its sessions."
    )


@hookimpl
def harness_stores(settings: Settings) -> list[StoreProvider]:
    def open(url: str) -> Store:
        from harness_plugin_postgres.store import PostgresStore

        return PostgresStore(url, settings)

    return [StoreProvider("postgresql", open), StoreProvider("postgres", open)]
