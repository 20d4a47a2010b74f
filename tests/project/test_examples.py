"""The examples that need a server."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from harness_host.testing import call

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_react_through_llm_call(harness):
    def answer(body):
        return f"Final Answer: {body['messages'][0]['content'].split()[-1]}"

    server = harness.serve(['```json\n{"action": "multiply", "action_input": {"a": 123, "b": 456}}\n```', answer])
    command = [sys.executable, EXAMPLES / "llm_call/react.py", server.url, "scripted"]
    assert subprocess.check_output(command, text=True, timeout=120) == "56088\n"


def test_the_service(harness):
    def repeat_the_result(body):
        return body["messages"][-1]["content"]

    model = harness.serve([call("pay", cents=5), repeat_the_result, *[call("spent"), repeat_the_result] * 2])
    settings = {"MODEL": "openai-chat:scripted", "BASE_URL": model.url, "TOKENS": '{"one": "ACC-1", "two": "ACC-2"}'}

    def post(token, path, **body):
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        try:
            with urlopen(
                Request(f"http://127.0.0.1:{port}{path}", json.dumps(body).encode(), headers), timeout=120
            ) as r:
                return json.load(r)
        except HTTPError as error:
            return error.code

    with socket.create_server(("127.0.0.1", 0)) as listener:
        port, descriptor = listener.getsockname()[1], listener.fileno()
        command = [sys.executable, "-m", "uvicorn", "app:app", "--app-dir", EXAMPLES / "service", f"--fd={descriptor}"]
        service = subprocess.Popen(command, cwd=harness.workspace, env=os.environ | settings, pass_fds=[descriptor])
    try:
        (request,) = post("one", "/chats/1", text="Pay 5 cents.")["pending"]
        assert post("nobody", "/chats/1", text="Hello.") == 401
        assert post("one", "/chats/1", text="Hello?") == 409
        assert post("two", f"/chats/1/requests/{request['id']}", choice="approve") == 404
        assert (
            post("one", f"/chats/1/requests/{request['id']}", choice="approve")["answer"] == "Paid 5 cents from ACC-1."
        )
        assert [post(token, "/chats/1", text="How much?")["answer"] for token in ("one", "two")] == ["5", "0"]
        assert ["Pay 5 cents." in json.dumps(body) for body in model.requests[-3:]] == [True, False, False]
    finally:
        service.kill()
        service.wait()
