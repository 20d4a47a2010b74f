import textwrap

import pytest


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Put a plugin where the processes that the test starts will find it, as an installer would."""
    site = tmp_path / "site"
    monkeypatch.setenv("PYTHONPATH", str(site))

    def install(name, source):
        (info := site / f"{name}-1.0.dist-info").mkdir(parents=True)
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[harness_host]\n{name} = {name}\n")
        (site / f"{name}.py").write_text("from harness_host import *\n" + textwrap.dedent(source))

    return install


@pytest.fixture
def kit(harness):
    """Run a command under a harness.toml that has these tables, with `[.NAME]` short for a declared rule."""

    def run(tables, *arguments):
        harness.write("harness.toml", textwrap.dedent(tables).replace("[.", "[plugins.kit.rules."))
        return harness.use("kit").cli(*arguments, "--config", "harness.toml")

    return run
