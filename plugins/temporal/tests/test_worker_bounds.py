"""What a worker accepts."""

import pytest
from harness_plugin_temporal.settings import Bounds
from pydantic import SecretStr

from harness_host import Agent, Fail, HarnessAgent, LoopConfig, Options, RuleSource, SetupError, hookimpl, rule, tool
from harness_host.testing import ScriptedModel, call

LONG = 120


def rule_pack(version="2"):
    class Pack:
        __version__ = version

        @hookimpl
        def harness_verifier_rules(self):
            return [rule(on="answer", name="never")(lambda check: Fail("No answer will do."))]

    return Pack()


def refusal(cluster, *task, **options):
    result = cluster.result(cluster.submit(*task, **options), timeout=LONG)
    assert (result.status, result.reason, result.total_steps) == ("failed", "refused", 0)
    return result.error


@pytest.fixture
def bounds(harness):
    plugins = {"approval": {"allow": ["write_file"], "deny": ["shell"]}, "termination": {"max_tokens": 100}}
    harness.use("approval", "mode", "termination", "checks", "shell")
    return Bounds(harness.host(model="a:b", loop={"max_steps": 10}, plugins=plugins), free=["model_options.*"])


@pytest.mark.parametrize(
    ("settings", "reading", "expected"),
    [
        ({"loop": {"max_steps": 3}}, "settings.loop.max_steps", 3),
        ({"loop": {"max_steps": "3"}}, "settings.loop.max_steps", 3),
        ({"loop": {"max_steps": 99}}, "settings.loop.max_steps", 10),
        ({"loop": {"require_verified": True}}, "settings.loop.require_verified", True),
        ({"plugins": {"termination": {"max_tokens": 999}}}, "termination.max_tokens", 100),
        ({"plugins": {"termination": {"max_seconds": 5}}}, "termination.max_seconds", 5),
        ({"plugins": {"approval": {"deny": ["delete_file"]}}}, "approval.deny", ["shell", "delete_file"]),
        ({"plugins": {"approval": {"deny": []}}}, "approval.deny", ["shell"]),
        ({"plugins": {"approval": {"allow": ["write_file"]}}}, "approval.allow", ["write_file"]),
        ({"plugins": {"mode": {"mode": "plan"}}}, "mode.mode", "plan"),
        ({"model": "a:b", "model_options": {"seed": 1}}, "settings.model_options.seed", 1),
        ({"disable": ["only_on_my_laptop"]}, "settings.disable", []),
        ({"store": "memory://"}, "settings.store", None),
    ],
)
def test_a_task_may_tighten_or_repeat_the_workers_settings(bounds, settings, reading, expected):
    host = bounds.host_for([settings])
    first, *rest = reading.split(".")
    value = host.settings if first == "settings" else host.plugins[first].settings
    for name in rest:
        value = getattr(value, name)
    assert value == expected


@pytest.mark.parametrize(
    "settings",
    [
        {"model": "other:model"},
        {"base_url": "http://127.0.0.1:1/v1"},
        {"disable": ["approval"]},
        {"loop": {"enable_terminator": False}},
        {"rules": {"approval": {"enabled": False}}},
        {"rules": {"approval": {"level": "warn"}}},
        {"plugins": {"approval": {"yes": True}}},
        {"plugins": {"approval": {"allow": ["write_file", "network"]}}},
        {"plugins": {"termination": {"max_tokens": None}}},
        {"plugins": {"checks": {"commands": ["true"]}}},
        {"plugins": {"shell": {"sandbox": "off"}}},
        {"plugins": {"unknown": {"strict": True}}},
    ],
    ids=str,
)
def test_any_other_setting_is_refused_and_not_ignored(bounds, settings):
    with pytest.raises(SetupError, match=r"The task sets .* task_settings|plugins\.temporal\.task_settings"):
        bounds.host_for([settings])


def test_a_worker_without_the_rule_pack_never_completes_the_session(fleet):
    harness = fleet.harness.use(scripted=fleet.models)
    fleet.models.script = ["Done."] * 5
    plain, older = harness.host(model="scripted:model"), harness.use(acme=rule_pack("1")).host(model="scripted:model")
    cluster = fleet.cluster(harness.use(acme=rule_pack("2")).host())
    stop = fleet.worker(host=older)
    assert "needs acme 2, and the worker has 1" in refusal(cluster, "Answer.")
    stop()
    stop = fleet.worker(host=plain)
    assert "needs the plugin acme, which the worker lacks" in refusal(cluster, "Answer.", session="s")
    assert cluster.desk.result("s").status == "failed"
    stop()

    fleet.cluster(plain).resume("s")
    fleet.worker(host=plain, refusal_seconds=3600)
    fleet.until(lambda: len(fleet.events("s", "temporal.refused")) == 2)
    fleet.worker(refusal_seconds=3600)
    assert cluster.result("s", timeout=LONG).reason == "verification_failed"


def test_a_session_does_not_move_to_a_worker_without_the_rules_it_began_with(fleet):
    harness = fleet.harness.use(scripted=fleet.models)
    cluster, plain = fleet.cluster(), harness.host(model="scripted:model")
    stop = fleet.worker(["Done."] * 5, host=harness.use(acme=rule_pack()).host(model="scripted:model"))
    cluster.submit("Go.", session="s", settings={"loop": {"max_steps": 1}})
    assert cluster.result("s", timeout=LONG).reason == "max_steps"
    stop()
    fleet.worker(host=plain)
    cluster.resume("s", settings={"loop": {"max_steps": 5}})
    result = cluster.result("s", timeout=LONG)
    assert result.reason == "refused" and "rules: never" in result.error


def test_a_workspace_must_be_there_and_within_the_workers(fleet, tmp_path):
    fleet.harness.use("files").write("project/notes.txt", "launch code 7")
    (fleet.harness.workspace / "link").symlink_to(tmp_path)
    fleet.worker([call("read_file", path="notes.txt"), lambda request: request.messages[-1].text])
    cluster = fleet.cluster()
    assert "launch code 7" in cluster.result(cluster.submit("Read.", workspace="project"), timeout=LONG).answer
    assert "is not on this machine" in refusal(cluster, "Read.", workspace="gone")
    for outside in (tmp_path, "..", "link"):
        assert "is outside the worker's" in refusal(cluster, "Read.", workspace=outside)


def test_a_flow_is_under_the_workers_approval_and_imports_only_what_it_allows(fleet):
    def flow(step):
        return fleet.harness.write("flow.toml", f'[context]\ntext = "hi"\n[[agents]]\nname = "a"\ntools = [{step}]')

    fleet.harness.use("files", "approval").write("house_tools.py", "def shout(text: str):\n    return text.upper()")
    fleet.worker(modules=["house_*"])
    cluster = fleet.cluster()
    for name in ("os:getcwd", "harness_plugin_approval:in_session"):
        assert f"The flow imports {name}" in refusal(cluster, flow=flow(f'"{name}"'))
    exported = flow('{ tool = "harness_plugin_approval:ask_user", arguments = { question = "Well?" } }')
    assert cluster.result(cluster.submit(flow=exported), timeout=LONG).pending[0].message == "Well?"

    waiting = cluster.result(cluster.submit(flow=flow('"house_tools:shout"')), timeout=LONG)
    cluster.desk.decide(waiting.pending[0].id, "approve")
    assert cluster.result(waiting.session, timeout=LONG).answer == "HI"

    writing = flow('{ tool = "write_file", arguments = { path = "new.txt", content = "x" } }')
    assert cluster.result(cluster.submit(flow=writing, workspace="."), timeout=LONG).status == "waiting"
    assert not (fleet.harness.workspace / "new.txt").exists()


def test_agents_built_in_code_keep_their_own_limits_and_get_the_workers(fleet):
    @tool(effects=[])
    def greet(session, name: str = "you") -> str:
        """Greet."""
        return f"{session.deps} {name}"

    def with_own_host():
        script = ScriptedModel([call("greet", name=str(number)) for number in range(9)])
        return HarnessAgent(script, tools=[greet], host=fleet.harness.host(), loop_config=LoopConfig(max_steps=2))

    def broken():
        raise KeyError("ledger")

    factories = {"bare": lambda: Agent("greeter", [greet]), "own": with_own_host, "broken": broken}
    fleet.worker(factories=factories, deps="Hello")
    cluster = fleet.cluster()
    assert cluster.result(cluster.submit("Greet.", {"name": "Ann"}, agent="bare"), timeout=LONG).answer == "Hello Ann"
    for asked, expected in ((1, 1), (5, 2)):
        session = cluster.submit("Greet.", agent="own", settings={"loop": {"max_steps": asked}})
        assert cluster.result(session, timeout=LONG).total_steps == expected
    assert "takes none" in refusal(cluster, "Greet.", agent="own", workspace=".")
    assert "has no agent 'os:getcwd'" in refusal(cluster, "Greet.", agent="os:getcwd")
    assert "KeyError: 'ledger'" in refusal(cluster, "Greet.", agent="broken")


class RulesOnDemand:
    @hookimpl
    def harness_rule_sources(self):
        rules = rule_pack().harness_verifier_rules()
        return [RuleSource("acme", lambda workspace: rules)]


def test_a_plugin_with_only_a_rule_source_is_required_of_the_worker(fleet):
    fleet.worker()
    cluster = fleet.cluster(fleet.harness.use(acme=RulesOnDemand()).host())
    assert "needs the plugin acme" in refusal(cluster, "Answer.")


def test_a_secret_setting_is_never_stored_with_a_task(fleet):
    class Vault:
        class Settings(Options):
            token: SecretStr | None = None

    cluster = fleet.cluster(fleet.harness.use(vault=Vault()).host())
    for settings in ({"plugins": {"vault": {"token": "hunter2"}}}, {"base_url": "http://me:hunter2@127.0.0.1/v1"}):
        with pytest.raises(SetupError, match=r"(vault.token|base_url) may hold a credential"):
            cluster.submit("Go.", settings=settings)
    for setting in (
        'store = "postgresql://me:hunter2@127.0.0.1/db"',
        'store = "postgresql://127.0.0.1/db?password=hunter2"',
        'context.source = "postgresql://me:hunter2@127.0.0.1/db"',
        'plugins.vault.token = "hunter2"',
    ):
        flow = fleet.harness.write("flow.toml", f'{setting}\n[[agents]]\nname = "a"\ntools = ["list_files"]')
        with pytest.raises(SetupError, match=r"flow\.toml may hold a credential"):
            cluster.submit(flow=flow)
    with pytest.raises(SetupError, match="tables and types"):
        cluster.submit("Go.", settings={"plugins": {"vault": "hunter2"}})
    assert not cluster.desk.sessions()


def test_a_task_says_who_it_is_for(fleet):
    @tool(effects=[])
    def who(session) -> str:
        """Name the user."""
        return session.user

    fleet.worker(factories={"who": lambda: Agent("who", [who])})
    cluster = fleet.cluster()
    sessions = [cluster.submit("Who?", agent="who", user=name) for name in ("ann", "bob")]
    assert [result.answer for result in cluster.wait_all(sessions, timeout=LONG)] == ["ann", "bob"]


@pytest.mark.parametrize("pack", [rule_pack, RulesOnDemand])
def test_the_workers_rules_judge_an_agent_that_has_its_own_host(fleet, pack):
    cluster, own = fleet.cluster(), fleet.harness.host()
    factories = {"own": lambda: HarnessAgent(ScriptedModel(["Done."] * 5), host=own)}
    fleet.worker(host=fleet.harness.use(acme=pack()).host(), factories=factories)
    assert cluster.result(cluster.submit("Go.", agent="own"), timeout=LONG).reason == "verification_failed"
