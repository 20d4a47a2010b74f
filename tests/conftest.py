import sys
import textwrap
import time
from types import SimpleNamespace

import pytest

from harness_host import Orchestrator, tool
from harness_host.core.loop import clock


class Ledger:
    """Tools that note each time they really run."""

    def __init__(self):
        self.runs = []

    def tool(self, name, *results, **declared):
        """Each run gives the next result, and the last one from then on. An exception is raised."""
        queue = list(results or ["ok"])

        def execute(text: str = ""):
            self.runs.append(name)
            result = queue.pop(0) if len(queue) > 1 else queue[0]
            if isinstance(result, BaseException):
                raise result
            return result(text) if callable(result) else result

        return tool(name=name, **declared)(execute)

    def reader(self, name, *results, **declared):
        return self.tool(name, *results, effects=["read"], **declared)


@pytest.fixture
def ledger():
    return Ledger()


@pytest.fixture
def orchestrate(harness):
    return lambda *agents, **options: Orchestrator(agents, host=harness.host(), **options)


@pytest.fixture
def wait_for():
    def wait(condition):
        deadline = time.monotonic() + 60
        while not (value := condition()):
            assert time.monotonic() < deadline, "the condition never held"
            time.sleep(0.01)
        return value

    return wait


@pytest.fixture
def tool_clock(monkeypatch):
    """The clock of tools' timeouts stands still, until the test adds to `seconds`."""
    still = SimpleNamespace(seconds=0.0)
    monkeypatch.setattr(clock, "time", SimpleNamespace(monotonic=lambda: still.seconds))
    return still


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Put a distribution on the path of this process and of its children, as an installer would."""
    site = tmp_path / "site"
    site.mkdir()
    monkeypatch.setenv("PYTHONPATH", str(site))
    modules = []

    def install(name, source, version="1.0", requires=(), commands=(), distribution=None):
        module = (distribution or f"harness-plugin-{name}").replace("-", "_")
        modules.append(module)
        (site / f"{module}.py").write_text("from harness_host import *\n" + textwrap.dedent(source))
        (info := site / f"{module}-{version}.dist-info").mkdir()
        needs = "".join(f"Requires-Dist: {each}\n" for each in requires)
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {module}\nVersion: {version}\n{needs}")
        listed = "".join(f"{command} = {module}:{command}\n" for command in commands)
        (info / "entry_points.txt").write_text(f"[harness_host]\n{name} = {module}\n[harness_host.commands]\n{listed}")
        monkeypatch.syspath_prepend(site)  # entry points are read again when the path changes

    yield install
    for module in modules:
        sys.modules.pop(module, None)
