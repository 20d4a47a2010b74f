"""Runs the examples of every page, and keeps the references complete."""

import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import click
import pytest

import harness_host
from harness_host import Host, Limits, LoopConfig, ModelOptions
from harness_host.agents.flow import Flow, FlowAgent
from harness_host.cli.main import main
from harness_host.core.spec.hooks import RECORDS
from harness_host.core.spec.host import HostSettings, RuleSettings

ROOT = Path(__file__).parents[2]
PATTERNS = ("*.md", "docs/*.md", "plugins/*/README.md", "examples/**/README.md", "benchmarks/README.md")
PAGES = sorted(page for pattern in PATTERNS for page in ROOT.glob(pattern))
BLOCK = re.compile(r"^(?:<!-- run by: (\S+) -->\n+)?( *)```(\w+)\n(.*?)^\2```", re.M | re.S)

# Whatever model an example names just answers.
SCRIPTED = """
import itertools, runpy, sys
from harness_host import Host
from harness_host.testing import ScriptedModel
Host.model = lambda *arguments: ScriptedModel(itertools.repeat("Done."))
runpy.run_path(sys.argv[1], run_name="__main__")
"""


def blocks(language=None):
    for page in PAGES:
        text = page.read_text(encoding="utf-8")
        for match in BLOCK.finditer(text):
            runner, indent, kind, code = match.groups()
            place = f"{page.relative_to(ROOT)}:{text.count(chr(10), 0, match.start()) + 1}"
            if runner if language is None else (kind == language and not runner):
                yield pytest.param(runner or re.sub(rf"(?m)^{indent}", "", code), id=place)


def page(name):
    return (ROOT / name).read_text(encoding="utf-8")


def missing(names, text):
    return [name for name in names if not re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", text)]


@pytest.mark.parametrize("code", list(blocks("python")))
def test_python(harness, tmp_path, code):
    (tmp_path / "example.py").write_text(code, encoding="utf-8")
    command = [sys.executable, "-c", SCRIPTED, tmp_path / "example.py"]
    done = subprocess.run(command, cwd=harness.workspace, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("code", list(blocks("toml")))
def test_toml(harness, code):
    values = tomllib.loads(code)
    if "agents" in values:
        Flow(Path("flow.toml"), code.encode())
    elif not re.match(r"#.*\b(?!harness\.toml)[\w-]+\.toml", code):
        assert [problem for problem in Host(values).problems if " requires " not in problem] == []


@pytest.mark.parametrize("code", list(blocks("sh")))
def test_command_lines(harness, monkeypatch, code):
    monkeypatch.chdir(ROOT)
    for kind in (click.Path, click.File):  # the files are the reader's
        monkeypatch.setattr(kind, "convert", lambda self, value, *rest: value)
    for line in re.findall(r"(?m)(?:^|[|&] )(?:\w+=\S+ )*(?:harness|scripts/run) (.*)", code.replace("\\\n", " ")):
        arguments = shlex.split(re.split(r" [|<>&]", line)[0], comments=True)
        context, command = click.Context(main), main
        context.meta["arguments"] = ()
        while isinstance(command, click.Group) and arguments and not arguments[0].startswith("-"):
            command = command.get_command(context, arguments.pop(0))
        if "--flow" in arguments and not Path(arguments[arguments.index("--flow") + 1]).exists():
            arguments[arguments.index("--flow") + 1] = "examples/audit/audit.toml"
        command.make_context("harness", [each for each in arguments if each != "--help"], context)


def test_an_example_that_is_run_elsewhere_names_a_real_test():
    assert [each.id for each in blocks() if "def test_" not in page(each.values[0])] == []


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/python/*.py")), ids=lambda file: file.name)
def test_example_programs(harness, example):
    command = [sys.executable, "-c", SCRIPTED, example]
    done = subprocess.run(command, cwd=harness.workspace, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0 and done.stdout, done.stderr


@pytest.mark.parametrize("file", PAGES, ids=lambda file: str(file.relative_to(ROOT)))
def test_links_lead_somewhere(file):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)(?:#([^)]+))?\)", BLOCK.sub("", page(file))):
        linked = file.parent / target if target else file
        assert linked.exists(), target
        if anchor:
            titles = re.findall(r"(?m)^#+ (.*)", page(linked))
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]


def test_every_hook_and_public_name_is_documented():
    assert missing([*RECORDS, *harness_host.cli.__all__], page("docs/hooks.md")) == []
    assert missing(harness_host.__all__, "".join(map(page, PAGES))) == []


def test_every_setting_is_documented():
    for model in (HostSettings, LoopConfig, Limits, ModelOptions, RuleSettings):
        assert missing(model.model_fields, page("docs/settings.md")) == []
    assert missing(FlowAgent.model_fields, page("docs/flows.md")) == []
    for name, plugin in Host().plugins.items():
        own_pages = [ROOT / f"plugins/{name}/README.md", *ROOT.glob(f"docs/{name}.md")]
        assert missing(plugin.settings_model.model_fields, "".join(map(page, own_pages))) == [], name


def test_every_command_is_documented():
    assert missing(main.list_commands(click.Context(main)), page("docs/cli.md")) == []
