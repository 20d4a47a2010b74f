"""Rule files in watched folders."""

from types import SimpleNamespace

import pytest

from harness_host import SetupError, Verifier, hookimpl, tool
from harness_host.testing import call

POLITE = "[polite]\nforbid = 'stupid'\nmessage = 'Be polite.'\n"


def trust(harness):
    host = harness.use("kit").host()
    host.trust(harness.workspace).grant(f for glob in host.trusted_files for f in harness.workspace.glob(glob))


def said(harness, answer="stupid"):
    verifier = Verifier(host=harness.use("kit").host(), workspace=harness.workspace)
    return {finding.rule: finding.status for finding in verifier.answer(answer)}


def test_a_file_that_is_dropped_in_and_trusted_applies_from_the_next_step(harness):
    @tool(effects=[])
    def meanwhile():
        harness.write("rules/house.toml", "\ufeff" + POLITE.replace("\n", "\r\n"))
        trust(harness)

    run = harness.use("kit").run([call("meanwhile"), "A stupid question.", "Sorry."], tools=[meanwhile])
    assert run.assert_model_saw("Be polite.").result.answer == "Sorry."


def test_a_file_that_is_not_trusted_is_named_and_left_out(harness, caplog):
    harness.write("rules/house.toml", "[runs]\ncommand = 'touch ran'")
    assert said(harness) == {} and "harness trust" in caplog.text


@pytest.mark.parametrize("change", ["edit", "delete", "rename", "copy", "schema"])
def test_nothing_written_in_the_workspace_weakens_a_trusted_rule(harness, change):
    file = harness.write("rules/house.toml", POLITE + "[form]\nschema = 'form.json'")
    harness.write("rules/form.json", '{"type": "object"}')
    trust(harness)
    assert said(harness, '["stupid"]') == {"polite": "fail", "form": "fail"}
    {
        "edit": lambda: file.write_text(POLITE + "level = 'warn'"),
        "delete": file.unlink,
        "rename": lambda: file.rename(file.with_name("other.json")),
        "copy": lambda: harness.write("rules/again.toml", file.read_text()),
        "schema": lambda: harness.write("rules/form.json", "{}"),
    }[change]()
    assert said(harness, '["stupid"]') == {"polite": "fail", "form": "fail"}


def test_the_user_changes_a_rule_by_trusting_again(harness):
    file = harness.write("rules/house.toml", POLITE)
    for change, expected in [(lambda: None, {"polite": "fail"}), (file.unlink, {})]:
        change()
        assert harness.use("kit").cli("trust").returncode == 0
        assert said(harness) == expected


def test_the_user_s_folder_and_a_plugin_s_need_no_trust(harness, tmp_path):
    (harness.home / "rules").mkdir(parents=True)
    (harness.home / "rules/mine.toml").write_text(POLITE)
    (tmp_path / "offered.toml").write_text(POLITE.replace("[polite]", "[offered]"))

    @hookimpl
    def kit_rule_directories():
        return [tmp_path, tmp_path / "absent"]

    harness.use(other=SimpleNamespace(kit_rule_directories=kit_rule_directories))
    assert said(harness) == {"polite": "fail", "offered": "fail"}
    assert said(harness.configure(plugins={"kit": {"shadow_files": ["mine"]}})) == {"polite": "warn", "offered": "fail"}
    (tmp_path / "twice.toml").write_text(POLITE)
    with pytest.raises(SetupError, match="both have a rule polite"):
        said(harness)


def test_a_schema_that_the_trusted_settings_name_changes_only_by_trust(harness):
    harness.write("harness.toml", "[plugins.kit.rules.form]\nfiles = ['a.json']\nschema = 'form.json'")
    harness.write("form.json", '{"type": "object"}')
    harness.write("a.json", "[]")
    harness.use("kit").cli("trust")
    assert harness.cli("check", "a.json").returncode == 1
    harness.write("form.json", "{}")
    ended = harness.cli("check", "a.json")
    assert ended.returncode == 1 and "still applies" in ended.stderr
    harness.cli("trust")
    assert harness.cli("check", "a.json").returncode == 0
