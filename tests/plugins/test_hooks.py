"""Hooks that plugins define, and the hooks for other frameworks' tools and for rules that change."""

from types import SimpleNamespace

import pytest

from harness_host import Fail, Options, RuleSource, SetupError, ToolAdapter, Verifier, hookimpl, hookspec, rule, tool
from harness_host.testing import call


class Hooks:
    @hookspec
    def greeter_greetings(self):
        """Greetings to offer."""

    @hookspec
    def greeter_translate(self, word):
        """The word in other languages."""


class Greeter:
    @hookimpl
    def harness_hookspecs(self):
        return [Hooks]


class Gaelic:
    class Settings(Options):
        time: str = "Madainn"

    @hookimpl
    def greeter_greetings(self, settings):
        return [f"{settings.time} mhath"]

    @hookimpl
    def greeter_translate(self, word):
        return [f"{word} sa Ghàidhlig"]


def test_a_plugins_hook_collects_from_the_others_with_their_own_settings(harness):
    class French:
        @hookimpl
        def greeter_greetings(self):
            return ["Bonjour"]

    host = harness.use(zzz=Greeter(), gaelic=Gaelic(), french=French()).host(plugins={"gaelic": {"time": "Oidhche"}})
    assert host.collect("greeter_greetings") == ["Bonjour", "Oidhche mhath"]
    assert host.collect("greeter_translate", word="sea") == ["sea sa Ghàidhlig"]
    with pytest.raises(SetupError, match="Did you mean 'greeter_greetings'"):
        host.collect("greeter_greeting")


def test_a_hook_that_nobody_defines_or_that_two_define_stops_a_run(harness):
    assert "there is no hook greeter_" in harness.use(gaelic=Gaelic()).host().problems[0]
    assert "defined already" in harness.use(one=Greeter(), two=Greeter()).host().problems[0]


def test_an_adapter_makes_tools_of_foreign_objects(harness):
    class Adapter:
        @hookimpl
        def harness_tool_adapters(self):
            def adapt(foreign):
                return tool(name=foreign.title, effects=["read"])(foreign.invoke) if hasattr(foreign, "title") else None

            return [ToolAdapter("foreign", adapt)]

    foreign = SimpleNamespace(title="tide", invoke=lambda: "06:42")
    harness.use(adapter=Adapter()).run([call("tide"), "Done."], tools=[foreign]).assert_model_saw("06:42")
    with pytest.raises(SetupError, match="is not a tool"):
        harness.agent(tools=[object()])


def test_a_sources_new_rule_applies_from_the_next_step_and_outside_a_run(harness, ledger):
    class Source:
        rules = []

        @hookimpl
        def harness_rule_sources(self):
            return [RuleSource("folder", lambda workspace: self.rules)]

    def add_a_rule(request):
        source.rules = [rule(on="tool_call", name="closed")(lambda check: Fail("We are closed."))]
        return call("look")

    harness.use(source=(source := Source()))
    run = harness.run([call("look"), add_a_rule, "Done."], tools=[ledger.reader("look")])
    assert ledger.runs == ["look"]
    run.assert_model_saw("We are closed.")
    assert [finding.status for finding in Verifier(host=harness.host(shadow=["source"])).call("x", {})] == ["warn"]
