"""A pytest plugin that runs the tests which plan.json chooses, in its order, and writes each outcome at once."""

from __future__ import annotations

import json
import os
import re
import time
from collections import Counter
from contextlib import suppress
from importlib.metadata import distributions
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pytest

_HERE, _START = Path(__file__).parent, str(Path.cwd())
_PLAN = json.loads((_HERE / "plan.json").read_text(encoding="utf-8"))
_ENOUGH_TO_PROJECT = 20
# Tests may replace these.
_now, _write, _relative = time.time, os.write, os.path.relpath


def pytest_addoption(pluginmanager: Any) -> None:
    """A plugin that is installed from a folder which the sandbox hides would keep pytest from starting."""
    for entry in (each for package in filter(_is_hidden, distributions()) for each in package.entry_points):
        if entry.group == "pytest11" and not find_spec(re.split(r"[.:]", entry.value)[0]):
            pluginmanager.set_blocked(entry.name)


def _is_hidden(package: Any) -> bool:
    if not (found := re.search(r'"url": *"file://([^"]*)', package.read_text("direct_url.json") or "")):
        return False
    for name in ("pyproject.toml", "setup.py"):
        with suppress(OSError), Path(unquote(found[1]), name).open():
            return False
    return True


def pytest_configure(config: Any) -> None:
    config.pluginmanager.register(Chooser(config))
    if not hasattr(config, "workerinput"):  # under xdist, the main process hears of every test
        config.pluginmanager.register(Reporter(config))


def _name(config: Any, node_id: str) -> str:
    """The same in the workspace and in a copy of it."""
    path, separator, rest = node_id.partition("::")
    return _relative(f"{config.rootdir}/{path}", _START) + separator + rest.replace(_START, ".")


def _other_names(name: str) -> set[str]:
    """The test's file, and its name without parameters, with and without its class."""
    parts = name.partition("[")[0].split("::")
    return {parts[0], "::".join(parts), f"{parts[0]}::{parts[-1]}"}


def _error(report: Any) -> str:
    """What a failure says, without its traceback."""
    if crash := getattr(report.longrepr, "reprcrash", None):
        return str(crash.message)[:1000]
    text = str(report.longrepr) if report.failed else ""
    return str((re.findall(r"(?m)^E +(.*)", text) or [text])[-1])[:1000]


class Chooser:
    """Leaves tests out, and never adds one that the project's own configuration leaves out."""

    def __init__(self, config: Any) -> None:
        self._config, self._skipped = config, set(_PLAN["without"])
        self._places = {path: place for place, path in enumerate(_PLAN["order"])}

    def _ignores(self, path: Any) -> bool | None:
        name = _relative(str(path), _START)
        is_other = _PLAN["only"] and name not in self._places and Path(path).is_file() and "__init__" not in name
        return True if name in self._skipped or is_other else None

    if int(pytest.__version__.split(".")[0]) >= 7:

        def pytest_ignore_collect(self, collection_path: Any) -> bool | None:
            return self._ignores(collection_path)

    else:

        def pytest_ignore_collect(self, path: Any) -> bool | None:  # type: ignore[misc]
            return self._ignores(path)

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[Any]) -> None:
        names = {item: _name(self._config, item.nodeid) for item in items}
        files = {item: name.partition("::")[0] for item, name in names.items()}
        if wanted := {test.partition("[")[0] for test in _PLAN["tests"]}:
            items[:] = [item for item in items if _other_names(names[item]) & wanted]
        items.sort(key=lambda item: self._places.get(files[item], len(self._places)))


class Reporter:
    """Also stops a run that will clearly not fit its time."""

    def __init__(self, config: Any) -> None:
        self._config, self._done, self._began = config, 0, 0.0
        self._file = os.open(_HERE / "report", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        self._left: Counter[str] = Counter()  # by file, the tests still to run; unknown under xdist
        self._uncollected: dict[str, set[str]] = {}  # by file, the tests that its text defines and pytest has not seen

    def _say(self, kind: str, name: str, error: str = "") -> None:
        _write(self._file, f"{json.dumps([kind, name, round(_now()), error])}\n".encode())

    def pytest_sessionstart(self, session: Any) -> None:
        self._session = session

    def pytest_collectreport(self, report: Any) -> None:
        if not report.passed:
            self._say("failed" if report.failed else "not run", _name(self._config, report.nodeid), _error(report))

    def pytest_collectstart(self, collector: Any) -> None:
        file = Path(str(self._config.rootdir), collector.nodeid)
        if type(collector) is pytest.Module and file.is_file():
            names = re.findall(r"(?m)^\s*(?:async )?def (test\w*)\(", file.read_bytes().decode("utf-8", "replace"))
            self._uncollected[collector.nodeid] = set(names)

    def pytest_itemcollected(self, item: Any) -> None:
        self._uncollected.get(item.nodeid.partition("::")[0], set()).discard(item.name.partition("[")[0])

    def pytest_collection_finish(self, session: Any) -> None:
        self._left.update(item.nodeid.partition("::")[0] for item in session.items)
        for test in (f"{file}::{name}" for file, names in self._uncollected.items() for name in names):
            self._say("not run", _name(self._config, test))

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._began = self._began or _now()
        self._say("started", _name(self._config, nodeid))

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.failed or (report.passed and report.when == "call"):
            self._say(report.outcome, _name(self._config, report.nodeid), _error(report))
        elif report.skipped:
            self._say("not run", _name(self._config, report.nodeid))

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        self._say("finished", _name(self._config, nodeid))
        self._done += 1
        file = nodeid.partition("::")[0]
        self._left[file] -= 1
        if not self._left[file]:
            self._say("file finished", _name(self._config, file))
        spent, budget = _now() - self._began, _PLAN["budget"]
        can_project = budget and spent > budget / 4 and self._done >= _ENOUGH_TO_PROJECT
        if can_project and spent / self._done * self._session.testscollected > budget * 1.5:
            self._session.shouldstop = "The other tests do not fit in suite_seconds."

    def pytest_sessionfinish(self, session: Any) -> None:
        if self._done >= session.testscollected:
            self._say("end", "complete")
        elif session.shouldstop or session.shouldfail:
            self._say("end", "cut")
