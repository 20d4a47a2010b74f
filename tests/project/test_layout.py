"""Promise 5, and the root's lists."""

import ast
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import harness_host
import harness_host.cli.api
import harness_host.other_agents
import harness_host.skills
from harness_host.core.spec.hooks import RECORDS

ROOT = Path(__file__).parents[2]
PLUGINS = sorted(file.parent.name for file in ROOT.glob("plugins/*/pyproject.toml"))
OPTIONAL = {"acp", "adapters", "bridge", "finance", "local", "mcp", "postgres", "secrets", "serve", "temporal"}
PUBLIC = {
    module.__name__: set(module.__all__) for module in (harness_host, harness_host.other_agents, harness_host.skills)
}
PUBLIC["harness_host.cli"] = set(harness_host.cli.api.__all__)


def imports(folder):
    for file in folder.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.ImportFrom):
                yield from ((file, node.module or "", alias.name) for alias in node.names)
            elif isinstance(node, ast.Import):
                yield from ((file, alias.name, None) for alias in node.names)


def test_the_roots_lists_are_in_step_with_the_plugins():
    wheel = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["hatch"]["build"]["targets"]["wheel"]
    standard = [name for name in PLUGINS if name not in OPTIONAL]
    folders = [f"plugins/{name}" for name in standard]
    assert wheel["dev-mode-dirs"] == [".", *folders]
    assert list(wheel["sources"]) == ["skills", *folders]
    assert wheel["only-include"] == ["harness_host", "skills", *(f"plugins/{n}/harness_plugin_{n}" for n in standard)]


@pytest.mark.parametrize("name", PLUGINS)
def test_a_plugin_is_a_distribution_that_uses_only_the_public_api(name):
    folder = ROOT / "plugins" / name
    project = tomllib.loads((folder / "pyproject.toml").read_text())["project"]
    assert project["name"] == f"harness-plugin-{name}" and list(project["entry-points"]["harness_host"]) == [name]
    assert not [each for each in project.get("dependencies", ()) if each.startswith("harness")]
    assert (folder / "README.md").is_file() and list(folder.glob("tests/test_*.py"))
    for file, module, imported in imports(folder / f"harness_plugin_{name}"):
        if module.startswith("harness_") and module.partition(".")[0] != f"harness_plugin_{name}":
            assert imported in PUBLIC.get(module, ()) or (imported is None and module in PUBLIC), (file, module)


def test_the_host_imports_no_plugin():
    assert [each for each in imports(ROOT / "harness_host") if each[1].startswith("harness_plugin")] == []


@pytest.mark.parametrize("hook", RECORDS)
def test_every_hook_is_used_by_a_plugin_or_a_test(hook):
    files = [*ROOT.glob("plugins/*/harness_plugin_*/__init__.py"), *ROOT.glob("tests/**/test_*.py")]
    assert any(f"def {hook}(" in file.read_text(encoding="utf-8") for file in files)


def loaded_by(code):
    report = "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr))\n"
    done = subprocess.run([sys.executable, "-c", report + code], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return set(done.stderr.split())


def test_help_imports_neither_the_loop_nor_a_plugin():
    modules = loaded_by("from harness_host.cli.main import main; main(['--help'])")
    assert not [name for name in modules if name.startswith(("pydantic", "asyncio", "harness_plugin"))]


def test_reading_other_agents_calls_imports_only_the_standard_library():
    added = loaded_by("import harness_host.other_agents") - loaded_by("")
    foreign = {name for name in added if name.partition(".")[0] not in sys.stdlib_module_names}
    assert foreign - {"harness_host"} == {"harness_host.other_agents"}


def test_the_pytest_plugin_imports_nothing_for_other_projects(tmp_path):
    (tmp_path / "test_other.py").write_text("def test_other(tmp_path): assert tmp_path.is_dir()")
    modules = loaded_by(f"import pytest; sys.exit(pytest.main(['-q', {str(tmp_path)!r}]))")
    assert {name for name in modules if name.startswith("harness")} == {"harness_host", "harness_host.testing"}


def test_a_run_imports_no_heavy_library_that_it_does_not_use(harness):
    server = harness.serve(["Done."])
    agent = f"HarnessAgent('openai-chat:m', base_url={server.url!r}, workspace={str(harness.workspace)!r})"
    modules = loaded_by(f"from harness_host import HarnessAgent; assert {agent}.run('Go.').success")
    heavy = {"click", "rich", "prompt_toolkit", "jsonschema", "yaml", "tree_sitter", "opentelemetry", "pytest"}
    assert not modules & (heavy | {"mcp", "mistralrs", "psycopg", "temporalio", "openpyxl", "openai", "anthropic"})
    unused = ("agents.profile", "agents.pipeline", "agents.planning", "agents.text_model", "stores.sqlite")
    assert not modules & {"re2", *(f"harness_host.{name}" for name in unused)}


@pytest.mark.parametrize("setting", ["pass", "gc.disable()", "gc.freeze()"])
def test_importing_leaves_the_collector_as_the_application_set_it(setting):
    state = "(gc.isenabled(), gc.get_freeze_count() > 0, gc.get_threshold())"
    load = "from harness_host import Host; Host(only=['todo'])"
    assert "harness_plugin_todo" in loaded_by(f"import gc; {setting}; was = {state}; {load}; assert {state} == was")
