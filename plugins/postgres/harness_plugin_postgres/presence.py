"""Shows other machines that this process is alive, by an advisory lock on a connection of its own.

PostgreSQL drops the lock at once if the process dies, and by `idle_session_timeout` if the process
freezes or is cut off. If it drops the lock of a live process, no data is lost: every append checks its lease.
"""

import secrets
import threading
from contextlib import suppress

import psycopg

from harness_plugin_postgres.database import Connection, Database

_RECONNECT_SECONDS = 0.25


class Presence:
    def __init__(self, database: Database, timeout: float) -> None:
        self.key = secrets.randbits(63)
        self.established = threading.Event()
        self._database, self._timeout = database, timeout
        self._lock = threading.Lock()
        self._leases: set[int] = set()
        self._last_lease = 0
        self._ended = threading.Event()

    def new_lease(self) -> int:
        with self._lock:
            self._last_lease += 1
            self._leases.add(self._last_lease)
            if self._last_lease == 1:  # a process that only reads needs no presence
                threading.Thread(target=self._maintain, name="harness-presence", daemon=True).start()
            return self._last_lease

    def drop_lease(self, lease: int) -> None:
        with self._lock:
            self._leases.discard(lease)

    def end(self) -> None:
        self._ended.set()

    def _maintain(self) -> None:
        while not self._ended.is_set():
            with suppress(psycopg.Error), self._database.connect() as connection:
                self._hold(connection)
            self.established.clear()
            self._ended.wait(_RECONNECT_SECONDS)

    def _hold(self, connection: Connection) -> None:
        connection.execute("SELECT set_config('idle_session_timeout', %s, false)", [f"{self._timeout * 1000:.0f}"])
        # Before the lock, or a session that was given up during an outage would be owned again for a moment.
        self._free_dropped_leases(connection)
        connection.execute("SELECT pg_advisory_lock(%s)", [self.key])
        self.established.set()
        while not self._ended.is_set():
            self._free_dropped_leases(connection)  # this is also the sign of life
            # No notification is expected. Unlike a sleep, this wait ends as soon as the connection does.
            list(connection.notifies(timeout=min(self._timeout / 5, 1)))

    def _free_dropped_leases(self, connection: Connection) -> None:
        """Frees what a cancelled acquire, or a release during an outage, has left behind."""
        with self._lock:
            values = self.key, self._last_lease, list(self._leases)
        connection.execute("SELECT harness.release(%s, 0, %s, %s::bigint[])", values)
