import asyncio
import errno
import os
import random
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from harness_host.skills import Catalog, Place, catalog, events, scan, tree, watcher
from harness_host.skills.tree_events import TreeEvents

linux = pytest.mark.skipif(sys.platform != "linux", reason="needs inotify and /proc")


def put(folder, description="One."):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / ".new").write_text(f"---\nname: {folder.name}\ndescription: {description}\n---\nBody\n")
    (folder / ".new").replace(folder / "SKILL.md")


def described(snapshot):
    return {name: skill.description for name, skill in snapshot.skills.items()}


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def logged(function, log):
    def logging(*given):
        if threading.current_thread().name != "harness-skills":  # an earlier test's poller may be mid-way
            log.append(given)
        return function(*given)

    return logging


def settled(live):
    """Past the instant in which a folder's times cannot be relied on."""
    time.sleep(0.05)
    return live.current()


@pytest.fixture
def own_watcher(monkeypatch):
    """One that never polls, so that only events can explain what a test sees."""
    shared, own = catalog._watcher(), watcher.Watcher()
    with shared.lock:  # an earlier test's poller must not meet what this one patches
        monkeypatch.setattr(catalog, "_watcher", lambda: own)
        monkeypatch.setattr(watcher, "_SLOW_POLL", 3600)
        yield own
        monkeypatch.setattr(watcher, "_SLOW_POLL", 0)
        if thread := own._thread:
            own._wake.set()
            thread.join(30)
        monkeypatch.undo()
    shared._wake.set()


@pytest.fixture(params=["native", "recursive", "exhausted"])
def expect(request, own_watcher, monkeypatch):
    """Asserts what a catalog holds: at once with inotify, and soon with the other ways of watching."""

    def exhausted(*arguments):
        raise OSError(errno.ENOSPC, "inotify watch limit reached")

    if request.param == "recursive":
        monkeypatch.setattr(events, "Events", TreeEvents)
    elif request.param == "exhausted":
        monkeypatch.setattr(events.Events, "watch", exhausted)

    def expect(live, skills):
        if request.param != "native" or sys.platform != "linux":
            until(lambda: described(live.current()) == skills)
        assert described(live.current()) == skills
        settled(live)

    return expect


def test_the_folder_may_be_made_later_made_again_or_swapped(tmp_path, expect):
    root = tmp_path / "above" / "skills"
    with Catalog([Place(root)]) as live:
        expect(live, {})
        put(root / "kitchen" / "tea")
        expect(live, {"tea": "One."})
        shutil.rmtree(root)
        put(root / "kitchen" / "tea", "Two.")
        expect(live, {"tea": "Two."})
        for swapped in (root / "kitchen", root, root.parent):
            put(tmp_path / "next" / (root / "kitchen" / "tea").relative_to(swapped), swapped.name)
            swapped.rename(tmp_path / f"old-{swapped.name}")
            (tmp_path / "next").rename(swapped)
            expect(live, {"tea": swapped.name})
            put(root / "kitchen" / "tea", "Still watched.")
            expect(live, {"tea": "Still watched."})
        (root / "kitchen" / "tea").rename(tmp_path / "gone")
        expect(live, {})


def test_a_folder_that_came_and_went_between_two_looks_leaves_no_skill(tmp_path, own_watcher):
    place = Place(tmp_path / "skills")
    with Catalog([place]) as live, Catalog([place, Place(tmp_path / "more")]) as other:
        assert not asyncio.run(live.acurrent()).skills
        put(place.path / "tea")
        assert other.current().skills
        shutil.rmtree(place.path)
        assert not asyncio.run(live.acurrent()).skills


def test_a_half_written_save_keeps_the_last_good_version(tmp_path, expect):
    put(tmp_path / "tea")
    with Catalog([Place(tmp_path)]) as live:
        expect(live, {"tea": "One."})
        (tmp_path / "tea" / "SKILL.md").write_text("---\nname: tea\ndescr")
        until(lambda: live.current().skipped)
        expect(live, {"tea": "One."})
        put(tmp_path / "tea", "Two.")
        expect(live, {"tea": "Two."})
        assert not live.current().skipped


@linux
def test_a_file_counts_once_its_writer_closes_it_and_links_are_watched_at_their_target(tmp_path, own_watcher):
    put(tmp_path / "elsewhere" / "tea")
    (tmp_path / "skills" / "tea").mkdir(parents=True)
    (tmp_path / "skills" / "tea" / "SKILL.md").symlink_to(tmp_path / "elsewhere" / "tea" / "SKILL.md")
    with Catalog([Place(tmp_path / "skills")]) as live:
        settled(live)
        put(tmp_path / "elsewhere" / "tea", "Two.")
        assert described(live.current()) == {"tea": "Two."}
        with (tmp_path / "elsewhere" / "tea" / "SKILL.md").open("w", buffering=1) as file:
            file.write("---\ndescription: Three.\n---\nHalf\n")
            assert described(live.current()) == {"tea": "Two."}
            file.write("and the rest")
        assert live.current().skills["tea"].body == "Half\nand the rest"


@linux
def test_after_any_changes_the_catalog_equals_a_fresh_scan(tmp_path, own_watcher):
    choose, root = random.Random(7), tmp_path / "skills"
    with Catalog([Place(root)]) as live:
        for step in range(400):
            here, there = (root.joinpath(*choose.choices("abc", k=choose.randint(0, 3))) for _ in range(2))
            action = choose.random()
            if action < 0.5:
                put(here, f"Version {step}.")
            elif action < 0.6:
                shutil.rmtree(here, ignore_errors=True)
            elif action < 0.7:
                (here / "SKILL.md").unlink(missing_ok=True)
            elif here.exists() and there.parent.exists() and not (there.exists() or there.is_relative_to(here)):
                here.rename(there)
            if choose.random() < 0.5:
                now, fresh = live.current(), scan([Place(root)])
                assert (described(now), now.skipped) == (described(fresh), fresh.skipped), step


@linux
def test_a_reload_parses_only_what_changed_and_an_idle_look_reads_nothing(tmp_path, own_watcher, monkeypatch):
    for number in range(50):
        put(tmp_path / f"skill-{number}")
    with Catalog([Place(tmp_path)]) as live:
        before = settled(live)
        calls = {"parse_skill": [], "read_file": [], "_stamp": []}
        for name, log in calls.items():
            monkeypatch.setattr(tree, name, logged(getattr(tree, name), log))
        assert all(live.current() is before for _ in range(10))  # its own reads raised no event
        assert [len(log) for log in calls.values()] == [0, 0, 10]
        put(tmp_path / "skill-7", "Two.")
        (tmp_path / "skill-8" / "SKILL.md").touch()
        assert described(live.current())["skill-7"] == "Two."
        assert (len(calls["parse_skill"]), len(calls["read_file"])) == (1, 2)


@linux
def test_only_scanned_folders_are_watched_and_catalogs_share_the_watches(tmp_path, own_watcher):
    put(tmp_path / "tea")
    for number in range(20):
        put(tmp_path / "tea" / "node_modules" / f"package-{number}")
    with Catalog([Place(tmp_path)]) as first, Catalog([Place(tmp_path)]) as second:
        assert settled(first) is second.current()
        descriptor = own_watcher._events._inotify.fileno()
        assert Path(f"/proc/self/fdinfo/{descriptor}").read_text().count("inotify wd:") == 2


@linux
def test_events_that_the_kernel_dropped_lose_no_change(tmp_path, own_watcher):
    put(tmp_path / "noisy")
    put(tmp_path / "tea")
    with Catalog([Place(tmp_path)]) as live:
        settled(live)
        for _ in range(int(Path("/proc/sys/fs/inotify/max_queued_events").read_text()) // 2 + 1):
            os.utime(tmp_path / "noisy" / "SKILL.md")
            os.utime(tmp_path / "noisy")
        put(tmp_path / "tea", "Two.")
        assert described(live.current())["tea"] == "Two."


def test_the_poll_sees_what_raises_no_event_and_outlives_a_fault(tmp_path, own_watcher, monkeypatch, caplog):
    put(tmp_path / "tea")
    monkeypatch.setattr(watcher, "_SLOW_POLL", 0.02)
    with Catalog([Place(tmp_path, watched=False)]) as live:
        settled(live)
        with monkeypatch.context() as broken:
            broken.setattr(tree.Tree, "poll", lambda self: 1 / 0)
            until(lambda: "ZeroDivisionError" in caplog.text)
        put(tmp_path / "tea", "Two.")
        until(lambda: described(live.current()) == {"tea": "Two."})


@linux
def test_a_handler_that_raises_leaves_the_watcher_alive(tmp_path, own_watcher, monkeypatch, caplog):
    put(tmp_path / "tea")
    with Catalog([Place(tmp_path)]) as live:
        settled(live)
        monkeypatch.setattr(events.Events, "drain", lambda self: 1 / 0)
        for description in ("Two.", "Three."):
            put(tmp_path / "tea", description)
            until(lambda: described(live.current()) == {"tea": description})  # noqa: B023
    assert caplog.text.count("polled instead") == 1


@linux
def test_a_thousand_catalogs_leave_no_thread_or_descriptor_and_a_later_one_is_current(tmp_path):
    put(tmp_path / "tea")
    script = """if True:
        import os, pathlib, sys, threading
        from harness_host.skills import Catalog, Place, watcher

        watcher._SLOW_POLL = 0.05
        root, used = pathlib.Path(sys.argv[1]), lambda: (threading.active_count(), len(os.listdir("/proc/self/fd")))
        before = used()
        catalogs = [Catalog([Place(root), Place(root / f"own-{number}")]) for number in range(1000)]
        assert all("tea" in each.current().skills for each in catalogs)
        assert used() == (before[0] + 1, before[1] + 1), used()
        poller = threading.enumerate()[-1]
        for each in catalogs:
            each.close()
        poller.join(60)
        assert used() == before, used()
        (root / "tea" / "SKILL.md").write_text("---\\ndescription: Two.\\n---\\n")
        assert Catalog([Place(root)]).current().skills["tea"].description == "Two."
    """
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)


@linux
def test_sessions_that_share_a_look_at_the_disk_each_see_their_own_change(tmp_path, own_watcher):
    async def session(number):
        chance = random.Random(number)
        with Catalog([Place(tmp_path)]) as live:
            for version in range(30):
                await asyncio.sleep(chance.choice([0, 0, 0.03]))
                await live.acurrent()
                if chance.random() < 0.2:
                    put(tmp_path / f"skill-{number}", f"Version {version}.")
                    assert described(await live.acurrent())[f"skill-{number}"] == f"Version {version}."

    async def sessions():
        await asyncio.gather(*map(session, range(8)))

    asyncio.run(sessions())
