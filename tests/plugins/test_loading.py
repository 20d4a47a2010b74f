import json
import sys

import pytest

from harness_host import SetupError

GREETER = """
class Settings(Options):
    greeting: str = "Hello"

@hookimpl
def harness_tools(settings):
    return [tool(name="greet", effects=[])(lambda: settings.greeting)]
"""
FLOW = '[[agents]]\nname = "a"\ntools = ["greet"]\n'
BROKEN = {
    "raise RuntimeError('boom')": "RuntimeError: boom",
    "raise SystemExit(0)": "SystemExit",
    "@hookimpl\ndef harness_tool(): ...": "Did you mean 'harness_tools'",
    "@hookimpl\nasync def harness_tools(): ...": "is async",
    "def harness_tools(): ...": "lacks the @hookimpl",
    "@hookimpl\ndef harness_tools(setings): ...": "setings",
    "@hookimpl\ndef harness_tools(): return 1 / 0": "ZeroDivisionError",
    "@hookimpl\ndef harness_verifier_rules(): return [print]": "is not a rule",
    "@hookimpl\ndef harness_observers(): return Observer('a', print)": "must return a list",
}


@pytest.mark.parametrize(("source", "told"), BROKEN.items())
def test_a_fault_is_kept_as_data_and_stops_a_run(harness, install, source, told):
    install("acme", source)
    host = harness.use("acme").host()
    assert host.plugins["acme"].status == "failed" and told in host.plugins["acme"].error
    with pytest.raises(SetupError, match=r"(?s)Plugin acme failed to load.*--disable acme"):
        harness.run(["Done."])


def test_the_commands_that_explain_a_fault_still_work(harness, install):
    install("acme", "raise RuntimeError('boom')")
    install("greeter", GREETER)
    harness.use("acme", "greeter").write("flow.toml", FLOW)
    refused = harness.cli("run", "--flow", "flow.toml")
    assert refused.returncode == 2 and "--disable acme" in refused.stderr and "Traceback" not in refused.stderr
    assert harness.cli("run", "--flow", "flow.toml", "--disable", "acme").stdout == "Hello\n"
    assert harness.cli("--help").returncode == harness.cli("run", "--help").returncode == 0
    rows = {row["name"]: row for row in json.loads(harness.cli("plugins", "--json").stdout)}
    assert [rows["acme"][key] for key in ("version", "status", "error")] == ["1.0", "failed", "RuntimeError: boom"]
    assert (rows["greeter"]["provides"], rows["retry"]["status"]) == ({"tools": ["greet"]}, "disabled")
    doctor = harness.cli("doctor")
    assert doctor.returncode == 1 and "boom" in doctor.stdout


def test_the_listing_shows_whatever_a_plugins_own_hook_returned(harness, install):
    source = """
        class Hooks:
            @hookspec
            def acme_rates(self): ...

        @hookimpl
        def harness_hookspecs(): return [Hooks]

        @hookimpl
        def acme_rates(): return [{"EUR": 1.1}]

        @hookimpl
        def harness_tools(host): return [tool(name="rates")(lambda rates=host.collect("acme_rates"): rates)]
    """
    install("acme", source)
    assert "acme rates: dict" in (listed := harness.use("acme").cli("plugins")).stdout, listed.stderr


def test_a_plugin_is_not_imported_for_help_or_when_disabled(harness, install):
    source = """
        import click
        open("imported", "w").close()

        @click.command()
        def wave():
            '''Wave at people.'''
            print("o/")
    """
    install("slow", source, commands=["wave"])
    harness.use("slow")
    assert "Wave at people." in harness.cli("--help").stdout
    assert "disabled" in harness.cli("plugins", "--disable", "slow").stdout
    assert "which is disabled" in harness.cli("wave", env={"HARNESS_DISABLE": "slow"}).stderr
    assert not (harness.workspace / "imported").exists()
    assert harness.cli("wave").stdout == "o/\n"


def test_the_hosts_version_is_checked_before_import(harness, install):
    install("future", "", requires=['harness-host>=99; extra == "host"'])
    assert "needs harness-host>=99" in harness.use("future").host().plugins["future"].error
    assert "harness_plugin_future" not in sys.modules


def test_a_name_clash_names_both_owners_and_the_setting_that_picks_one(harness, install):
    install("zeta", GREETER)
    install("alpha", GREETER)
    harness.use("zeta", "alpha")
    with pytest.raises(SetupError, match=r'alpha and zeta both provide greet.*prefer = \{ greet = "alpha" \}'):
        harness.host().check()
    host = harness.host(prefer={"greet": "zeta"})
    assert (host.problems, host.tools["greet"].plugin, list(host.plugins)) == ([], "zeta", ["alpha", "zeta"])


def test_two_distributions_cannot_share_a_plugins_name(harness, install):
    install("acme", "", distribution="one")
    install("acme", "", distribution="two")
    assert "both one and two" in harness.use("acme").host().plugins["acme"].error


def test_a_plugins_setting_can_be_a_flag_and_a_variable(harness, install):
    install("greeter", "from typing import Annotated" + GREETER.replace("str =", 'Annotated[str, Flag("--say")] ='))
    harness.use("greeter").write("flow.toml", FLOW)
    variable = {"HARNESS_SAY": "Hi"}
    assert harness.cli("run", "--flow", "flow.toml", env=variable).stdout == "Hi\n"
    assert harness.cli("run", "--flow", "flow.toml", "--say", "Hey", env=variable).stdout == "Hey\n"
    assert "--say" in harness.cli("run", "--help").stdout
