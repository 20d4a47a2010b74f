import asyncio
import os
import secrets
import threading
import time
from contextlib import ExitStack, closing, suppress

import psycopg
import pytest
from harness_plugin_temporal import Cluster, Worker

from harness_host import Model, ModelProvider, hookimpl, open_store, resolved
from harness_host.testing import ScriptedModel


@pytest.fixture(scope="session")
def servers():
    url, address = os.environ.get("SERVERS_POSTGRES_URL"), os.environ.get("SERVERS_TEMPORAL_ADDRESS")
    if not (url and address):
        pytest.skip("needs PostgreSQL and Temporal: run `scripts/servers scripts/test`")
    name = f"test_{secrets.token_hex(6)}"
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return f"{url.rpartition('/')[0]}/{name}", address


class Models:
    """A plugin whose model says the line of the script that follows its replies so far, on whichever worker."""

    script = ("Done.",)

    @hookimpl
    def harness_models(self):
        plugin = self

        class Stateless(Model):
            provider, name = "scripted", "model"

            async def complete(self, request):
                line = plugin.script[sum(message.role == "assistant" for message in request.messages)]
                return await resolved(ScriptedModel([line]).complete(request))

        return [ModelProvider("scripted", lambda name, base_url: Stateless())]


class Fleet:
    """A journal and a queue of the test's own, with workers in threads or in processes."""

    def __init__(self, harness, url, address, resources):
        self.harness, self.url, self._resources = harness, url, resources
        self.models = Models()
        self.settings = {"address": address, "queue": secrets.token_hex(6)}
        self.flags = ("--store", url, "--temporal", address, "--queue", self.settings["queue"])
        harness.use("postgres", "temporal")
        self.store = resources.enter_context(closing(open_store(url, harness.host())))

    def cluster(self, host=None, **settings):
        return Cluster(self.store, host=host or self.harness.host(), **self.settings | settings)

    def worker(self, script=None, *, host=None, **options):
        """Returns the function that stops it."""
        self.models.script = script or self.models.script
        host = host or self.harness.use(scripted=self.models).host(model="scripted:model")
        options = {"workspace": self.harness.workspace, "refusal_seconds": 0, **self.settings, **options}
        loop = asyncio.new_event_loop()
        working = loop.create_task(Worker(self.store, host=host, **options).arun())

        def work():
            with suppress(asyncio.CancelledError):
                loop.run_until_complete(working)

        def stop():
            if thread.is_alive():
                loop.call_soon_threadsafe(working.cancel)
                thread.join()
            loop.close()

        thread = threading.Thread(target=work)
        thread.start()
        self._resources.callback(stop)
        return stop

    def events(self, session, type):
        return [event for event in asyncio.run(self.store.read(session)) if event.type == type]

    @staticmethod
    def until(condition):
        deadline = time.monotonic() + 120
        while not (value := condition()):
            assert time.monotonic() < deadline, "it never happened"
            time.sleep(0.05)
        return value


@pytest.fixture
def fleet(harness, servers, monkeypatch):
    for name in [name for name in os.environ if name.startswith("TEMPORAL_")]:
        monkeypatch.delenv(name)
    with psycopg.connect(servers[0], autocommit=True) as connection:
        connection.execute("DROP SCHEMA IF EXISTS harness CASCADE")
    with ExitStack() as resources:
        yield Fleet(harness, *servers, resources)
