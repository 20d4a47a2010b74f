"""Every credential here is made up at run time."""

import base64
import json
import random
import re
import string
import uuid

import pytest
from harness_plugin_secrets import Settings
from harness_plugin_secrets.detector import PLACEHOLDER
from harness_plugin_secrets.streaming import Stream
from harness_plugin_secrets.vault import Vault

from harness_host import (
    Agent,
    Failure,
    HITLManager,
    Message,
    Model,
    ModelError,
    ModelReply,
    Orchestrator,
    ToolCall,
    tool,
)
from harness_host.testing import call

randomly = random.Random(3)


def noise(length, alphabet=string.ascii_letters + string.digits):
    return "".join(randomly.choices(alphabet, k=length))


TOKEN = "ghp" + "_" + noise(36)
KEY_LINES = [base64.b64encode(randomly.randbytes(48)).decode() for _ in range(20)]
KEY = "\n".join(["-----BEGIN RSA PRIVATE" + " KEY-----", *KEY_LINES, "-----END RSA PRIVATE" + " KEY-----"])
CASES = [
    ("{}", TOKEN),
    ("キーは{}です", "sk-ant" + "-api03-" + noise(93) + "AA"),
    ("id {}.", "AKIA" + noise(16, string.ascii_uppercase + "234567")),
    ("aws_secret_access_key = {}", noise(40)),
    ("{}", "-".join(["xoxb", noise(12, string.digits), noise(12, string.digits), noise(24)])),
    ("postgres://app:{}@db.internal/x", noise(14)),
    ("DB_PASSWORD={}\r\n", "winter" + noise(4, string.digits)),
    ('{{"apiKey": "{}"}}', noise(32, "0123456789abcdef")),
    ("client_secret: {}", str(uuid.UUID(bytes=randomly.randbytes(16)))),
    ("password = '{}'", noise(6) + "&;(" + noise(6)),
    ("Authorization: Bearer {}", noise(40)),
    ("data: {}", base64.b64encode(f"token {TOKEN}".encode()).decode()),
]


@pytest.fixture(autouse=True)
def plugins(harness, monkeypatch, tmp_path_factory):
    randomly.seed(4)  # so that a test's values do not depend on the tests before it
    monkeypatch.setenv("KF_RULE_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "rules"))  # compile them only once
    harness.use("secrets", "files", "shell").configure(plugins={"shell": {"probe": []}})


def unnumbered(page):
    return re.sub(r"(?m)^\d+\t", "", page)


def placeholder(request):
    return PLACEHOLDER.search("\n".join(message.text for message in request.messages))[0]


@pytest.mark.parametrize(("form", "secret"), CASES, ids=range(len(CASES)))
def test_a_credential_and_nothing_else_is_replaced_once(form, secret):
    redacted = Vault(Settings()).redact(form.format(secret))
    assert PLACEHOLDER.sub(lambda _: secret, redacted) == form.format(secret) != redacted
    assert Vault(Settings()).redact(redacted) == redacted


@pytest.mark.parametrize("text", [KEY, KEY[:700], KEY[-700:], json.dumps({"private_key": KEY})], ids=range(4))
def test_a_private_key_is_replaced_line_by_line_even_if_it_is_cut(text):
    redacted = Vault(Settings()).redact(text)
    assert not any(line[20:40] in redacted for line in KEY_LINES)
    assert redacted.count("\n") == text.count("\n")


@pytest.mark.parametrize(
    "text",
    [
        f"commit {noise(40, '0123456789abcdef')} id={uuid.UUID(int=2**127 // 3)} sha512-{KEY_LINES[0]}",
        'password = os.environ["DB_PASSWORD"]; token = make_token2(user); api_key: Ed25519PrivateKey',
        "postgres://postgres:postgres@localhost/db redis://:${PASSWORD}@cache max_tokens=100000000",
        f'API_KEY=your-api-key-here-123 secret_key = settings.base64_value "nextPageToken": "{noise(30)}"',
        "token_file=/var/run/app2/token sk-learn-is-a-library-for-python",
    ],
    ids=range(5),
)
def test_ordinary_text_is_left_alone(text):
    assert Vault(Settings()).redact(text) == text


def test_the_settings_add_and_ignore_and_a_bad_regex_is_explained(harness):
    vault = Vault(Settings(patterns=[r"badge (\d+)"], ignore=["^ghp_"]))
    assert PLACEHOLDER.sub("#", vault.redact(f"badge 42 {TOKEN}")) == f"badge # {TOKEN}"
    assert "plugins.secrets.patterns" in harness.host(plugins={"secrets": {"patterns": ["("]}}).problems[0]


def test_nothing_reaches_the_model_the_journal_or_the_result(harness, tmp_path, monkeypatch):
    own, field, typed = noise(24), noise(16), "ghp" + "_" + noise(36)
    monkeypatch.setenv("ACME_API_KEY", own)
    harness.write("config.py", f"TOKEN = '{TOKEN}'\n"), harness.write("AGENTS.md", f"Use {TOKEN}")
    harness.write("deploy.txt", KEY)

    @tool(effects=["read"])
    def lookup(fail: bool):
        if fail:
            raise ValueError(f"bad key {own}")
        return {"password": field, TOKEN: "x" * 7990 + f" {TOKEN} " + "x" * 20_000}

    script = [
        call("read_file", path="config.py"),
        call("read_file", path="deploy.txt", offset=5, limit=3),
        call("search_files", pattern="TOKEN"),
        call("shell", command="cat config.py"),
        call("lookup", fail=False),
        call("lookup", fail=True),
        f"It is {typed}.",
    ]
    run = harness.run(script, f"My key is {typed}", tools=[lookup], store=f"sqlite:///{tmp_path}/j.db", session="s")
    run.assert_completed().model.assert_prefix_stable()
    HITLManager(run.agent.store, host=run.agent.host).send("s", f"Also {TOKEN}")
    stored = b"".join(file.read_bytes() for file in tmp_path.glob("j.db*") if file.is_file()).decode("latin-1")
    assert "REDACTED" in stored
    for text in (run.model.seen(), stored, json.dumps(run.result.to_dict())):
        assert not [secret for secret in (TOKEN, own, field, typed, *KEY_LINES) if secret[:12] in text]


def test_a_session_from_before_the_install_is_redacted_for_the_model(harness, tmp_path):
    options = {"store": f"sqlite:///{tmp_path}/j.db", "session": "s"}
    harness.run(["Noted."], f"Keep {TOKEN}", settings={"disable": ["secrets"]}, **options).assert_model_saw(TOKEN)
    harness.run(["Yes."], "Still there?", **options).assert_completed().assert_model_never_saw(TOKEN)


def test_streamed_text_is_redacted_however_it_is_cut():
    text = "\n".join([*(form.format(secret) for form, secret in CASES), KEY, "That is all"])
    expected = PLACEHOLDER.sub("#", Vault(Settings()).redact(text))
    for most in (1, 3, 7, 50, 900):
        pieces, position = [], 0
        stream = Stream(Vault(Settings()), lambda kind, piece, pieces=pieces: pieces.append(piece))
        while position < len(text):
            stream.add("text", text[position : (position := position + randomly.randint(1, most))])
        assert "".join(pieces).endswith("That is ")  # only the last word is held back
        stream.flush()
        assert PLACEHOLDER.sub("#", "".join(pieces)) == expected


def test_a_run_streams_placeholders_and_drops_half_a_secret_when_a_reply_breaks_off(harness):
    class Streaming(Model):
        replies = iter([TOKEN[:30], f"Use {TOKEN} now"])

        async def complete(self, request):
            for character in (text := next(self.replies)):
                request.on_delta("text", character)
            if " " not in text:
                raise ModelError(Failure(status=503))
            return ModelReply(Message("assistant", text))

    stream = harness.use("retry").agent(Streaming()).stream("Go.")
    streamed = "".join(event.data["text"] for event in stream if event.type == "text_delta")
    assert streamed == stream.result.answer
    assert PLACEHOLDER.sub("#", streamed) == "Use # now"


def test_signatures_and_ids_are_kept_exactly(harness):
    data = {"blocks": [{"signature": TOKEN, "thinking": "Hm."}, {"data": TOKEN}]}
    reply = ModelReply(Message("assistant", "", (ToolCall("list_files", {}, TOKEN),), provider_data=data))
    sent = harness.run([reply, "Done."]).assert_completed().model.requests[-1].messages[1]
    assert (sent.provider_data, sent.calls[0].id) == (data, TOKEN)


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_an_edit_or_a_rewrite_keeps_the_files_credentials(harness, line_end):
    text = f"TOKEN = '{TOKEN}'\nDEBUG = 0\nKEY = '''\n{KEY}\n'''\n"
    file = harness.write("config.py", text.replace("\n", line_end))

    def edit(request):
        return call(
            "edit_file", path="config.py", old=f"TOKEN = '{placeholder(request)}", new=f"T = '{placeholder(request)}"
        )

    def rewrite(request):
        return call(
            "write_file", path="config.py", content=unnumbered(request.messages[-1].text).replace("G = 0", "G = 1")
        )

    read = call("read_file", path="config.py")
    run = harness.run([read, edit, read, rewrite, "Done."]).assert_completed().assert_model_never_saw(TOKEN)
    assert (
        file.read_bytes() == text.replace("TOKEN =", "T =").replace("G = 0", "G = 1").replace("\n", line_end).encode()
    )
    assert TOKEN not in str(run.result.state.events)


def test_an_edit_that_is_approved_in_another_process_keeps_the_credential(harness):
    file = harness.use("approval", "models").write("config.py", f"TOKEN = '{TOKEN}'\n")

    def rewrite(body):
        return call(
            "write_file", path="config.py", content="# Settings\n" + unnumbered(body["messages"][-1]["content"])
        )

    server = harness.serve([call("read_file", path="config.py"), rewrite, "Done."])
    waiting = harness.cli("run", "Add a heading.", "--json", "--session", "s", *server.flags)
    harness.cli("decide", json.loads(waiting.stdout)["pending"][0]["id"], "approve")
    resumed = harness.cli("resume", "s")
    assert resumed.returncode == 0, resumed.stderr
    assert file.read_text() == f"# Settings\nTOKEN = '{TOKEN}'\n"
    assert TOKEN not in waiting.stdout + waiting.stderr + resumed.stderr + json.dumps(server.requests)


@pytest.mark.parametrize(
    "attempt",
    [
        lambda request: call("write_file", path="copy.txt", content=placeholder(request)),
        lambda request: call("write_file", path="copy.txt", content="ghp" + "_" + noise(36)),
        lambda request: call("shell", command=f"echo '{placeholder(request)}' > copy.txt"),
    ],
)
def test_neither_a_credential_nor_its_placeholder_is_written_elsewhere(harness, attempt):
    harness.write("config.py", TOKEN)
    run = harness.run([call("read_file", path="config.py"), attempt, "I could not."]).assert_completed()
    run.assert_verdict("no_secrets_in_calls", "fail", "environment variable")
    assert not (harness.workspace / "copy.txt").exists()


def test_a_command_may_move_a_credential_but_not_copy_it(harness):
    harness.use("snapshots").write("config.py", TOKEN)
    copy, tidy = call("shell", command="cp config.py notes.txt"), call("shell", command="rm notes.txt; mv config.py c")
    run = harness.run([copy, "Done.", tidy, "Done."]).assert_completed()
    run.assert_verdict("no_secrets_copied", "fail", "notes.txt").assert_verdict("no_secrets_copied", "pass")
    limited = harness.run([call("shell", command="echo a line > d"), "Done."], plugins={"secrets": {"max_bytes": 5}})
    limited.assert_verdict("no_secrets_copied", "unchecked", "max_bytes")


def test_the_workspace_is_not_read_unless_a_command_wrote_a_credential(harness, monkeypatch):
    monkeypatch.setattr("harness_plugin_files.disk.DiskFiles.walk", lambda *_, **__: pytest.fail("walked"))
    harness.use("snapshots").write("config.py", TOKEN)
    harness.run([call("shell", command="echo hi > a"), "Done."]).assert_verdict("no_secrets_copied", "pass")


def test_a_credential_that_is_new_to_the_workspace_is_a_warning(harness):
    harness.use("snapshots").write("reversed", TOKEN[::-1] + "\n")
    run = harness.run([call("shell", command="rev reversed > a"), "Done."]).assert_completed()
    run.assert_verdict("no_secrets_copied", "warn", "looks like a credential")


def test_only_a_pipeline_or_a_named_tool_gets_the_real_value(harness):
    received = []
    login = tool(name="login", effects=["read"])(lambda: TOKEN)
    fetch = tool(name="fetch", effects=["network"])(lambda last_result: received.append(last_result))
    script = [call("login"), lambda request: call("fetch", last_result=placeholder(request)), "Done."]
    harness.run(script, tools=[login, fetch]).assert_verdict("no_secrets_in_calls", "warn", "pass_to")
    harness.run(script, tools=[login, fetch], plugins={"secrets": {"pass_to": ["fe*"]}}).assert_model_never_saw(TOKEN)
    result = Orchestrator([Agent("pipeline", [login, fetch])], host=harness.host()).run("Go.")
    assert result.success
    assert TOKEN not in str(result.state.events)
    assert [each == TOKEN for each in received] == [False, True, True]


def test_harness_check_names_the_line_but_not_the_credential(harness):
    harness.use("kit").write("a.txt", f"\ufeffone\r\n{TOKEN}\r\n{KEY}")
    done = harness.cli("check", "a.txt")
    assert done.returncode == 1
    assert done.stdout.count("looks like a credential") == 2
    assert "line 2" in done.stdout
    assert TOKEN not in done.stdout + done.stderr


def test_unrelated_work_sees_no_finding_and_never_loads_the_scanner(harness, monkeypatch):
    monkeypatch.setattr("harness_plugin_secrets.detector._scanner", lambda: pytest.fail("loaded"))
    script = [call("write_file", path="notes.md", content="Hello."), call("read_file", path="notes.md"), "Done."]
    assert harness.run(script).assert_completed().result.verification == []
