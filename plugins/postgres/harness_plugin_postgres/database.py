"""Connections to one database. Every query is one statement, so a frozen client never holds a row's lock."""

import logging
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.rows import TupleRow
from psycopg_pool import ConnectionPool, PoolClosed, PoolTimeout

from harness_host import SetupError, StoreError, in_thread
from harness_plugin_postgres import Settings

log = logging.getLogger("harness_host")
logging.getLogger("psycopg.pool").addHandler(logging.NullHandler())  # it warns of every attempt; `query` warns once

Connection = psycopg.Connection[TupleRow]
Values = Sequence[Any] | Mapping[str, Any]

# The URL may override these. Without them, a query to a machine that has vanished would hang for many minutes.
_DEFAULTS = {
    "application_name": "harness-host",
    "connect_timeout": 10,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 25_000,
}
# A commit that a crash could undo would leave a hole in a session whose owner lives on, so all are synchronous.
# Compiling a query by JIT would take far longer than running it.
_SET_UP = """SET default_transaction_isolation = 'read committed'; SET jit = off;
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'"""
_RECONNECT_SECONDS = 1


def _parameters(url: str) -> dict[str, Any]:
    """libpq's errors quote the URL, and it would take the rest of a password with @ or / for the host's name."""
    credentials = url.partition("://")[2].rpartition("@")[0]
    try:
        given = None if "@" in credentials or "/" in credentials else conninfo_to_dict(url)
    except (psycopg.Error, UnicodeError):
        given = None
    if given is None or not all(port.isdigit() for port in str(given.get("port", "")).split(",") if port):
        raise SetupError(
            "The store's URL is not valid. Write postgresql://USER:PASSWORD@HOST:PORT/DATABASE?OPTION=VALUE, and in a "
            "name or a password write @ as %40, / as %2F, % as %25 and a space as %20. Or set PGPASSWORD."
        )
    return {**_DEFAULTS, **given, "client_encoding": "UTF8", "autocommit": True}


def _set_up(connection: Connection) -> None:
    connection.execute(_SET_UP)


def _is_outage(error: psycopg.OperationalError) -> bool:
    """A lost connection, a shutdown or a deadlock; not a full disk, which waiting does not fix."""
    return error.sqlstate is None or error.sqlstate.startswith(("08", "57P", "40"))


class Database:
    def __init__(self, url: str, settings: Settings) -> None:
        self._parameters, self._outage_seconds = _parameters(url), settings.outage_seconds
        host, port, name = (self._parameters.get(key, "") for key in ("host", "port", "dbname"))
        self.name = f"postgresql://{host}{port and ':'}{port}/{name}"
        self.is_stalled = False  # while a query waits to be tried again
        self._has_warned = False
        self._pool = ConnectionPool(
            kwargs=self._parameters,
            configure=_set_up,
            min_size=0,
            max_size=settings.pool_size,
            reconnect_timeout=_RECONNECT_SECONDS,  # its own backoff would outlast a restart by far
            open=True,
        )

    def connect(self) -> Connection:
        """A connection outside the pool."""
        connection = psycopg.connect(**self._parameters)
        _set_up(connection)
        return connection

    @contextmanager
    def faults(self) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            cause = error.diag.message_primary or str(error).partition("\n")[0]
            raise StoreError(
                f"Cannot use the journal {self.name}: {cause.rstrip('.')}. "
                "Put that right; sessions then resume where they were."
            ) from None

    async def query(self, statement: str, values: Values = ()) -> list[TupleRow]:
        """Run a statement that is safe to repeat, waiting out a restart of the database."""
        return await in_thread(self._query, statement, values)

    def _query(self, statement: str, values: Values) -> list[TupleRow]:
        deadline = None
        with self.faults():
            while True:
                try:
                    with self._pool.connection(2 * _RECONNECT_SECONDS) as connection:
                        cursor = connection.execute(statement, values)
                        self.is_stalled = self._has_warned = False
                        return cursor.fetchall() if cursor.rownumber is not None else []
                except psycopg.OperationalError as error:
                    if isinstance(error, PoolClosed) or not _is_outage(error):
                        raise
                    self.is_stalled = True
                    deadline = deadline or time.monotonic() + self._outage_seconds
                    if time.monotonic() >= deadline:
                        if isinstance(error, PoolTimeout):
                            self.connect().close()  # raises the cause, which the pool keeps to itself
                        raise
                    if not (self._has_warned or isinstance(error, PoolTimeout)):
                        self._has_warned = True
                        log.warning("Lost the journal %s. Trying again for %g s.", self.name, self._outage_seconds)

    def close(self) -> None:
        self._pool.close(timeout=0.2)
