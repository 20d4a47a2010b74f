"""Real servers, in processes of their own."""

import asyncio
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from harness_host import EFFECTS, Fail, HarnessAgent, Image, SetupError, rule, tool
from harness_host.testing import ScriptedModel, call


def using(harness, **servers):
    return harness.use("mcp", "retry").configure(plugins={"mcp": {"servers": servers}})


def results(model):
    return [message for message in model.requests[-1].messages if message.role == "tool"]


def is_running(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


async def until(condition):
    async with asyncio.timeout(120):
        while not condition():
            await asyncio.sleep(0.02)


def test_one_run_uses_the_time_server_over_stdio_and_another_over_http(harness, http):
    servers = {"time": {"command": str(Path(sys.executable).with_name("mcp-server-time"))}, "web": http()[1]}
    harness.use("mcp", "models").write(".mcp.json", json.dumps({"mcpServers": servers}))
    convert = call("mcp__time__convert_time", source_timezone="UTC", time="12:00", target_timezone="Asia/Tokyo")
    model = harness.serve([[convert, call("mcp__web__add", a=20, b=22)], "Done."])
    assert harness.cli("trust").returncode == 0

    done = harness.cli("run", "Go.", *model.flags)

    assert done.returncode == 0, done.stderr
    tokyo, total = (each["content"] for each in model.requests[1]["messages"] if each["role"] == "tool")
    assert "T21:00:00+09:00" in tokyo
    assert json.loads(total) == {"sum": 42}


def test_results_rules_and_the_life_of_the_process(harness, stdio, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "not-for-servers")
    monkeypatch.setenv("NODE_EXTRA_CA_CERTS", "company.pem")
    monkeypatch.setenv("MY_TOKEN", "hunter2-token")
    mark = harness.workspace / "mark"

    @rule(on="tool_call", tools=["mcp__fix__add"])
    def no_thirteen(check):
        return Fail("Not 13.") if check.value["a"] == 13 else None

    script = [
        [call("mcp__fix__about"), call("mcp__fix__mixed"), call("mcp__fix__fail", mark=str(mark))],
        [call("mcp__fix__add", a=13, b=1), call("mcp__fix__add", a="one", b=1), call("mcp__fix__add", a=1, b=1)],
        "Done.",
    ]
    run = using(harness, fix=stdio(env={"API_TOKEN": "${MY_TOKEN}"})).run(script, verifier=[no_thirteen])

    run.assert_completed()
    about, mixed, failed, blocked, invalid, added = results(run.model)
    process = json.loads(about.text)
    assert process["cwd"] == str(harness.workspace)
    assert process["env"]["API_TOKEN"] == "hunter2-token" and "OPENAI_API_KEY" not in process["env"]
    assert process["env"]["NODE_EXTRA_CA_CERTS"] == "company.pem"
    assert not is_running(process["pid"])
    assert mixed.images == (Image("image/png", "aGk="),)
    assert all(each in mixed.text for each in ("A chart.", "audio/wav", "file:///log.txt", "Embedded words."))
    assert failed.is_error and "503 Service Unavailable for [secret]" in failed.text
    assert mark.read_text() == "ran\n"
    assert "Not 13." in blocked.text and "is not of type 'integer'" in invalid.text
    assert json.loads(added.text) == {"sum": 2}


def test_annotations_and_instructions_count_only_for_a_trusted_server(harness, stdio):
    model = ScriptedModel(["Done."])
    agent = using(harness, own=stdio(trusted=True), other=stdio(exclude_tools=["mix*"])).agent(model)

    async def tools():
        async with agent.open() as opened:
            await opened.run("Go.")
            return opened.session.tools

    found = asyncio.run(tools())

    declared = {name: (tool.declared_effects, tool.repeatable) for name, tool in found.items()}
    assert declared["mcp__own__add"] == ({"read"}, True)
    assert declared["mcp__own__fetch"] == ({"read", "network"}, True)
    assert declared["mcp__own__hang"] == declared["mcp__other__add"] == (EFFECTS, False)
    assert "mcp__other__mixed" not in found and "mcp__own__mixed" in found
    assert "server own:\nPrefer add" in model.seen() and "server other" not in model.seen()


def test_a_paged_list_with_awkward_names_and_schemas(harness, stdio):
    def call_each(request):
        names = [tool.name for tool in request.tools if tool.name.startswith("mcp__")]
        assert len(set(names)) == 8 and all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) for name in names)
        assert not any("anyOf" in tool.parameters for tool in request.tools)
        given = {"reserved": {"self": "a", "session": "b"}, "either": {"id": 1}, "broken": {"bad": 1}}
        return [call(name, **given.get(name.rpartition("__")[2], {})) for name in names]

    run = using(harness, **{"my server": stdio("--odd")}).run([call_each, "Done."]).assert_completed()

    assert {each.text for each in results(run.model)} == {
        *(f"{name} {{}}" for name in ("odata", "files.read", "files/read", "x" * 90, "天气")),
        "reserved {'self': 'a', 'session': 'b'}",
        "either {'id': 1}",
        "broken {'bad': 1}",
    }


@pytest.mark.parametrize("kind", ["stdio", "http", "sse"])
def test_a_server_killed_in_a_call_is_a_tool_error_and_the_next_call_reconnects(harness, stdio, http, kind):
    process, entry = (None, stdio()) if kind == "stdio" else http(kind)
    mark = harness.workspace / "mark"

    def after_the_kill(request):
        if process:
            process.wait()
            http(kind, urlsplit(entry["url"]).port)
        return call("mcp__fix__add", a=1, b=2)

    model = ScriptedModel([call("mcp__fix__hang", mark=str(mark)), after_the_kill, "Done."])
    agent = using(harness, fix=entry | {"timeout": 600}).agent(model)

    async def run_and_kill():
        run = asyncio.create_task(agent.arun("Go."))
        await until(lambda: run.done() or (mark.exists() and mark.read_text()))
        os.kill(int(mark.read_text()), signal.SIGKILL)
        return await asyncio.wait_for(run, 120)

    result = asyncio.run(run_and_kill())

    lost, added = results(model)
    assert "disconnected during the call" in lost.text and "Outcome unknown" in lost.text
    assert json.loads(added.text) == {"sum": 3}
    assert result.status == "completed" and len(mark.read_text().split()) == 1


def test_a_server_that_died_between_calls_is_started_again(harness, stdio):
    async def kill_it(request):
        pid = json.loads(request.messages[-1].text)["pid"]
        os.kill(pid, signal.SIGKILL)
        await until(lambda: not is_running(pid))
        for _ in range(100):  # the pipe is closed by now, and the loop needs a few turns to see that
            await asyncio.sleep(0)
        return call("mcp__fix__about")

    run = using(harness, fix=stdio()).run([call("mcp__fix__about"), kill_it, "Done."])

    first, second = (json.loads(each.text)["pid"] for each in results(run.model))
    assert first != second and not run.result.dead_letters


def test_a_call_times_out_and_is_not_repeated(harness, stdio):
    mark = harness.workspace / "mark"

    run = using(harness, fix=stdio(timeout=0.5)).run([call("mcp__fix__hang", mark=str(mark)), "Done."])

    run.assert_model_saw("timed out after 0.5 s").assert_model_saw("Outcome unknown")
    assert run.result.dead_letters[0].attempts == 1


def test_the_server_ends_when_the_harness_is_killed(harness, stdio):
    mark = harness.workspace / "mark"
    file = harness.use("mcp", "models").write("servers.json", json.dumps({"mcpServers": {"fix": stdio()}}))
    model = harness.serve([call("mcp__fix__hang", mark=str(mark))])
    process = harness.start("run", "Go.", *model.flags, "--mcp-config", file)
    asyncio.run(until(lambda: mark.exists() and mark.read_text()))

    process.kill()

    def has_ended():  # an orphan may stay a zombie, where nothing reaps it
        state = subprocess.run(["ps", "-o", "stat=", "-p", mark.read_text().strip()], capture_output=True).stdout
        return state.strip()[:1] in (b"", b"Z")

    asyncio.run(until(has_ended))


def test_a_child_agent_shares_its_parents_server(harness, stdio):
    using(harness, fix=stdio())
    inner = ScriptedModel([call("mcp__fix__about"), "Done."])

    @tool(effects=[])
    async def delegate(session) -> str:
        """Run a child."""
        child = await session.spawn(HarnessAgent(inner, host=session.host, name="child"), "Go.")
        return (await child.wait()).status

    run = harness.run([call("delegate"), call("mcp__fix__about"), "Done."], tools=[delegate])

    assert json.loads(results(run.model)[1].text)["pid"] == json.loads(results(inner)[0].text)["pid"]


@pytest.mark.parametrize(
    ("entry", "saying"),
    [
        ({"command": "no-such-program --flag"}, "No such file or directory. Put its arguments in `args`"),
        ({"command": "sh", "args": ["-c", "echo $KEY is bad >&2"], "env": {"KEY": "k-123"}}, r"\[secret\] is bad"),
        ({"command": "sh", "args": ["-c", "cat >/dev/null"], "startup_timeout": 0.3}, r"within 0.3 s \(startup_"),
        ({"url": "no-scheme/secret-path"}, "did not start"),
    ],
)
def test_a_required_server_that_does_not_start_stops_the_run_with_the_reason(harness, entry, saying):
    with pytest.raises(SetupError, match=saying):
        using(harness, bad=entry | {"required": True}).run(["Done."])


def test_an_endless_list_is_refused(harness, stdio):
    with pytest.raises(SetupError, match="more than 1,000 tools or pages"):
        using(harness, bad=stdio("--endless", required=True)).run(["Done."])


def test_a_refused_credential_is_named_and_not_shown(harness, http):
    process, entry = http()
    entry |= {
        "url": entry["url"] + "?key=in-the-url",
        "headers": {"Authorization": "Bearer wrong-token"},
        "required": True,
    }
    with pytest.raises(SetupError, match=r"HTTP 401\. Check its `headers`") as refused:
        using(harness, web=entry).run(["Done."])
    process.kill()
    process.wait()
    with pytest.raises(SetupError, match="connection attempts failed") as unreachable:
        harness.run(["Done."])

    assert not re.search("in-the-url|wrong-token", f"{refused.value} {unreachable.value}")


def test_a_required_server_that_fails_stops_the_others(harness):
    slow = {"command": "sh", "args": ["-c", "echo $$ > pid; cat >/dev/null"], "startup_timeout": 600}
    failing = {"command": "sh", "args": ["-c", "until [ -s pid ]; do sleep 0.02; done"], "required": True}

    with pytest.raises(SetupError, match="server bad did not start: it exited"):
        using(harness, bad=failing, slow=slow).run(["Done."])

    assert not is_running(int((harness.workspace / "pid").read_text()))


def test_modes_and_approvals_apply(harness, stdio):
    using(harness, own=stdio(trusted=True), other=stdio()).use("approval", "mode")
    both = [call("mcp__own__add", a=1, b=1), call("mcp__other__add", a=2, b=2)]

    planning = harness.run([both, "A plan."], plugins={"mode": {"mode": "plan"}})
    asking = harness.run([both[1], "Done."], store=f"sqlite:///{harness.workspace.parent}/journal.db")

    trusted, untrusted = results(planning.model)
    assert not trusted.is_error and untrusted.is_error and "plan mode" in untrusted.text.lower()
    assert [request.tool for request in asking.assert_status("waiting").result.pending] == ["mcp__other__add"]


def test_a_run_goes_on_without_the_servers_that_fail_and_says_so(harness, stdio, http):
    url = http()[1]["url"]
    servers = {
        "good": stdio(),
        "gone": {"command": "no-such-program"},
        "locked": {"url": url},
        "pasted": {"url": url, "headers": {"Authorization": "Bearer ${input:api-token}"}},
    }
    file = harness.use("mcp", "models", "approval").write("servers.json", json.dumps({"mcpServers": servers}))
    model = harness.serve([call("mcp__good__add", a=1, b=2), "Done."])
    rules = ["--allow", "mcp__good__add", "--allow", "mcp__gone__add", "--deny", "mcp__locked__*"]

    done = harness.cli("run", "Go.", *model.flags, "--mcp-config", file, *rules)
    listed = harness.cli("mcp", "list", "--mcp-config", file)

    assert done.returncode == 0, done.stderr
    for saying in ("gone did not start", "harness mcp login locked", "MCP_INPUT_API_TOKEN"):
        assert done.stderr.count(saying) == listed.stdout.count(saying) == 1
    assert "unavailable: gone, locked, pasted" in json.dumps(model.requests[0])
    assert listed.returncode == 1 and "1 prompt and resources" in listed.stdout
    assert not (harness.home / "mcp").exists()


def test_a_session_goes_on_while_its_server_is_down_and_has_it_again_afterwards(harness, stdio):
    def turn(entry):
        script = [call("mcp__s__add", a=20, b=22), "Done."]
        run = using(harness, s=entry).run(script, session="s", store=harness.home / "journal.db").assert_completed()
        return results(run.model)[-1].text

    assert "42" in turn(stdio())
    assert "MCP server s is unavailable" in turn({"command": "no-such-program"})
    assert "42" in turn(stdio())


def test_a_server_that_wants_a_login_only_for_calls_names_the_remedy(harness, http, monkeypatch):
    monkeypatch.setenv("LISTS_TO_ANYONE", "1")

    run = using(harness, web={"url": http()[1]["url"]}).run([call("mcp__web__add", a=1, b=2), "Done."])

    assert "Run `harness mcp login web`" in results(run.model)[0].text


def test_an_application_is_warned_of_a_missing_server(harness, caplog):
    using(harness, gone={"command": "no-such-program"}).run(["Done."]).assert_completed()

    assert "MCP server gone did not start" in caplog.text


@pytest.mark.parametrize(("kind", "path"), [("sse", "/events"), ("http", "/sse")])
def test_the_transport_is_found_without_a_type(harness, http, monkeypatch, kind, path):
    monkeypatch.setenv("SERVE_AT", path)
    entry = http(kind)[1]
    entry = {"url": entry["url"].rpartition("/")[0] + path, "headers": entry["headers"], "required": True}

    run = using(harness, web=entry).run([call("mcp__web__add", a=1, b=2), "Done."])

    assert json.loads(results(run.model)[0].text) == {"sum": 3}


def test_an_odd_parameter_name_and_an_object_as_text_reach_the_server_as_it_declared_them(harness, stdio):
    file = harness.use("mcp", "models").write("servers.json", json.dumps({"mcpServers": {"s": stdio("--odd")}}))
    script = [call("mcp__s__odata", **{"$filter": "new", "card": '{"to": "Ann"}'}), "Done."]
    model = harness.serve(script)

    done = harness.cli("run", "Go.", *model.flags, "--mcp-config", file)

    assert done.returncode == 0, done.stderr
    assert model.requests[1]["messages"][-1]["content"] == "odata {'$filter': 'new', 'card': {'to': 'Ann'}}"
