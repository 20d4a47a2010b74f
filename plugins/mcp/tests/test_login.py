"""OAuth, against the SDK's own server on loopback."""

import json
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import httpx2
import pytest

from harness_host.testing import call

BROWSER = f"#!{sys.executable}\nimport sys, urllib.request\nurllib.request.urlopen(sys.argv[1])\n"


@pytest.fixture
def locked(harness):
    """Starts the server, names it `locked`, and returns its address and the flags that name it."""
    with ExitStack() as resources:

        def start(kind="http", **keys):
            command = [sys.executable, Path(__file__).with_name("oauth_server.py"), kind]
            process = resources.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
            resources.callback(process.kill)
            url = process.stdout.readline().strip()
            file = harness.write("servers.json", json.dumps({"mcpServers": {"locked": {"url": url, **keys}}}))
            harness.use("mcp").configure(plugins={"mcp": {"config": [file]}})
            return url, ["--mcp-config", file]

        yield start


def results(run):
    return [message.text for message in run.model.requests[-1].messages if message.role == "tool"]


def log_in_by_pasting(harness, flags, edit=lambda address: address):
    process = harness.start("mcp", "login", "locked", "--paste", *flags, stdin=subprocess.PIPE)
    page = next(line for line in process.stderr if line.startswith("http"))
    output = process.communicate(edit(httpx2.get(page.strip()).headers["location"]) + "\n", timeout=120)
    return process.returncode, "".join(output)


@pytest.mark.parametrize("kind", ["http", "sse"])
def test_a_login_is_kept_privately_renewed_and_ended(harness, locked, kind):
    flags = locked(kind)[1]
    browser = harness.write("browser", BROWSER)
    browser.chmod(0o700)

    done = harness.cli("mcp", "login", "locked", *flags, env={"BROWSER": str(browser)})

    assert done.returncode == 0 and "Logged in" in done.stdout, done.stderr
    (store,) = (harness.home / "mcp").glob("*/*")
    assert not (store.stat().st_mode | store.parent.stat().st_mode) & 0o077
    for _ in range(2):  # the second run has only the rotated refresh token that the first one stored
        run = harness.run([call("mcp__locked__expire"), "Done."]).assert_model_never_saw("token-")
        assert results(run) == ["expired"]

    assert "Logged out" in harness.cli("mcp", "logout", "locked", *flags).stdout
    assert b"token-" not in store.read_bytes()
    harness.run(["Done."]).assert_model_saw("unavailable: locked")


def test_a_login_that_ends_during_a_run_names_the_remedy(harness, locked):
    status, output = log_in_by_pasting(harness, locked()[1])
    assert status == 0, output

    run = harness.run([call("mcp__locked__expire", for_good=True), call("mcp__locked__expire"), "Done."])

    assert "did nothing: it wants a login. Run `harness mcp login locked`" in results(run)[1]
    assert not run.result.dead_letters


def test_a_wrong_address_pasted_stores_no_token(harness, locked):
    status, output = log_in_by_pasting(harness, locked()[1], lambda address: address.replace("state=", "state=x"))

    assert status == 2 and "Traceback" not in output and "wants a login" not in output, output
    harness.run(["Done."]).assert_model_saw("unavailable: locked")


def test_a_registered_clients_secret_goes_only_to_the_issuer_that_the_user_names(harness, locked, monkeypatch):
    monkeypatch.setenv("SECRET", "own-secret")
    client = {"clientId": "own", "clientSecret": "${SECRET}", "redirectUri": "http://127.0.0.1:33418/back"}
    url, flags = locked(oauth=client)
    issuer = url.removesuffix("/mcp")

    refused = harness.cli("mcp", "login", "locked", "--paste", *flags)
    assert refused.returncode == 2 and f"logs in at {issuer}" in refused.stderr, refused.stderr

    harness.write("servers.json", json.dumps({"locked": {"url": url, "oauth": client | {"issuer": issuer}}}))
    status, output = log_in_by_pasting(harness, flags)
    assert status == 0, output
    assert results(harness.run([call("mcp__locked__expire"), "Done."])) == ["expired"]
