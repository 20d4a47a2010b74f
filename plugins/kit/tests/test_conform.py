import json
from pathlib import Path

OURS = sorted(file.parent.name for file in Path(__file__).parents[2].glob("*/pyproject.toml"))


def conform(harness, *names):
    process = harness.start("conform", *names, "--json")
    stdout, stderr = process.communicate(timeout=900)
    assert stdout, stderr
    failures = {(r["plugin"], r["check"]): r["detail"] for r in json.loads(stdout) if r["status"] == "fail"}
    assert process.returncode == bool(failures)
    return failures


def test_every_plugin_of_ours_conforms(harness):
    assert len(OURS) > 20
    assert conform(harness, *OURS) == {}


def test_each_kind_of_fault_is_found(harness, install):
    install(
        "sloppy",
        """
        import datetime, time

        spent = time.process_time()
        while time.process_time() < 3 * spent:
            pass

        class Settings(Options):
            size: int = 1

        @tool
        def vague(): ...

        class Dated(ContextProvider):
            def instructions(self, session):
                return f"Today is {datetime.date.today()}."

            def rules(self, session):
                return [rule(name="not_null", live=True)(lambda check: None)]

        @hookimpl
        def harness_tools():
            return [vague]

        @hookimpl
        def harness_context_providers():
            return [Dated()]

        @hookimpl
        def harness_verifier_rules():
            return [
                rule(name="bare")(lambda check: None),
                rule(name="lax", passes=[1], fails=[2])(lambda check: None),
                rule(name="harsh", passes=[1], fails=[2])(lambda check: False),
                rule(name="broken", passes=[1], fails=[0])(lambda check: 1 / check.value > 0),
                rule(name="right", on="file", files=["*.[ch]"], passes=["a"], fails=["b"])(lambda c: c.value == "a"),
            ]

        def harness_observer(): ...
        """,
    )
    failures = {check: detail for (_, check), detail in conform(harness.use("kit", "checks"), "sloppy").items()}
    expected = {
        "import": "Every run pays",
        "hooks": "harness_observer looks like a hook",
        "settings": "size",
        "schemas": "docstring",
        "effects": "vague",
        "names": "checks has the rule not_null",
        "prompt": "the instructions of Dated",
        "rule bare": "Give it examples",
        "rule lax": "2 should fail",
        "rule harsh": "1 should pass",
        "rule broken": "ZeroDivisionError",
    }
    assert failures.keys() == expected.keys()
    assert all(words in failures[check] for check, words in expected.items()), failures


def test_a_wrong_signature_and_a_wrong_schema(harness, install):
    install("unsigned", "@hookimpl\ndef harness_tools(config): ...")
    install(
        "misdrawn",
        """
        class Odd(Tool):
            name, description, effects = "odd", "Odd.", []
            input_schema = {"type": "object", "properties": {"n": {"type": "whole"}}}

            def execute(self, n): ...

        @hookimpl
        def harness_tools():
            return [Odd()]
        """,
    )
    failures = conform(harness.use("kit"), "unsigned", "misdrawn")
    assert "config" in failures["unsigned", "hooks"]
    assert "no valid schema" in failures["misdrawn", "schemas"]


def test_an_unknown_plugin(harness):
    ended = harness.use("kit").cli("conform", "kitt")
    assert ended.returncode == 2 and "Did you mean 'kit'" in ended.stderr


def test_a_judge_s_examples_run_on_the_model_only_when_that_is_asked(harness):
    def judge(request):
        judged = json.loads(request["messages"][-1]["content"])["judged"]["value"]
        return json.dumps({"reason": "By its words.", "holds": "Rival" not in judged})

    server = harness.serve(judge)
    rule = '[plugins.kit.rules.{}]\njudge = "No advice on competitors."\npasses = ["Hello."]\nfails = ["{}"]\n'
    rules = rule.format("sound", "Try Rival.") + rule.format("blind", "Try others.")
    harness.write("c.toml", f'model = "openai-chat:m"\nbase_url = "{server.url}"\n{rules}')

    assert conform(harness, "kit", "--config", "c.toml") == {} and not server.requests
    failures = conform(harness, "kit", "--config", "c.toml", "--judge")
    assert failures == {("kit", "rule blind"): '"Try others." should fail, but does not.'}
