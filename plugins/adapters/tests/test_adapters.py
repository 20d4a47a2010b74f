"""Tools made with the real libraries, run by our loop."""

import subprocess
import sys
from typing import Annotated

import agents
import pydantic_ai
import pytest
from harness_plugin_adapters import adapt
from langchain_core import tools as langchain
from langchain_core.runnables import RunnableConfig
from pydantic import BaseModel
from pydantic_ai.tools import ToolAnnotations

from harness_host import EFFECTS, Agent, Host, Image, Orchestrator, SetupError, rule
from harness_host.testing import call

MAKERS = {"langchain": langchain.tool, "pydantic-ai": pydantic_ai.Tool, "openai-agents": agents.function_tool}
each_library = pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
PICTURE = "data:image/png;base64,aGk="


class Address(BaseModel):
    city: str


@pytest.fixture(autouse=True)
def with_adapters(harness):
    harness.use("adapters", "retry")


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    def pay(cents: int) -> str:
        """Pay."""
        paid.append(cents)
        return "paid"

    return pay


def results(run):
    return [message for message in run.model.requests[-1].messages if message.role == "tool"]


@each_library
def test_schemas_and_data_are_kept_in_sync_and_async_tools(harness, make):
    def ship(to: Address, session: str) -> dict:
        """Ship a parcel."""
        return {"city": to.city, "session": session}

    async def track(parcel: int) -> str:
        """Track a parcel."""
        return f"parcel {parcel}"

    data = []
    watch = rule(tools=["ship"], name="watch")(lambda check: data.append(check.value))
    calls = [call("ship", to={"city": "Oslo"}, session="s"), call("track", parcel=7), call("track", parcel="x")]

    run = harness.run([calls, "Done."], tools=[make(ship), make(track)], verifier=[watch]).assert_completed()

    spec = next(each for each in run.model.requests[0].tools if each.name == "ship")
    assert spec.description == "Ship a parcel." and set(spec.parameters["required"]) == {"to", "session"}
    assert data == [{"city": "Oslo", "session": "s"}]
    assert results(run)[1].text == "parcel 7" and "Invalid arguments" in results(run)[2].text


@each_library
def test_an_exception_is_a_failure_and_is_not_repeated(harness, make, paid):
    def pay() -> str:
        """Pay."""
        paid.append(1)
        raise TimeoutError("the bank is silent")

    run = harness.run([call("pay"), "Done."], tools=[make(pay)])

    assert results(run)[0].is_error and "the bank is silent" in results(run)[0].text
    assert paid == [1] and run.result.dead_letters[0].outcome == "unknown"


@each_library
def test_undeclared_effects_need_approval_and_declared_reads_do_not(harness, make, pay, paid):
    harness.use("approval")
    assert adapt(make(pay)).declared_effects == EFFECTS

    harness.run([call("pay", cents=1), "Done."], tools=[make(pay)]).assert_status("waiting")
    harness.run([call("pay", cents=2), "Done."], tools=[adapt(make(pay), effects=["read"])]).assert_completed()

    assert paid == [2]


@each_library
def test_a_pipeline_passes_only_what_the_tool_takes(make, pay, paid, harness):
    result = Orchestrator([Agent("payer", [make(pay)])], host=harness.host()).run("Pay.", {"cents": 3, "other": 1})

    assert result.status == "completed" and paid == [3]


@pytest.mark.parametrize("plugins", [(), ("approval",)])
@pytest.mark.parametrize(
    "guarded",
    [lambda f: pydantic_ai.Tool(f, requires_approval=True), lambda f: agents.function_tool(f, needs_approval=True)],
    ids=["pydantic-ai", "openai-agents"],
)
def test_a_declared_approval_is_asked_once_even_under_yes(harness, pay, paid, guarded, plugins):
    harness.use(*plugins).configure(plugins={name: {"yes": True} for name in plugins})
    tools, asked = [guarded(pay)], []

    harness.run([call("pay", cents=1), "Done."], tools=tools).assert_status("waiting")
    harness.run([call("pay", cents=2), "Done."], tools=tools, on_need_human=lambda request: False)
    harness.run(
        [call("pay", cents=3), "Done."], tools=tools, on_need_human=lambda request: asked.append(request) or True
    )

    assert paid == [3] and len(asked) == 1


@pytest.mark.parametrize(("allow", "status"), [(["pay"], "waiting"), (["pay", "declared_approval"], "completed")])
def test_only_its_own_permission_waives_a_declared_approval(harness, pay, allow, status):
    harness.use("approval").configure(plugins={"approval": {"allow": allow}})

    run = harness.run([call("pay", cents=1), "Done."], tools=[pydantic_ai.Tool(pay, requires_approval=True)])

    run.assert_status(status)


@each_library
@pytest.mark.parametrize("value", [[], ["a", "b"], [{"type": "book", "id": 1}], [1, 2], "12"])
def test_rules_see_the_data_that_the_tool_returned(harness, make, value):
    def find():
        """Find."""
        return value

    seen = []
    watch = rule(tools=["find"], name="watch")(lambda check: seen.append(check.value))

    harness.run([call("find"), "Done."], tools=[make(find)], verifier=[watch])

    assert seen == [value]


def test_without_the_plugin_an_adapted_tool_does_not_run(pay, paid, harness):
    tool = adapt(pydantic_ai.Tool(pay, requires_approval=True))

    result = Orchestrator([Agent("payer", [tool])], host=Host(only=[])).run("Pay.", {"cents": 3})

    assert result.status != "completed" and not paid


def test_approval_that_depends_on_the_arguments(harness, pay, paid):
    async def is_large(context, arguments, call_id):
        return arguments["cents"] > context.context["limit"]

    def refund(context: pydantic_ai.RunContext[dict], cents: int) -> str:
        if cents > context.deps["limit"] and not context.tool_call_approved:
            raise pydantic_ai.ApprovalRequired
        return pay(-cents)

    tools = [agents.function_tool(pay, needs_approval=is_large), pydantic_ai.Tool(refund)]
    calls = [call(name, cents=cents) for name in ("pay", "refund") for cents in (5, 50, 500)]

    harness.run(
        [calls, "Done."], tools=tools, deps={"limit": 10}, on_need_human=lambda ask: ask.arguments["cents"] == 50
    )

    assert paid == [5, 50, -5, -50]


def test_approval_is_needed_when_the_policy_did_not_see_the_values_that_would_run(harness, pay, paid):
    async def is_large(context, arguments, call_id):
        return arguments.get("cents", 0) > 10

    @agents.function_tool(needs_approval=is_large, strict_mode=False)
    def pay_all(cents: int = 1000) -> str:
        return pay(cents)

    run = harness.run([call("pay_all", cents=5), call("pay_all"), "Done."], tools=[pay_all])

    assert (paid, run.result.status) == ([5], "waiting")


def test_each_librarys_way_to_report_an_error(harness):
    def raising(error):
        def fail() -> str:
            """Fail."""
            raise error

        return fail

    handled = langchain.StructuredTool.from_function(raising(langchain.ToolException()), handle_tool_error="Handled.")
    tools = {
        "No city.": langchain.tool(raising(langchain.ToolException("No city."))),
        "Handled.": handled,
        "Try again.": pydantic_ai.Tool(raising(pydantic_ai.ModelRetry("Try again."))),
        "Sorry.": agents.function_tool(raising(KeyError("private")), failure_error_function=lambda *_: "Sorry."),
    }

    for saying, tool in tools.items():
        (result,) = results(harness.run([call("fail"), "Done."], tools=[tool]))
        assert result.is_error and result.text.startswith(f"Error: {saying}") and "private" not in result.text


def test_a_tool_that_is_switched_off_or_whose_validator_objects_does_not_run(harness, pay, paid):
    def never(context, cents):
        raise pydantic_ai.ModelRetry("Too much.")

    for tool in (
        agents.function_tool(pay, is_enabled=False),
        agents.function_tool(pay, is_enabled=lambda context, agent: False),
        pydantic_ai.Tool(pay, prepare=lambda context, definition: None),
        pydantic_ai.Tool(pay, args_validator=never),
    ):
        text = results(harness.run([call("pay", cents=1), "Done."], tools=[tool]))[0].text
        assert "switched off" in text or "Too much." in text
    assert not paid


def test_guardrails_of_openai_agents(harness, pay, paid):
    verdict = agents.ToolGuardrailFunctionOutput
    refuse = agents.tool_input_guardrail(lambda data: verdict.reject_content("Not today."))
    trip = agents.tool_input_guardrail(lambda data: verdict.raise_exception())
    hide = agents.tool_output_guardrail(lambda data: verdict.reject_content("Withheld."))

    def run(cents, **guardrails):
        return harness.run([call("pay", cents=cents), "Done."], tools=[agents.function_tool(pay, **guardrails)])

    run(1, tool_input_guardrails=[refuse]).assert_model_saw("Not today.")
    run(2, tool_input_guardrails=[trip]).assert_status("failed")
    assert results(run(3, tool_output_guardrails=[hide]))[0].text == "Withheld."
    assert paid == [3]


def test_what_langchain_injects_cannot_come_from_the_model(harness):
    @langchain.tool
    def who(
        config: RunnableConfig,
        id: Annotated[str, langchain.InjectedToolCallId],
        role: Annotated[str, langchain.InjectedToolArg] = "guest",
    ) -> str:
        """Say who calls."""
        return f"{config['configurable']['deps']} {role} {bool(id)}"

    @langchain.tool
    def mine(user: Annotated[str, langchain.InjectedToolArg]) -> str:
        """Needs a graph."""

    run = harness.run([[call("who"), call("who", role="admin")], "Done."], tools=[who], deps="ann")

    assert results(run)[0].text == "ann guest True" and "no such parameter" in results(run)[1].text
    with pytest.raises(SetupError, match="inject user"):
        harness.agent(tools=[mine])


def test_langchains_single_input_tool_with_a_space_in_its_name(harness):
    tool = langchain.Tool("Web Search", str.upper, "Search.")
    (parameter,) = adapt(tool).spec.parameters["properties"]

    assert results(harness.run([call("Web_Search", **{parameter: "a"}), "Done."], tools=[tool]))[0].text == "A"


@pytest.mark.parametrize(
    ("library", "output"),
    [
        ("langchain", [{"type": "text", "text": "A chart."}, {"type": "image_url", "image_url": {"url": PICTURE}}]),
        ("pydantic-ai", pydantic_ai.ToolReturn("A chart.", content=[pydantic_ai.BinaryContent.from_data_uri(PICTURE)])),
        ("openai-agents", [agents.ToolOutputText(text="A chart."), agents.ToolOutputImage(image_url=PICTURE)]),
    ],
)
def test_images_reach_the_model(harness, library, output):
    def chart():
        """Draw."""
        return output

    (result,) = results(harness.run([call("chart"), "Done."], tools=[MAKERS[library](chart)]))

    assert (result.text, result.images) == ("A chart.", (Image("image/png", "aGk="),))


def test_annotations_and_timeouts_are_kept(pay):
    tool = adapt(pydantic_ai.Tool(pay, timeout=3, annotations=ToolAnnotations(read_only=True, open_world=False)))

    assert (tool.declared_effects, tool.timeout) == ({"read"}, 3)


def test_what_cannot_be_adapted_is_refused_with_the_remedy(harness, pay):
    with pytest.raises(SetupError, match="WebSearchTool works only in the runner"):
        harness.agent(tools=[agents.WebSearchTool()])
    with pytest.raises(SetupError, match=r"toolset\.tools\.values"):
        harness.agent(tools=[pydantic_ai.FunctionToolset([pay])])


def test_no_library_is_imported_for_an_object_of_another_kind(harness):
    program = """
import functools, sys
from harness_host import HarnessAgent, Host, TextModel
own = functools.partial(lambda x: x, x=1)
own.__name__ = "own"
HarnessAgent(TextModel(str), host=Host(only=["adapters"]), tools=[own])
assert "harness_plugin_adapters" in sys.modules and not {"agents", "langchain_core", "pydantic_ai"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], cwd=harness.workspace, check=True)
