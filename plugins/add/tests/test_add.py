import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from harness_plugin_add.sources import OPTIONAL_PLUGINS

from harness_host import Verifier

ROOT = Path(__file__).parents[3]
SKILL = "---\nname: {}\ndescription: Names things.\n---\nName them.\n"
RULE = '[no_moss]\non = "answer"\nforbid = "moss"\n'
PROJECT = """
[build-system]
requires = ["flit_core"]
build-backend = "flit_core.buildapi"
[project]
name = "harness-plugin-{0}"
version = "1"
description = "A test."
entry-points = {{ harness_host = {{ {0} = "harness_plugin_{0}" }} }}
"""
MODULE = '''
from harness_host import hookimpl
def {0}() -> str:
    """A test."""
@hookimpl
def harness_tools(): return [{0}]
'''


def sh(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def commit(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    for arguments in (["init"], ["add", "-A"], ["commit", "-m", "A change"]):
        sh("git", "-c", "user.name=a", "-c", "user.email=a@example.com", *arguments, cwd=folder)
    return f"git+{folder.as_uri()}"


def package(folder, name, module):
    return commit(folder / name, {"pyproject.toml": PROJECT.format(name), f"harness_plugin_{name}.py": module})


def skills(harness):
    return {row["name"] for row in json.loads(harness.cli("skills", "--json").stdout)}


def test_skills_are_added_pinned_updated_and_removed(harness, tmp_path):
    url = commit(tmp_path / "pack", {"skills/moss/SKILL.md": SKILL.format("moss"), "skills/moss/go.sh": "true"})
    unasked = harness.cli("add", url)
    assert unasked.returncode == 2 and "1 skill: moss" in unasked.stderr and "RUNS CODE: 1 script" in unasked.stderr
    assert "moss" not in skills(harness)
    assert harness.cli("add", url, "--yes", "--save").returncode == 0
    first = sh("git", "rev-parse", "HEAD", cwd=tmp_path / "pack").strip()
    commit(tmp_path / "pack", {"skills/fern/SKILL.md": SKILL.format("fern")})
    assert skills(harness) & {"moss", "fern"} == {"moss"}
    assert harness.cli("update", "--yes").returncode == 0 and "fern" in skills(harness)
    assert "up to date" in harness.cli("update", "pack").stderr
    assert harness.cli("remove", "pack").returncode == 0 and not list((harness.home / "added").rglob("*.*"))

    listing = harness.workspace / "harness-sources.txt"
    assert listing.read_text() == f"{url}@{first}\n"
    listing.write_bytes(f"\ufeff# Ours\r\n\r\n {url}@{first}  # pinned\r\n".encode())
    assert harness.cli("add", "--yes").returncode == 0 and skills(harness) & {"moss", "fern"} == {"moss"}


def test_rule_files_bind_runs_and_a_broken_update_is_taken_back(harness, tmp_path):
    url, server = commit(tmp_path / "pack", {"rules/a.toml": RULE}), harness.serve(lambda request: "It is moss.")
    assert harness.cli("add", url, "--yes").returncode == 0
    commit(tmp_path / "pack", {"rules/a.toml": RULE.replace("forbid", "forbidd")})
    broken = harness.cli("update", "--yes")
    assert broken.returncode == 2 and "taken back" in broken.stderr and "forbidd" in broken.stderr
    run = harness.cli("run", "Name it.", "--model", "openai-chat:m", "--base-url", server.url)
    assert run.returncode == 1 and "no_moss" in run.stderr


def test_a_rule_with_a_faulty_expression_is_taken_back(harness):
    harness.write("pack/a.toml", '[odd]\ntools = ["shell"]\nexpect = "args.a =="\n')
    done = harness.cli("add", "pack", "--yes")
    assert done.returncode == 2 and "taken back" in done.stderr and "not CEL" in done.stderr


def test_an_update_keeps_the_rules_of_a_session_that_is_open(harness):
    harness.write("pack/a.toml", RULE), harness.write("pack/pyproject.toml", "[tool.ruff]\n")
    assert harness.cli("add", "pack", "--yes").returncode == 0
    verifier = Verifier(host=harness.use("add", "kit").host())
    harness.write("pack/a.toml", RULE.replace('"moss"', '"fern"'))
    assert harness.cli("update", "--yes").returncode == 0
    verifier.refresh()
    assert [each.status for each in verifier.answer("fern")] == ["fail"]


def test_what_a_skill_allows_and_what_does_not_load_is_shown(harness, tmp_path):
    granting = SKILL.format("moss").replace("---\nName", "allowed-tools: Bash(curl:*)\n---\nName")
    url = commit(tmp_path / "pack", {"moss/SKILL.md": granting, "fern/SKILL.md": ""})
    short_hash = sh("git", "rev-parse", "--short", "HEAD", cwd=tmp_path / "pack").strip()
    said = harness.cli("add", f"{url}@{short_hash}").stderr
    assert "1 skill: moss" in said and "allows unasked: Bash(curl:*)" in said and "fern/SKILL.md does not load" in said
    refused = harness.cli("add", f"{url}#subdirectory=fern", "--yes")
    assert refused.returncode == 2 and "SKILL.md does not load" in refused.stderr


def test_a_marketplace_gives_its_own_plugins_and_names_the_others(harness, tmp_path):
    entries = [{"name": "tide", "source": "./plugins/tide"}, {"name": "far", "source": {"repo": "acme/far"}}]
    files = {".claude-plugin/marketplace.json": json.dumps({"plugins": entries}), "plugins/tide/hooks/hooks.json": "{}"}
    url = commit(tmp_path / "shop", {**files, "plugins/tide/commands/tide.md": "Find the tide at $ARGUMENTS."})
    said = harness.cli("add", url, "--yes").stderr
    assert "1 command: tide" in said and "acme/far" in said and "not used: plugins/tide/hooks/hooks.json" in said
    server = harness.serve(["Done."])
    harness.cli("run", "/tide Oban", "--model", "openai-chat:m", "--base-url", server.url)
    assert "Find the tide at Oban." in str(server.requests)


def test_a_link_out_of_the_source_is_not_copied(harness, tmp_path):
    (tmp_path / "private.md").write_text("PRIVATE")
    harness.write("moss/SKILL.md", SKILL.format("moss"))
    (harness.workspace / "moss/notes.md").symlink_to(tmp_path / "private.md")
    assert harness.cli("add", "moss", "--yes").returncode == 0 and "moss" in skills(harness)
    assert not list(harness.home.rglob("notes.md"))


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["add"], "harness-sources.txt"),
        (["add", "./nowhere"], "is no folder"),
        (["add", "."], "holds no Python plugin"),
        (["add", "git+file:///nowhere"], "git failed"),
        (["add", "https://me:secret@127.0.0.1/a"], "holds a credential"),
        (["add", "rules.toml"], "name the folder"),
        (["add", "add"], "installed already"),
        (["add", "a @ git+https://me:secret@127.0.0.1/a"], "holds a credential"),
        (["remove", "moss"], "was not added"),
    ],
)
def test_bad_input_is_explained(harness, arguments, said):
    done = harness.cli(*arguments)
    assert done.returncode == 2 and said in done.stderr and "secret@" not in done.stderr


def test_the_short_names_are_those_of_the_optional_plugins():
    bundled = (ROOT / "pyproject.toml").read_text()
    folders = sorted(file.parent.name for file in ROOT.glob("plugins/*/pyproject.toml"))
    assert list(OPTIONAL_PLUGINS) == [name for name in folders if f'"plugins/{name}"' not in bundled]


@pytest.mark.parametrize("installer", ["pip", "pipx", "uv tool", "uv pip"])
def test_a_python_plugin_is_added_updated_and_removed_and_others_stay(tmp_path, installer):
    tools = Path(sys.executable).parent
    places = {name: str(tmp_path / name) for name in ("HARNESS_HOME", "PIPX_HOME", "PIPX_MAN_DIR", "UV_TOOL_DIR")}
    env = {**os.environ, **places, **dict.fromkeys(["PIPX_BIN_DIR", "UV_TOOL_BIN_DIR"], str(tmp_path / "env/bin"))}
    env = {**env, "PATH": f"{tools}{os.pathsep}{env['PATH']}", "VIRTUAL_ENV": str(tmp_path / "env")}
    uv, kept = shutil.which("uv", path=tools), package(tmp_path, "kept", MODULE.format("stays"))
    if installer == "pipx":
        sh("pipx", "install", ROOT, env=env), sh("pipx", "inject", "harness-host", kept, env=env)
    elif installer == "uv tool":
        sh(uv, "tool", "install", "--python", sys.executable, ROOT, "--with", kept, env=env, cwd=tmp_path)
    else:
        sh(uv, "venv", "--python", sys.executable, tmp_path / "env", cwd=tmp_path)
        sh(uv, "pip", "install", "--no-sources", ROOT, kept, *["pip"] * (installer == "pip"), env=env, cwd=tmp_path)

    def harness(*arguments):
        command = [tmp_path / "env/bin/harness", *arguments]
        return subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True)

    def offered():
        rows = json.loads(harness("plugins", "--json").stdout)
        return {row["name"]: row["provides"].get("tools") for row in rows if row["name"] in ("kept", "acme")}

    added = harness("add", package(tmp_path, "acme", MODULE.format("one")), "--yes")
    assert added.returncode == 0 and "RUNS CODE" in added.stderr, added.stderr
    assert offered() == {"kept": ["stays"], "acme": ["one"]}
    package(tmp_path, "acme", MODULE.format("two"))
    assert harness("update", "--yes").returncode == 0 and offered()["acme"] == ["two"]
    package(tmp_path, "acme", "import no_such_module")
    assert "taken back" in harness("update", "--yes").stderr and offered()["acme"] == ["two"]
    assert harness("remove", "acme").returncode == 0 and offered() == {"kept": ["stays"]}
    if installer == "uv pip":
        package(tmp_path, "acme", MODULE.format("three"))
        assert harness("add", "./acme", "--yes").returncode == 0 and offered()["acme"] == ["three"]
        package(tmp_path, "acme", "import no_such_module")
        assert "taken back" in harness("update", "--yes").stderr and offered() == {"kept": ["stays"]}
    if installer == "uv tool":
        assert harness("add", "adapters", "--yes").returncode == 0 and "adapters" in harness("plugins").stdout
        assert "stays" in harness("plugins").stdout
