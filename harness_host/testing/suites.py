"""What every journal store and file store must do. Subclass a suite as `TestSomething`, with a `store` fixture."""

import asyncio
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from functools import wraps
from itertools import count
from typing import Any

import pytest

from harness_host.core.spec.errors import SessionBusy, StaleOwner
from harness_host.core.spec.events import FORMAT, Event
from harness_host.core.spec.store import Store
from harness_host.core.spec.workspace import FileStore

_clock = count(1_700_000_000)


def _in_a_loop(test: Callable[..., Coroutine[Any, Any, None]]) -> Callable[..., None]:
    return wraps(test)(lambda *arguments, **fixtures: asyncio.run(test(*arguments, **fixtures)))


def _event(type: str, ref: str | None = None, session: str = "s", **data: Any) -> Event:
    return Event(session, type, data, next(_clock) + 0.25, ref)


async def _begin(store: Store, session: str = "s", *more: Event, parent: str | None = None) -> None:
    lease = await store.acquire(session)
    start = _event("session_started", session=session, format=FORMAT, uid=session, parent=parent)
    await lease.append([start, _event("turn_started", session=session, task=f"Task of {session}"), *more])
    await lease.release()


class StoreSuite:
    """The fixture `store` gives an empty `Store`."""

    @_in_a_loop
    async def test_events_read_back_whole_and_in_order(self, store: Store) -> None:
        texts = ["nul \x00 here", "合计 🙂", "'; DROP TABLE events; --", "\\u0000", "x" * 2_000_000]
        events = [_event("a.b", text=text, numbers=[1, 2.5, 10**20, None], z=1, a=2) for text in texts]
        await _begin(store, "s", *events)
        assert [event.seq for event in events] == [3, 4, 5, 6, 7]
        read = await store.read("s", after=2)
        assert read == events
        assert list(read[0].data) == list(events[0].data), "the order of keys is part of a model's prompt"
        assert await store.read("s", after=7) == await store.read("unknown") == []
        header = (await store.read("s"))[0]
        assert await store.read_types("s", ["a.b", header.type]) == [header, *events]
        assert await store.read_types("s", ["none"]) == await store.read_types("unknown", ["a.b"]) == []

    @_in_a_loop
    async def test_a_session_has_one_owner(self, store: Store) -> None:
        attempts = await asyncio.gather(*(store.acquire("s") for _ in range(8)), return_exceptions=True)
        (lease,) = [each for each in attempts if not isinstance(each, BaseException)]
        assert sum(isinstance(each, SessionBusy) for each in attempts) == 7
        assert await store.owner("s")
        await lease.release()
        assert await store.owner("s") is None

    @_in_a_loop
    async def test_a_stale_owner_cannot_write_or_release(self, store: Store) -> None:
        await _begin(store)
        old = await store.acquire("s")
        await old.release()
        new = await store.acquire("s")
        assert not new.is_new
        with pytest.raises(StaleOwner):
            await old.append([_event("a.late")])
        await old.release()
        await new.append([_event("a.new")], sync=True)
        await new.release()
        assert [event.type for event in await store.read("s", after=2)] == ["a.new"]

    @_in_a_loop
    async def test_one_sessions_fault_spares_those_that_write_with_it(self, store: Store) -> None:
        for session in "abc":
            await _begin(store, session)
        leases = {session: await store.acquire(session) for session in "abc"}
        await leases["b"].release()
        writes = (lease.append([_event("a.b", session=session)]) for session, lease in leases.items())
        a, b, c = await asyncio.gather(*writes, return_exceptions=True)
        assert (a, type(b), c) == (None, StaleOwner, None)
        assert [[event.seq for event in await store.read(session, after=2)] for session in "abc"] == [[3], [], [3]]
        for lease in leases.values():
            await lease.release()

    @_in_a_loop
    async def test_a_session_without_events_is_forgotten(self, store: Store) -> None:
        lease = await store.acquire("s")
        assert not await store.post(_event("a.b"))
        await lease.release()
        assert await store.sessions() == []
        assert not await store.delete("s")

    @_in_a_loop
    async def test_posts_and_appends_share_one_sequence(self, store: Store) -> None:
        await _begin(store)
        lease = await store.acquire("s")

        async def append() -> None:
            for number in range(10):
                await lease.append([_event("a.own", number=number), _event("a.twin", number=number)])

        await asyncio.gather(append(), *(store.post(_event("a.posted")) for _ in range(10)))
        await lease.release()
        events = await store.read("s")
        assert [event.seq for event in events] == list(range(1, 33))
        assert all(events[event.seq].type == "a.twin" for event in events if event.type == "a.own")

    def test_of_many_posts_with_one_ref_only_one_counts(self, store: Store) -> None:
        asyncio.run(_begin(store))
        with ThreadPoolExecutor(4) as pool:
            posted = list(pool.map(lambda n: asyncio.run(store.post(_event("decision", "r", n=n))), range(8)))
        found = asyncio.run(store.find("decision", "r"))
        assert found and [number for number, counts in enumerate(posted) if counts] == [found.data["n"]]
        assert asyncio.run(store.find("decision", "other")) is None

    @_in_a_loop
    async def test_unmatched_events_are_listed_oldest_first(self, store: Store) -> None:
        await _begin(store, "s", _event("request", "1"), _event("request", "2"), _event("decision", "1"))
        await _begin(store, "t", _event("request", "1", "t"))
        assert [(e.session, e.ref) for e in await store.unmatched("request", "decision")] == [("s", "2"), ("t", "1")]
        assert await store.post(_event("decision", "2"))
        assert await store.unmatched("request", "decision", "s") == []

    @_in_a_loop
    async def test_sessions_are_listed_newest_first(self, store: Store) -> None:
        await _begin(store, "old")
        await _begin(store, "new", parent="old")
        lease = await store.acquire("old")
        await lease.append([_event("turn_ended", session="old", status="stopped", reason="budget", error=None)])
        await lease.release()
        assert [(row.session, row.status, row.reason, row.task, row.parent) for row in await store.sessions()] == [
            ("old", "stopped", "budget", "Task of old", None),
            ("new", "running", None, "Task of new", "old"),
        ]
        assert len(await store.sessions(1)) == 1

    @_in_a_loop
    async def test_only_an_unowned_session_is_deleted(self, store: Store) -> None:
        await _begin(store, "s", _event("request", "1"))
        await _begin(store, "t")
        lease = await store.acquire("s")
        with pytest.raises(SessionBusy):
            await store.delete("s")
        await lease.release()
        assert await store.delete("s")
        assert await store.read("s") == await store.unmatched("request", "decision") == []
        assert len(await store.read("t")) == 2


class FileStoreSuite:
    """The fixture `store` gives an empty `FileStore`."""

    @pytest.mark.parametrize("path", ["a.txt", "new/deep/a..b.md", "[...slug]/page.tsx", "名 字.txt"])
    def test_bytes_read_back_unchanged(self, store: FileStore, path: str) -> None:
        store.write(path, b"a longer first version")
        store.write(path, b"\xef\xbb\xbf\xe9\r\n\x00")
        assert store.read(path) == b"\xef\xbb\xbf\xe9\r\n\x00"
        assert list(store.walk()) == [path]

    def test_a_path_has_one_true_name(self, store: FileStore) -> None:
        store.write("./a//b.txt", b"x")
        assert store.resolve("a/../a/./b.txt") == "a/b.txt"
        assert store.read("a/../a/b.txt") == b"x"

    def test_a_missing_file_is_not_found(self, store: FileStore) -> None:
        store.write("a.txt", b"x")
        store.delete("a.txt")
        for method in (store.read, store.delete):
            with pytest.raises(FileNotFoundError):
                method("a.txt")

    @pytest.mark.parametrize("path", ["../outside.txt", "a/../../outside.txt"])
    def test_paths_stay_in_bounds(self, store: FileStore, path: str) -> None:
        for method in (store.resolve, store.read, store.delete, lambda path: store.write(path, b"x")):
            with pytest.raises(PermissionError):
                method(path)

    def test_a_folder_is_not_a_file(self, store: FileStore) -> None:
        store.write("a/b.txt", b"x")
        for method in (store.read, store.delete, lambda path: store.write(path, b"y")):
            with pytest.raises(OSError):
                method("a")
        assert store.read("a/b.txt") == b"x"

    def test_a_walk_keeps_to_its_path(self, store: FileStore) -> None:
        for path in ("a/2.txt", "ab/3.txt", "a/1.txt"):
            store.write(path, b"")
        assert list(store.walk("a")) == list(store.walk("a"))
        assert sorted(store.walk("a")) == ["a/1.txt", "a/2.txt"]
        assert list(store.walk("ab/3.txt")) == ["ab/3.txt"]
