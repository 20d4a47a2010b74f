"""Opens the store that a URL names."""

from pathlib import Path

from harness_host.core.journal.memory import MemoryStore
from harness_host.core.plugins.host import Host
from harness_host.core.sessions.client import SessionClient
from harness_host.core.spec.errors import SetupError
from harness_host.core.spec.store import Store
from harness_host.stores.sqlite import SQLiteStore


def open_store(url: Store | str | Path, host: Host) -> Store:
    """`sqlite:///relative`, `sqlite:////absolute`, `memory://`, or a plugin's scheme."""
    if not isinstance(url, str):
        return url if isinstance(url, Store) else SQLiteStore(url)
    scheme, separator, rest = url.partition("://")
    if scheme == "memory" or rest == "/:memory:":
        return MemoryStore()
    if scheme == "sqlite" and rest.strip("/"):
        return SQLiteStore(_sqlite_file(rest))
    if separator and scheme in host.stores:
        return host.stores[scheme].open(url)
    # The rest of a URL may hold a password.
    cause = f"No plugin serves stores at {scheme}://" if separator and scheme != "sqlite" else "That is no store URL"
    raise SetupError(f"{cause}. Use sqlite:///PATH, or postgresql://… with the postgres plugin.")


def _sqlite_file(path: str) -> Path:
    """People write `sqlite:///a/b.db` both for a relative path, as SQLAlchemy does, and for an absolute one."""
    relative, absolute = Path(path.removeprefix("/")), Path(path)
    if not relative.parent.is_dir() and absolute.parent.is_dir():
        return absolute
    if not path.startswith("/./") and absolute.is_file() and absolute.resolve() != relative.resolve():
        raise SetupError(f"sqlite://{path} is ambiguous. Write sqlite:///{path}, or sqlite:///.{path}.")
    return relative


class HITLManager(SessionClient):
    """A `SessionClient` for a store that may be given by its URL or its path."""

    def __init__(self, store: Store | str | Path, *, host: Host | None = None) -> None:
        if host:
            self.host = host
        super().__init__(store if isinstance(store, Store) else open_store(store, self.host))
