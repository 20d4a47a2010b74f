import asyncio
import multiprocessing
from concurrent.futures import ThreadPoolExecutor
from itertools import repeat

import pytest
from pydantic import BaseModel

from harness_host import (
    ContextProvider,
    Failure,
    HarnessAgent,
    LoopConfig,
    MemoryStore,
    Session,
    SessionBusy,
    SetupError,
    Stop,
    hookimpl,
    rule,
    termination,
    tool,
)
from harness_host.testing import call


def test_the_result_has_the_documented_keys(harness):
    assert list(harness.run(["Done."]).result.to_dict()) == [
        *("session", "task", "status", "success", "reason", "answer", "data", "error", "trace", "verification"),
        *("verified", "unverified_answer", "changes"),
        *("pending", "dead_letters", "sources", "usage", "total_steps", "elapsed_seconds"),
    ]


def test_max_steps_stops_without_an_answer_and_counts_for_each_turn(harness, ledger):
    agent = harness.agent(repeat(["Nearly.", call("look")]), tools=[ledger.reader("look")], max_steps=50)
    agent.setup.config = LoopConfig(max_steps=3, enable_terminator=False)
    for _ in range(2):
        result = agent.run("Go.", session="s")
        assert (result.status, result.reason, result.answer, result.total_steps) == ("stopped", "max_steps", None, 3)
    assert len(ledger.runs) == 6 and result.exit_code == 4


def test_an_answer_on_the_last_step_completes(harness, ledger):
    options = {"tools": [ledger.reader("look")], "loop_config": LoopConfig(max_steps=2)}
    harness.run([call("look"), "Done."], **options).assert_completed()


def conditions(*given):
    class Plugin:
        @hookimpl
        def harness_termination_conditions(self):
            return given

    return Plugin()


def test_the_lowest_priority_stops_first_and_cannot_complete(harness):
    late = termination(priority=2, name="late")(lambda state: Stop("late"))
    early = termination(priority=0, name="early")(lambda state: Stop("task_complete"))
    result = harness.use(stops=conditions(late, early)).run(["Done."]).assert_stopped("task_complete").result
    assert not result.success


def test_enable_terminator(harness):
    harness.use(stops=conditions(termination(name="always")(lambda state: Stop("always"))))
    harness.run(["Done."], loop_config=LoopConfig(enable_terminator=False)).assert_completed()


def test_a_broken_condition_fails_the_run(harness):
    harness.use(stops=conditions(termination(name="broken")(lambda state: 1 / 0)))
    harness.run(["Done."]).assert_status("failed", "plugin_error")


def test_a_tool_can_abort(harness):
    @tool(effects=[])
    def give_up(session: Session):
        session.abort("Hopeless.")

    assert harness.run([call("give_up")], tools=[give_up]).assert_stopped("explicit_abort").result.error == "Hopeless."


def test_a_second_task_is_a_fresh_run_unless_it_names_the_session(harness):
    agent = harness.agent(["One.", "Two.", "Three."])
    first = agent.run("First task.")
    assert agent.run("Second task.").total_steps == 1 and "First task." not in agent.model.seen()
    assert agent.run("Third task.", session=first.session).total_steps == 1 and "First task." in agent.model.seen()


def test_one_agent_serves_many_threads(harness):
    agent = harness.agent(repeat(lambda request: request.messages[0].text))
    with ThreadPoolExecutor(8) as pool:
        assert [result.answer for result in pool.map(agent.run, map(str, range(32)))] == [*map(str, range(32))]


@pytest.mark.parametrize(("effects", "outcome"), [(["read"], "interrupted"), (["write"], "unknown")])
def test_a_cancel_during_a_call_leaves_a_session_that_goes_on(harness, effects, outcome):
    async def main():
        entered = asyncio.Event()

        @tool(effects=effects)
        async def slow():
            entered.set()
            await asyncio.sleep(60)

        agent = harness.agent([[call("slow"), call("slow")], "Hello."], tools=[slow])
        running = asyncio.create_task(agent.arun("Wait.", session="s"))
        await entered.wait()
        with pytest.raises(SessionBusy):
            await agent.arun("Me too.", session="s")
        running.cancel()
        await asyncio.wait([running])
        result = await agent.arun("Say hello.", session="s")
        assert result.success and agent.model.seen().count("was interrupted") == 2
        assert [each.outcome for each in result.state.all_calls.values()] == [outcome, "interrupted"]

    asyncio.run(main())


def test_a_stream_has_the_same_rules_and_ends_with_the_result(harness, ledger):
    polite = rule(on="answer", name="polite")(lambda check: "please" in check.value)
    agent = harness.agent([call("look"), "Go.", "Go, please."], tools=[ledger.reader("look")], rules=[polite])
    heard = []
    stream = agent.stream("Ask.", listener=heard.append)
    types = [event.type for event in stream]
    assert types.index("call_finished") < types.index("text_delta") < types.index("verified", 4)
    assert types[-1] == "result" and stream.result.answer == "Go, please."
    assert [event.type for event in heard] == types[:-1]


def test_leaving_a_stream_early_frees_the_session(harness, wait_for):
    async def never(request):
        await asyncio.sleep(60)

    agent = harness.agent([never, "Done."])
    for event in agent.stream("Go.", session="s"):
        if event.type == "model_called":
            wait_for(lambda: agent.model.requests)
            break
    assert agent.resume("s").success


def test_the_sync_form_works_inside_a_running_loop(harness):
    async def notebook():
        return harness.run(["Done."])

    asyncio.run(notebook()).assert_completed()


def test_a_session_does_not_resume_without_its_rules(harness):
    store, strict = MemoryStore(), rule(on="answer", name="strict")(lambda check: False)
    harness.run([], rules=[strict], store=store, session="s").assert_status("failed", "model_error")
    with pytest.raises(SetupError, match="rules: strict"):
        harness.agent(["Done."], store=store).resume("s")
    assert harness.agent(["Done."], store=store).resume("s", allow_changes=True).success


def test_the_prompt_is_fixed_when_the_session_starts_and_changes_become_notes(harness, ledger):
    class Clock(ContextProvider):
        day = "Monday"

        def instructions(self, session):
            return f"The session began on {self.day}."

        def note(self, session):
            return f"It is {self.day}."

    clock = Clock()
    script = [call("look"), *[Failure(status=400)] * 2, call("look"), "Done."]
    agent = harness.agent(script, tools=[ledger.reader("look")], providers=[clock])
    agent.run("Go.", session="s")
    clock.day = "Tuesday"
    assert agent.resume("s").success
    agent.model.assert_prefix_stable()
    notes = [message.text for message in agent.model.requests[-1].messages if message.source == "note"]
    assert notes == ["It is Monday.", "It is Tuesday."]


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        ({"task": " "}, "not empty"),
        ({"task": "x" * 1_000_001}, "limits.message_bytes"),
        ({"task": "Go.", "context": {"db": object()}}, "`deps`"),
        ({"task": "Go.", "session": "a\nb"}, "printable"),
    ],
    ids=["empty", "large", "object", "name"],
)
def test_a_bad_start_stores_nothing(harness, arguments, told):
    agent = harness.agent(["Done."])
    with pytest.raises(SetupError, match=told):
        agent.run(**arguments)
    assert asyncio.run(agent.store.sessions()) == []


def test_a_small_window_gets_shorter_default_instructions_and_all_of_the_callers(harness):
    def system(**options):
        return harness.run(["Done."], context_window=8192, workspace=None, **options).model.requests[0].system

    assert "Think before" not in system() and system(instructions="Be brief.") == f"{system()}\n\nBe brief."
    assert system(harness_instructions="Hi.") == "Hi."


def test_instructions_are_added_or_replaced(harness):
    system = harness.run(["Done."], instructions="Be brief.").model.requests[0].system
    assert system.index("Think before") < system.index("Be brief.")
    assert harness.run(["Done."], harness_instructions="Hi.", workspace=None).model.requests[0].system == "Hi."


def test_output_type_is_enforced(harness):
    class City(BaseModel):
        name: str
        people: int

    run = harness.run(["Oslo.", '{"name": "Oslo"}', '```json\n{"name": "Oslo", "people": 7}\n```'], output_type=City)
    run.assert_completed().assert_model_saw("people: Field required")
    assert (run.result.output, run.result.data) == (City(name="Oslo", people=7), {"name": "Oslo", "people": 7})


def test_a_forced_tool_choice_holds_for_the_first_step_only(harness, ledger):
    options = {"tools": [ledger.reader("look")], "model_options": {"tool_choice": "required", "seed": 7}}
    requests = harness.run([call("look"), "Done."], **options).model.requests
    assert [(each.options.tool_choice, each.options.seed) for each in requests] == [("required", 7), (None, 7)]


def test_a_misspelt_option_is_named(harness):
    with pytest.raises(SetupError, match="Did you mean 'workspace'"):
        HarnessAgent(workspce=".")


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_an_agent_runs_in_a_forked_process(harness, ledger):
    def run():
        harness.run([call("look"), "Done."], tools=[ledger.reader("look")]).assert_completed()

    run()
    child = multiprocessing.get_context("fork").Process(target=run, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_a_run_goes_on_while_the_reader_of_its_stream_is_busy(harness, ledger, wait_for):
    async def in_a_notebook():
        for _ in harness.agent([call("look"), "Done."], tools=[ledger.reader("look")]).stream("Go."):
            wait_for(lambda: ledger.runs)

    asyncio.run(in_a_notebook())
    assert ledger.runs == ["look"]


@pytest.mark.parametrize("method", ["open", "tools", "rules", "close"])
def test_a_providers_fault_is_named_and_loses_no_result(harness, method):
    broken = type("Broken", (ContextProvider,), {method: lambda self, session: 1 / 0})
    if method == "close":
        harness.run(["Done."], providers=[broken]).assert_completed()
    else:
        with pytest.raises(SetupError, match="Provider Broken failed to start"):
            harness.run(["Done."], providers=[broken])


def test_a_session_does_not_go_on_with_fewer_deny_rules(harness):
    harness.use("approval")
    options = {"store": MemoryStore(), "session": "s"}
    harness.run(["Done."], plugins={"approval": {"deny": ["exec", "network"]}}, **options)
    with pytest.raises(SetupError, match="rules: deny network"):
        harness.run(["Done."], plugins={"approval": {"deny": ["exec"]}}, **options)
