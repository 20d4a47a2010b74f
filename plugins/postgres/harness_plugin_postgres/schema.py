"""Creates the schema `harness`, and brings an older one up to date."""

from importlib.resources import files

from harness_host import SetupError
from harness_plugin_postgres.database import Connection

MIGRATIONS = ["schema_1.sql"]  # the schema's version is the number of these that have been applied

_MIGRATION_LOCK = 0x4841524E  # "HARN"
_OLDEST_SERVER = 140000  # for idle_session_timeout


def _version(connection: Connection, name: str) -> int:
    query = "SELECT tablename FROM pg_tables WHERE schemaname = 'harness'"
    tables = {table for (table,) in connection.execute(query)}
    if not tables:
        return 0
    if "journal_versions" not in tables:
        raise SetupError(f"In {name}, the schema `harness` is another program's. Give the journal its own database.")
    [(version,)] = connection.execute("SELECT max(version) FROM harness.journal_versions")
    if version > len(MIGRATIONS):
        raise SetupError(
            f"{name} has the newer schema {version}, and this is {len(MIGRATIONS)}. Upgrade harness-plugin-postgres."
        )
    return int(version)


def migrate(connection: Connection, name: str) -> None:
    if connection.info.server_version < _OLDEST_SERVER:
        raise SetupError(f"{name} is older than PostgreSQL 14. Upgrade the server.")
    if (encoding := connection.info.parameter_status("server_encoding")) not in ("UTF8", "SQL_ASCII"):
        raise SetupError(f"{name} has the encoding {encoding}, which cannot hold all text. Use a UTF8 database.")
    if _version(connection, name) == len(MIGRATIONS):
        return
    with connection.transaction():
        connection.execute("SET LOCAL idle_in_transaction_session_timeout = '60s'")
        connection.execute("SELECT pg_advisory_xact_lock(%s)", [_MIGRATION_LOCK])
        # IF NOT EXISTS would need the right to create schemas, even where an administrator has made this one.
        if not connection.execute("SELECT 1 FROM pg_namespace WHERE nspname = 'harness'").fetchone():
            connection.execute("CREATE SCHEMA harness")
        for applied in range(_version(connection, name), len(MIGRATIONS)):
            connection.execute(files("harness_plugin_postgres").joinpath(MIGRATIONS[applied]).read_bytes())
            connection.execute("INSERT INTO harness.journal_versions VALUES (%s)", [applied + 1])
