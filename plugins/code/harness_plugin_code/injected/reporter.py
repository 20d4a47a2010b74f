"""A pytest plugin that runs the tests which plan.json chooses, in its order, and writes each outcome at once."""

from __future__ import annotations

import json
import os
import re
import time
from pathlib import Path
from typing import Any

import pytest

_HERE, _START = Path(__file__).parent, str(Path.cwd())
_PLAN = json.loads((_HERE / "plan.json").read_text(encoding="utf-8"))
_ENOUGH_TO_PROJECT = 20
# Tests may replace these.
_now, _write, _relative = time.time, os.write, os.path.relpath


def pytest_configure(config: Any) -> None:
    config.pluginmanager.register(Chooser(config))
    if not hasattr(config, "workerinput"):  # under xdist, the main process hears of every test
        config.pluginmanager.register(Reporter(config))


def _name(config: Any, node_id: str) -> str:
    """The same in the workspace and in a copy of it."""
    path, separator, rest = node_id.partition("::")
    return _relative(f"{config.rootdir}/{path}", _START) + separator + rest.replace(_START, ".")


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
            items[:] = [item for item in items if {names[item].partition("[")[0], files[item]} & wanted]
        items.sort(key=lambda item: self._places.get(files[item], len(self._places)))


class Reporter:
    """Also stops a run that will clearly not fit its time."""

    def __init__(self, config: Any) -> None:
        self._config, self._done, self._began = config, 0, 0.0
        self._file = os.open(_HERE / "report", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        self._uncollected: dict[str, set[str]] = {}  # by file, the tests that its text defines and pytest has not seen

    def _say(self, kind: str, name: str) -> None:
        _write(self._file, f"{json.dumps([kind, name, round(_now())])}\n".encode())

    def pytest_sessionstart(self, session: Any) -> None:
        self._session = session

    def pytest_collectreport(self, report: Any) -> None:
        if not report.passed:
            self._say("failed" if report.failed else "not run", _name(self._config, report.nodeid))

    def pytest_collectstart(self, collector: Any) -> None:
        file = Path(str(self._config.rootdir), collector.nodeid)
        if type(collector) is pytest.Module and file.is_file():
            names = re.findall(r"(?m)^\s*(?:async )?def (test\w*)\(", file.read_bytes().decode("utf-8", "replace"))
            self._uncollected[collector.nodeid] = set(names)

    def pytest_itemcollected(self, item: Any) -> None:
        self._uncollected.get(item.nodeid.partition("::")[0], set()).discard(item.name.partition("[")[0])

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._began = self._began or _now()
        self._say("started", _name(self._config, nodeid))

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.failed or (report.passed and report.when == "call"):
            self._say(report.outcome, _name(self._config, report.nodeid))
        elif report.skipped:
            self._say("not run", _name(self._config, report.nodeid))

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        self._say("finished", _name(self._config, nodeid))
        self._done += 1
        spent, budget = _now() - self._began, _PLAN["budget"]
        can_project = budget and spent > budget / 4 and self._done >= _ENOUGH_TO_PROJECT
        if can_project and spent / self._done * self._session.testscollected > budget * 1.5:
            self._session.shouldstop = "The other tests do not fit in suite_seconds."

    def pytest_sessionfinish(self, session: Any) -> None:
        if self._done >= session.testscollected:
            for file in (file for file, names in self._uncollected.items() if names):
                self._say("not run", _name(self._config, file))
            self._say("end", "complete")
        elif session.shouldstop or session.shouldfail:
            self._say("end", "cut")
