import subprocess
import sys
from dataclasses import dataclass

import pytest

from harness_host import Attachment, Fail, Key, Middleware, Service, Session, SetupError, events, hookimpl, rule, tool
from harness_host.testing import ScriptedModel, call

PNG = b"\x89PNG\r\n\x1a\n" + bytes(50)


@dataclass
class Port:
    name: str


def test_attachments_reach_the_model_and_are_stored_once(harness):
    agent = harness.agent(["A dot.", "The same."])
    task = ["Look.", Attachment(harness.write("a.png", PNG)), Attachment(harness.write("a.txt", "\ufeffTide\r\n"))]
    agent.run(task, session="s"), agent.run(task, session="s")
    last = agent.model.requests[1].messages[-1]
    assert last.images[0].media_type == "image/png" and last.text.endswith("a.txt:\nTide\n")
    assert sum(map(events.ATTACHMENT_STORED.matches, agent.sessions.events("s"))) == 2
    with pytest.raises(SetupError, match="not a PNG"):
        agent.run(["Look.", Attachment("a.bin", b"\0\xff")])


def test_earlier_messages_and_the_user_reach_the_model_and_the_rules(harness):
    seen = []
    note = rule(on="answer", name="note")(lambda check: seen.append((check.session.user, check.history.last().result)))
    asked = {"id": "1", "function": {"name": "find", "arguments": "{}"}}
    history = [{"role": "assistant", "tool_calls": [asked]}, {"role": "tool", "tool_call_id": "1", "content": "[7]"}]
    agent = harness.agent(["Seven."], rules=[note])
    assert agent.run("Which?", history=history, user="u1").success
    assert "[7]" in agent.model.seen() and seen == [("u1", [7])]
    with pytest.raises(SetupError, match="cannot be sent"):
        agent.run("Which?", history=history[:1])


@pytest.mark.parametrize(
    ("kind", "answer", "output"),
    [(list[Port], '[{"name": "Oban"}]', [Port("Oban")]), (int, "7", 7), (bool, "true", True)],
)
def test_the_output_type_is_any_that_pydantic_takes(harness, kind, answer, output):
    assert harness.agent(["No idea.", answer]).run("Go.", output_type=kind).output == output


def test_a_model_and_tools_can_be_for_one_run(harness, ledger):
    agent, other = harness.agent(["Mine."]), ScriptedModel([call("look"), "The other's."])
    assert agent.run("Go.", session="s", model=other, tools=[ledger.reader("look")]).answer == "The other's."
    assert agent.run("Go on.", session="s").answer == "Mine." and ledger.runs == ["look"]
    assert "look" not in [spec.name for spec in agent.model.requests[0].tools]


def test_use_chooses_tools_and_keeps_approval(harness):
    script = [call("write_file", path="a.txt", content="x"), "Done."]
    run = harness.use("files", "todo", "approval").run(script, use=["files"])
    assert "write_todos" not in [spec.name for spec in run.model.requests[0].tools]
    assert not (harness.workspace / "a.txt").exists()


def test_middleware_can_be_given_to_one_agent(harness, ledger):
    class Counting(Middleware):
        async def tool(self, session, call, call_next):
            ledger.runs.append("around")
            return await call_next(call)

    harness.run([call("look"), "Done."], tools=[ledger.reader("look")], middleware=[Counting()])
    assert ledger.runs == ["around", "look"]


def test_a_method_is_a_tool_and_reports_progress(harness):
    @dataclass
    class Counter:
        start: int

        @tool(effects=["read"])
        def add(self, more: int, session: Session) -> int:
            session.progress("Adding.")
            return self.start + more

    stream = harness.agent([call("add", more=2), "Done."], tools=[Counter(5).add]).stream("Go.")
    assert [event.data["text"] for event in stream if events.PROGRESS.matches(event)] == ["Adding."]
    assert stream.result.trace[0]["data"] == 7


def test_a_side_call_is_not_streamed_as_the_agents_text(harness):
    @rule(on="answer", live=True)
    async def judged(check, session: Session):
        return None if await session.ask_model("Is it polite?") == "Yes." else Fail("Rude.")

    stream = harness.agent(["Hello.", "Yes."], rules=[judged]).stream("Greet.")
    assert [event.data["text"] for event in stream if events.TEXT_DELTA.matches(event)] == ["Hello."]
    assert stream.result.verified


def test_a_service_is_made_once_and_closed_with_its_session(harness, ledger):
    class Pool:
        def close(self):
            ledger.runs.append("closed")

    key = Key[Pool]("pool")

    class Plugin:
        @hookimpl
        def harness_services(self):
            return [Service(key, lambda session: ledger.runs.append("made") or Pool())]

    def query(session: Session) -> bool:
        return isinstance(session.service(key), Pool)

    harness.use(db=Plugin()).run([call("query"), call("query"), "Done."], tools=[query])
    assert ledger.runs == ["made", "closed"]


def test_the_type_checker_knows_options_and_outputs(tmp_path):
    program = """from harness_host import HarnessAgent, Session
HarnessAgent(workspce=".")
reveal_type(HarnessAgent(output_type=list[int]).run("Go.").output)
def inside(session: Session) -> None: session.journal
"""
    command = [sys.executable, "-m", "mypy", "--config-file=", "--cache-dir", tmp_path, "-c", program]
    said = subprocess.run(command, capture_output=True, text=True).stdout
    assert '"workspce"' in said and 'list[int] | None"' in said.replace("builtins.", "") and '"journal"' in said
