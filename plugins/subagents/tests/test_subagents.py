import asyncio
import re
import time
from collections import defaultdict

import pytest
from pydantic import BaseModel

from harness_host import (
    Agent,
    Ask,
    ContextProvider,
    Fail,
    Failure,
    HarnessAgent,
    HITLManager,
    Model,
    OutcomeUnknown,
    ReActAgent,
    SetupError,
    rule,
    run_sync,
    to_json,
    tool,
)
from harness_host.testing import ScriptedModel, call

WAIT = call("manage_agents", action="wait")


class Cast(Model):
    """A script for each session, chosen by its first task."""

    def __init__(self, **scripts):
        self.parts = {task: ScriptedModel(script) for task, script in scripts.items()}

    async def complete(self, request):
        return await self.parts[request.messages[0].text].complete(request)

    def tools(self, part):
        return {spec.name for spec in self.parts[part].requests[0].tools}


def start(task, **arguments):
    return call("start_agent", task=task, **arguments)


def first_id(request):
    return re.search(r"Started agent (\w+)", "\n".join(each.text for each in request.messages))[1]


def manage(action, **arguments):
    return lambda request: call("manage_agents", action=action, id=first_id(request), **arguments)


def children(result):
    return [entry for entry in result.trace if entry["type"] == "child"]


async def until(condition):
    async with asyncio.timeout(60):
        while not await condition():
            await asyncio.sleep(0.005)


@pytest.fixture(autouse=True)
def plugins(harness):
    harness.use("subagents")


@pytest.fixture
def gates():
    return defaultdict(asyncio.Event)


@pytest.fixture
def hang(gates):
    async def hang(request):
        gates["hanging"].set()
        await asyncio.Event().wait()

    return hang


def after(gate, line):
    async def reply(request):
        await gate.wait()
        return line(request) if callable(line) else line

    return reply


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    @tool(effects=["network"])
    async def pay(amount: int) -> str:
        paid.append(amount)
        return "Paid."

    return pay


@rule(on="tool_call", tools=["pay"])
async def confirm(check):
    return Ask("Pay?")


def test_children_run_at_once_and_each_answer_is_told_once(harness, gates):
    def meet(mine, other, answer):
        async def reply(request):
            gates[mine].set()
            await gates[other].wait()
            return answer

        return reply

    cast = Cast(root=[[start("a"), start("b"), WAIT], "Both."], a=[meet(1, 2, "Apple")], b=[meet(2, 1, "Banana")])
    agent = harness.agent(cast, instructions="Be exact.")
    result = agent.run("root")
    assert result.answer == "Both." and [each["answer"] for each in children(result)] == ["Apple", "Banana"]
    assert cast.parts["root"].seen().count("Apple") == cast.parts["root"].seen().count("Banana") == 1
    assert cast.parts["a"].seen().count("Be exact.") == 1 and cast.tools("a") == cast.tools("root")
    stored = {each.session: each.parent for each in run_sync(agent.store.sessions())}
    assert [stored[each["session"]] for each in children(result)] == [result.session] * 2
    cast.parts["root"].assert_prefix_stable()


def test_a_parent_does_not_complete_while_a_child_runs(harness, gates):
    def early(request):
        gates["answered"].set()
        return "Too early."

    cast = Cast(root=[start("a"), early, "It is 42."], a=[after(gates["answered"], "42")])
    result = harness.agent(cast).run("root")
    assert result.answer == "It is 42." and cast.parts["root"].requests[-1].messages[-1].text.endswith("\n42")
    assert not [finding for finding in result.verification if finding.status != "pass"]


def test_an_answer_arrives_between_steps_without_a_wait(harness):
    @tool(effects=["read"])
    async def work(session) -> None:
        await session.children.settle()

    cast = Cast(root=[start("a"), call("work"), call("work"), "Done."], a=["Apple"])
    assert harness.agent(cast, tools=[work]).run("root").success
    assert cast.parts["root"].seen(2).count("Apple") == cast.parts["root"].seen(3).count("Apple") == 1


def test_a_child_is_continued_with_its_history_in_a_later_turn_too(harness):
    def again(request):
        return [start("And another?", id=first_id(request)), WAIT]

    cast = Cast(root=[[start("a"), WAIT], again, "Two.", again, "Three."], a=["Apple", "Apricot", "Avocado"])
    agent = harness.agent(cast)
    assert agent.run("root", session="s").success and agent.run("More.", session="s").success
    assert [each.text for each in cast.parts["a"].requests[-1].messages if each.role == "assistant"] == [
        "Apple",
        "Apricot",
    ]
    assert "Avocado" in cast.parts["root"].seen()


def test_list_wait_briefly_and_cancel(harness, gates, hang):
    steps = [after(gates["hanging"], manage("wait", seconds=0.01)), call("manage_agents", action="list")]
    busy = lambda request: start("More.", id=first_id(request))  # noqa: E731
    cast = Cast(root=[start("a"), *steps, busy, manage("cancel"), "Gave up."], a=[hang])
    agent = harness.agent(cast)
    result = agent.run("root")
    texts = [each.text for each in cast.parts["root"].requests[-1].messages if each.role == "tool"]
    assert "running" in texts[1] and "running. Task: a" in texts[2] and "has not ended" in texts[3]
    assert result.success and "stopped (cancelled)" in texts[4]
    own = HITLManager(agent.store, host=agent.host).result(children(result)[0]["session"])
    assert (own.status, own.reason) == ("stopped", "cancelled")


def test_a_child_that_hangs_meets_its_deadline(harness, hang):
    cast = Cast(root=[[start("a"), WAIT], "No luck."], a=[hang])
    result = harness.agent(cast, plugins={"subagents": {"timeout": 0.05}}).run("root")
    assert children(result)[0]["reason"] == "timed_out" and "within 0.05 s" in cast.parts["root"].seen()
    assert "timed_out" in str(result.verification[-1])


def test_a_call_cut_short_by_a_cancel_is_unknown_to_the_parent_too(harness, gates):
    @tool(effects=["network"])
    async def send() -> None:
        gates["sending"].set()
        await asyncio.Event().wait()

    script = [start("a"), after(gates["sending"], manage("cancel")), call("send")]
    cast = Cast(root=script, a=[call("send")])
    result = harness.agent(cast, tools=[send]).run("root")
    assert "send may or may not have taken effect" in cast.parts["root"].seen()
    assert result.status == "waiting" and [each.outcome for each in result.dead_letters] == ["unknown"]


def test_a_humans_time_and_a_wait_count_against_no_limit(harness, pay, paid, monkeypatch):
    async def slow_human(request):
        for clock in (time.time, time.monotonic):
            monkeypatch.setattr(time, clock.__name__, lambda clock=clock: clock() + 1000)
        await asyncio.sleep(0.1)  # the timers that are now due come first
        return "approve"

    cast = Cast(root=[[start("a"), WAIT], "Done."], a=[call("pay", amount=5), "Paid."])
    settings = {"plugins": {"subagents": {"timeout": 600}}, "settings": {"limits": {"tool_seconds": 600}}}
    result = harness.agent(cast, tools=[pay], rules=[confirm], on_need_human=slow_human, **settings).run("root")
    assert paid == [5] and children(result)[0]["status"] == "completed" and not result.dead_letters


def test_a_failure_of_a_grandchild_is_in_the_roots_result(harness):
    cast = Cast(root=[[start("a"), WAIT], "Done."], a=[[start("b"), WAIT], "Fine."], b=[Failure(message="No credit.")])
    result = harness.agent(cast, settings={"loop": {"max_retries": 0}}).run("root")
    [warning] = [finding for finding in result.verification if finding.status == "warn"]
    assert "failed (model_error)" in warning.message and "No credit." in warning.message
    assert "No credit." in cast.parts["a"].seen() and "start_agent" not in cast.tools("b")


def test_a_child_that_cannot_start_fails_alone(harness):
    class Fragile(ContextProvider):
        def open(self, session):
            if session.parent:
                raise RuntimeError("No licence left.")

    result = harness.agent(Cast(root=[[start("a"), WAIT], "Done."]), providers=[Fragile()]).run("root")
    assert result.success and "No licence left." in children(result)[0]["error"]


def test_children_spend_the_parents_steps_and_tokens(harness, pay):
    cast = Cast(root=[[start("a"), WAIT], "Done."], a=[call("pay", amount=n) for n in range(50)])
    result = harness.agent(cast, tools=[pay], settings={"loop": {"max_steps": 6}}).run("root")
    assert (result.reason, result.total_steps, len(cast.parts["a"].requests)) == ("max_steps", 6, 5)

    cast = Cast(root=[[start("a"), WAIT], "Done."], a=[call("pay", amount=n) for n in range(50)])
    result = (
        harness.use("termination").agent(cast, tools=[pay], plugins={"termination": {"max_tokens": 900}}).run("root")
    )
    assert result.reason == children(result)[0]["reason"] == "budget" and len(cast.parts["a"].requests) < 10


def test_children_that_run_at_once_cannot_all_take_the_last_step(harness, pay):
    async def slowly(request):
        await asyncio.sleep(0.01)
        return call("pay", amount=1)

    cast = Cast(root=[[*[start("a")] * 5, WAIT]], a=[slowly] * 50)
    result = harness.agent(cast, tools=[pay], settings={"loop": {"max_steps": 8}}).run("root")
    assert (result.reason, result.total_steps, len(cast.parts["a"].requests)) == ("max_steps", 8, 7)


def test_only_so_many_run_at_once(harness, hang):
    cancel = call("manage_agents", action="cancel")
    cast = Cast(root=[[start("a"), start("a"), start("a")], cancel, [start("b"), WAIT], "Ok"], a=[hang] * 2, b=["B"])
    result = harness.agent(cast, settings={"limits": {"children": 2}}).run("root")
    assert [each["status"] for each in children(result)] == ["stopped", "stopped", "completed"]
    assert "limits.children" in cast.parts["root"].seen()


def test_the_parents_tool_rules_bind_an_agent_from_python(harness, pay, paid):
    @rule(on="tool_call")
    async def small(check):
        return Fail("Too much.") if check.value.get("amount", 0) > 10 else None

    cast = Cast(root=[[start("a", agent="payer"), WAIT], "Ok"], a=[call("pay", amount=99), call("pay", amount=9), "Ok"])
    payer = ReActAgent("payer", [pay], "You pay bills.", description="pays bills")
    assert harness.agent(cast, rules=[small], plugins={"subagents": {"agents": [payer]}}).run("root").success
    assert paid == [9] and cast.tools("a") == {"pay"} and "pay" not in cast.tools("root")
    assert "payer: pays bills" in to_json(cast.parts["root"].requests[0].tools) and payer.model is None


def test_a_pipeline_and_a_harness_agent_can_be_named(harness, pay, paid):
    @tool(effects=["read"])
    def total() -> int:
        return 1234

    own = ScriptedModel([call("pay", amount=1), "Refused."])
    never = rule(on="tool_call", name="never")(lambda check: Fail("Never."))
    agents = {"sum": Agent("x", [total]), "own": HarnessAgent(own, tools=[pay], verifier=[never], host=harness.host())}
    cast = Cast(root=[[start("a", agent="sum"), start("b", agent="own"), WAIT], "Ok"])
    result = harness.agent(cast, plugins={"subagents": {"agents": agents}}).run("root")
    assert [each["data"] for each in children(result)] == [1234, "Refused."] and not paid


def test_a_named_agent_gets_only_its_tools_and_cannot_hand_on_more(harness, pay, paid):
    class Wallet(ContextProvider):
        def instructions(self, session):
            return "Pay with the wallet."

        def tools(self, session):
            return [pay]

    reader = {"description": "reads", "instructions": "Only read.", "tools": ["start_agent", "manage_agents"]}
    cast = Cast(
        root=[[start("a", agent="reader"), WAIT], "Ok"],
        a=[call("pay", amount=1), [start("b"), WAIT], "Ok"],
        b=[call("pay", amount=2), "Ok"],
    )
    agent = harness.agent(cast, providers=[Wallet()], plugins={"subagents": {"agents": {"reader": reader}}})
    assert agent.run("root").success and not paid and len(cast.parts["b"].requests) == 2
    assert "Only read." in cast.parts["a"].seen() and "wallet" not in cast.parts["a"].seen()


def test_output_type_binds_the_root_alone(harness):
    class Total(BaseModel):
        total: int

    cast = Cast(root=[[start("a"), WAIT], '{"total": 3}'], a=["Three."])
    result = harness.agent(cast, output_type=Total).run("root")
    assert result.output == Total(total=3) and children(result)[0]["answer"] == "Three."
    assert "schema" not in cast.parts["a"].seen()


def test_a_file_that_a_failed_child_left_is_still_checked(harness):
    tidy = rule(on="file", name="tidy")(lambda check: Fail("It has a TODO.") if "TODO" in check.value else None)
    cast = Cast(
        root=[[start("a"), WAIT], *["Done."] * 5], a=[call("write_file", path="a.txt", content="TODO"), *"xxxxx"]
    )
    result = harness.use("files").agent(cast, verifier=[tidy]).run("root")
    assert result.reason == "verification_failed" and "a.txt" in result.error


@pytest.mark.parametrize("ending", [[WAIT, "Done."], ["Early.", "Done."]])
@pytest.mark.parametrize(("choice", "payments"), [("approve", [5]), ("deny", [])])
def test_a_grandchilds_approval_reaches_the_roots_human(harness, tmp_path, pay, paid, ending, choice, payments):
    cast = Cast(root=[start("a"), *ending], a=[[start("b"), WAIT], "Ok"], b=[call("pay", amount=5), "Tried."])
    options = {"tools": [pay], "rules": [confirm], "store": tmp_path / "journal.db"}
    agent = harness.agent(cast, **options)
    result = agent.run("root", session="s")
    [request] = result.pending
    assert (result.status, request.session, request.tool, paid) == ("waiting", "s", "pay", [])
    assert agent.resume("s").pending == [request]
    HITLManager(agent.store, host=agent.host).decide(request.id, choice)
    assert harness.agent(cast, **options).resume("s").answer == "Done." and paid == payments


@pytest.mark.parametrize("then", ["decide", "cancel"])
@pytest.mark.parametrize("closing", [0, 0.1])
def test_a_waiting_child_is_answered_or_cancelled_while_the_parent_works(harness, pay, paid, then, closing):
    async def child_waits():
        return any(each.status == "waiting" for each in await agent.store.sessions())

    async def meanwhile(request):
        await until(child_waits)
        if then == "cancel":
            return manage("cancel")(request)
        desk = HITLManager(agent.store, host=agent.host)
        await desk.adecide((await desk.apending())[0].id, "approve")
        return WAIT

    class Closing(ContextProvider):
        async def close(self, session):
            await asyncio.sleep(closing)  # until then, the parent does not know that the child waits

    cast = Cast(root=[start("a"), meanwhile, "Done."], a=[call("pay", amount=5), "Paid."])
    agent = harness.agent(cast, tools=[pay], rules=[confirm], providers=[Closing()])
    result = agent.run("root")
    assert result.success and paid == ([5] if then == "decide" else []) and not run_sync(child_waits())
    assert not HITLManager(agent.store, host=agent.host).pending()


def test_two_approvals_to_repeat_one_call_run_it_once(harness):
    tries = []

    @tool(effects=["write"])
    def send() -> str:
        """Send the mail."""
        tries.append(1)
        if len(tries) == 1:
            raise OutcomeUnknown("The connection broke.")
        return "Sent."

    async def child_waits():
        return any(each.status == "waiting" for each in await agent.store.sessions())

    async def send_too(request):
        await until(child_waits)
        return call("send")

    cast = Cast(root=[start("a"), send_too, "Done.", "Done."], a=[call("send"), call("send"), "Done."])
    agent = harness.agent(cast, tools=[send])
    assert agent.run("root", session="s").status == "waiting"
    sessions = HITLManager(agent.store, host=agent.host)
    for request in (asked := sessions.pending()):
        sessions.decide(request.id, "approve")
    assert (len(asked), agent.resume("s").status, len(tries)) == (2, "waiting", 2)
    [again] = sessions.pending()
    assert "was made 2 times before" in again.message
    sessions.decide(again.id, "deny")
    assert agent.resume("s").success and len(tries) == 2


def test_an_interrupted_parent_stops_its_children_and_resumes_with_them(harness, gates, hang):
    cast = Cast(root=[[start("a"), WAIT], WAIT, "Done."], a=[hang, "Apple"])
    agent = harness.agent(cast)

    async def interrupt():
        run = asyncio.create_task(agent.arun("root", session="s"))
        await gates["hanging"].wait()
        run.cancel()
        await asyncio.wait([run])
        assert len(asyncio.all_tasks()) == 1

    asyncio.run(interrupt())
    assert agent.resume("s").success and cast.parts["root"].seen().count("Apple") == 1


def test_a_pause_after_the_parents_answer_is_no_failure(harness, gates):
    @tool(effects=["read"])
    async def rest(session) -> None:
        async def answered():
            return session.root.state.stage.proposal

        await until(answered)
        session.pause()

    cast = Cast(root=[start("a"), "Early.", "Done."], a=[call("rest"), "Apple"])
    agent = harness.agent(cast, tools=[rest])
    assert agent.run("root", session="s").status == "interrupted"
    result = agent.resume("s")
    assert result.answer == "Done." and not any(finding.failed for finding in result.verification)


def test_an_agent_that_left_the_settings_fails_on_resume(harness, tmp_path, pay):
    cast = Cast(root=[[start("a", agent="payer"), WAIT], "Done."], a=[call("pay", amount=5)])
    options = {"tools": [pay], "rules": [confirm], "store": tmp_path / "journal.db"}
    named = {"subagents": {"agents": {"payer": {"description": "pays"}}}}
    assert harness.agent(cast, plugins=named, **options).run("root", session="s").status == "waiting"
    result = harness.agent(cast, **options).resume("s")
    assert "no longer in the settings" in children(result)[0]["error"] and not result.pending


def test_mistakes_of_the_model_are_explained(harness):
    calls = [start(" "), start("a", id="nobody"), start("a", agent="reveiwer"), start("a"), WAIT]
    settings = {"general": False, "agents": {"reviewer": {"description": "reviews"}}}
    run = harness.run([calls, "Ok"], plugins={"subagents": settings}).assert_completed()
    for text in (
        "task is empty",
        "give no id",
        "Did you mean 'reviewer'?",
        "no agent 'general'",
        "No agent is running",
    ):
        run.assert_model_saw(text)


@pytest.mark.parametrize(
    ("agents", "message"),
    [
        ({"r": {"description": "x", "tool": []}}, r"agents\.r\.tool: no such key. Did you mean 'tools'"),
        ({"r": {}}, r"agents\.r\.description: Field required"),
        ({"r\n": {"description": "x"}}, "cannot name an agent"),
        (["reviewer"], "a table of its own"),
        ({"r": {"description": "x", "tools": ["start_agnet"]}}, "Did you mean 'start_agent'"),
        ({"r": {"description": "x", "model": "nowhere:big"}}, "No plugin serves the model"),
    ],
)
def test_mistakes_in_the_settings_stop_the_run_before_it_starts(harness, agents, message):
    with pytest.raises(SetupError, match=message):
        harness.run([], plugins={"subagents": {"agents": agents}})


def test_a_harness_agent_whose_own_settings_would_be_ignored_is_refused(harness):
    own = HarnessAgent(ScriptedModel([]), host=harness.host(rules={"any": {"enabled": True}}))
    with pytest.raises(SetupError, match="sets its own rules"):
        harness.run([], plugins={"subagents": {"agents": [own]}})


def test_the_tools_are_small_and_left_out_of_a_small_window(harness):
    specs = harness.run(["Ok"]).model.requests[0].tools
    sent = [{"type": "function", "function": spec} for spec in specs if "agent" in spec.name]
    assert len(sent) == 2 and len(to_json(sent)) <= 750
    assert not harness.run(["Ok"], context_window=8000).model.requests[0].tools


def test_a_new_turn_hears_once_of_the_children_that_the_turn_before_left(harness, gates, hang):
    def go_on(request):
        return start("Go on.", id=re.search(r"Agent (\w+) \(general\): interrupted", cast.parts["root"].seen())[1])

    async def hang_once_one_has_ended(request):
        await gates["hanging"].wait()
        gates["answer"].set()
        await asyncio.Event().wait()

    root = [[start("a"), start("b")], hang_once_one_has_ended, go_on, WAIT, "Done.", "Again."]
    cast = Cast(root=root, a=[after(gates["answer"], "Apple")], b=[hang, "Banana"])
    agent = harness.agent(cast)

    async def interrupt():
        async def one_has_ended():
            return any(each.data.get("answer") for each in await agent.store.read("s") if each.type == "child")

        run = asyncio.create_task(agent.arun("root", session="s"))
        await until(one_has_ended)
        run.cancel()
        await asyncio.wait([run])

    asyncio.run(interrupt())
    assert agent.run("Carry on.", session="s").success and agent.run("More.", session="s").success
    assert [cast.parts["root"].seen().count(each) for each in ("Apple", "Banana", "): interrupted")] == [1, 1, 1]
