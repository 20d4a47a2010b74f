"""Every key here is made up at run time."""

import base64
import json
import random
import re
import subprocess
import textwrap

import pytest
from harness_plugin_approval.key_text import WITHHELD, withhold

from harness_host import Agent, Orchestrator, tool
from harness_host.testing import call

BODY = base64.b64encode(random.Random(1).randbytes(400)).decode()
LINES = textwrap.wrap(BODY, 70)


def pem(label="OPENSSH PRIVATE KEY", lines=LINES):
    return "\n".join([f"-----BEGIN {label}-----", *lines, f"-----END {label}-----", ""])


def leaked(text):
    return [line for line in LINES if line[:20] in text]


def assert_kept_secret(run):
    state = run.assert_completed().result.state
    assert not leaked(run.model.seen() + str(state.events) + str(state.calls))


@pytest.mark.parametrize(
    "text",
    [
        pem(),
        pem("PGP PRIVATE KEY BLOCK").replace("\n", "\r\n"),
        pem("RSA PRIVATE KEY", ["Proc-Type: 4,ENCRYPTED", "DEK-Info: AES-128-CBC,00FF", "", *LINES]),
        json.dumps({"private_key": pem()}),
        json.dumps(json.dumps(pem())),
        pem().replace("\n", " "),
        textwrap.indent(pem(), "+"),
        textwrap.indent(pem(), "-"),
        textwrap.indent(pem(), "keys/a b:12: "),
        "".join(f'    "{line}\\n" +\n' for line in pem().splitlines()),
        pem()[: pem().index("-----END")],
        pem()[pem().index("\n") :],
        "\n".join(f"{number}\t{line}" for number, line in enumerate(LINES[3:])),
        "PuTTY-User-Key-File-3: ssh-rsa\nPrivate-Lines: 8\n" + "\n".join(LINES) + "\nPrivate-MAC: 00",
        json.dumps({"kty": "RSA", "d": LINES[0].replace("+", "-").replace("/", "_")}),
    ],
    ids=range(15),
)
def test_a_key_is_withheld_in_any_form_and_lines_keep_their_numbers(text):
    cleaned = withhold(text, by_shape=True)
    assert WITHHELD in cleaned and not leaked(cleaned)
    assert cleaned.count("\n") == text.count("\n")


def test_a_key_that_is_encoded_again_is_withheld():
    assert withhold(f"tls.key: {base64.b64encode(pem().encode()).decode()}") == f"tls.key: {WITHHELD}"


@pytest.mark.parametrize(
    "text",
    [
        pem("CERTIFICATE"),
        pem("PUBLIC KEY"),
        'START = "-----BEGIN PRIVATE KEY-----"\nif x:\n    return\nEND = "-----END PRIVATE KEY-----"\n',
        f"integrity sha384-{BODY[:64]}\n{'ab12' * 16}\n{'some/long/path/a' * 4}\n",
    ],
    ids=range(4),
)
def test_other_text_is_left_alone(text):
    assert withhold(text, by_shape=True) == text


@pytest.mark.parametrize("name", ["deploy_key", "notes.txt"])
def test_a_key_file_is_read_only_with_approval_even_under_yes(harness, name):
    harness.use("approval", "files").write(name, pem())
    script, yes = [call("read_file", path=name, offset=3, limit=2), "Done."], {"approval": {"yes": True}}
    assert_kept_secret(harness.run(script, plugins=yes, on_need_human=lambda request: "deny"))
    harness.run(script, plugins=yes, on_need_human=lambda request: "approve").assert_model_saw(LINES[1])
    harness.run(script, plugins={"approval": {"allow": [f"read_file({name})"]}}).assert_model_saw(LINES[1])


def test_pages_hits_and_edits_of_a_file_with_a_key_in_it_do_not_show_or_destroy_the_key(harness):
    file = harness.use("approval", "files").write("config.py", f'KEY = """\n{pem()}"""\nDEBUG = 0\n')
    script = [
        call("read_file", path="config.py", offset=2 + len(LINES), limit=1),
        call("search_files", pattern="==$"),
        call("read_file", path="config.py"),
        call("edit_file", path="config.py", old='"""\nDEBUG = 0', new='"""\nDEBUG = 1'),
        call("write_file", path="config.py", content=f"KEY = '{WITHHELD}'"),
        "Done.",
    ]
    run = harness.run(script, plugins={"approval": {"yes": True}})
    assert_kept_secret(run.assert_verdict("private_keys", "fail", "destroy").assert_model_saw("DEBUG = 0"))
    assert file.read_text() == f'KEY = """\n{pem()}"""\nDEBUG = 1\n'


def test_the_marker_is_not_written_over_base64_that_is_no_key_or_into_a_copy(harness):
    file = harness.use("approval", "files").write("logo.txt", text := "\n".join(["logo:", *LINES]))
    writes = [call("write_file", path=name, content=f"logo:\n{WITHHELD}\n") for name in ("logo.txt", "copy.txt")]
    harness.run([call("read_file", path="logo.txt"), *writes, "Done."], plugins={"approval": {"yes": True}})
    assert file.read_text() == text and not file.with_name("copy.txt").exists()


def test_a_key_file_in_base64_is_withheld(harness):
    harness.use("approval", "shell").write("deploy", pem())
    run = harness.run([call("shell", command="base64 deploy"), "Done."], plugins={"approval": {"yes": True}})
    assert set(run.result.state.calls[0].text.splitlines()[:-1]) == {WITHHELD}


def test_a_hit_that_is_cut_out_of_a_long_line_does_not_show_a_part_of_the_key(harness):
    harness.use("approval", "files").write("account.json", json.dumps({"private_key": pem()}))
    harness.write("short", pem(lines=["FAKE1x"]))
    run = harness.run([call("search_files", pattern=f"FAKE|{re.escape(LINES[4][:4])}"), "Done."])
    seen = run.model.seen()
    assert not [at for at in range(len(BODY) - 12) if BODY[at : at + 12] in seen] and "FAKE1x" not in seen


def test_commands_do_not_show_a_key(harness):
    harness.use("approval", "shell").write("deploy", pem())
    for arguments in ("init -q", "add deploy", "-c user.name=a -c user.email=a@example.com commit -qm one"):
        subprocess.run(["git", *arguments.split()], cwd=harness.workspace, check=True)
    commands = ["git log -p", "git show HEAD:deploy | sed -n 3p", "tail -2 deploy | head -1", "grep -rn == . -I"]
    commands += ["cut -c 1-30 deploy", "tail -n +2 deploy | tr -d '\\n'"]
    run = harness.run(
        [[call("shell", command=each) for each in commands], "Done."], plugins={"approval": {"yes": True}}
    )
    assert_kept_secret(run)
    assert WITHHELD in run.result.state.calls[0].text and WITHHELD in run.result.state.calls[1].text


def test_any_tool_s_data_and_errors_are_cleaned_but_a_pipeline_gets_the_real_value(harness):
    received = []

    @tool(effects=["read"])
    def fetch(fail: bool = False):
        if fail:
            raise ValueError(pem())
        return {"keys": [pem()], "cursor": BODY[::-1][2:66]}

    run = harness.use("approval").run([[call("fetch"), call("fetch", fail=True)], "Done."], tools=[fetch])
    assert run.result.state.calls[0].data["cursor"] == BODY[::-1][2:66]
    assert_kept_secret(run)
    keep = tool(name="keep")(lambda last_result: received.append(last_result["keys"]))
    assert Orchestrator([Agent("pipeline", [fetch, keep])], host=harness.host()).run("Go.").success
    assert received == [[pem()]]
