import os
import runpy
import secrets
from contextlib import closing
from pathlib import Path

import psycopg
import pytest
from harness_plugin_postgres.store import PostgresStore


@pytest.fixture(scope="session")
def shared_server():
    if not (url := os.environ.get("SERVERS_POSTGRES_URL")):
        pytest.skip("needs PostgreSQL: run `scripts/servers scripts/test`")
    return url


@pytest.fixture(scope="session")
def new_database(shared_server):
    def create(options=""):
        name = f"test_{secrets.token_hex(6)}"
        with psycopg.connect(shared_server, autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} {options}")
        return f"{shared_server.rpartition('/')[0]}/{name}"

    return create


@pytest.fixture(scope="session")
def database(new_database):
    return new_database()


@pytest.fixture
def sql(database):
    with psycopg.connect(database, autocommit=True) as connection:
        connection.execute("DROP SCHEMA IF EXISTS harness CASCADE")
        yield connection.execute


@pytest.fixture
def url(database, sql):
    """A database with no journal in it."""
    return database


@pytest.fixture
def store(url):
    with closing(PostgresStore(url)) as opened:
        yield opened


@pytest.fixture(scope="module")
def own_server(shared_server):
    """For tests that stop the server."""
    with runpy.run_path(Path(__file__).parents[3] / "scripts/servers")["Postgres"]() as server:
        yield server
