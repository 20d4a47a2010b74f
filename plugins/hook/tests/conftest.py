import json
import os

import pytest
from harness_plugin_hook.command import reply_to

collect_ignore = [] if os.environ.get("HOOK_CLIENTS") else ["test_real_clients.py"]


class Client:
    """Sends a client's events, in the forms of payloads.jsonl."""

    def __init__(self, harness, name, session):
        self.harness, self.name, self.session = harness, name, f"{name}-{session}"
        self.common = {"session_id": session, "cwd": str(harness.workspace)}
        self.shell = "run_shell_command" if name == "gemini" else "Bash"

    def event(self, name, gemini_name, **fields):
        return json.dumps({**self.common, "hook_event_name": gemini_name if self.name == "gemini" else name, **fields})

    def send(self, *names, **fields):
        return reply_to(self.name, self.event(*names, **fields).encode())

    def task(self, text):
        return self.send("UserPromptSubmit", "BeforeAgent", prompt=text)

    def call(self, tool, **arguments):
        return self.send("PreToolUse", "BeforeTool", tool_name=tool, tool_input=arguments)

    def result(self, tool, response, **arguments):
        response = {"llmContent": response} if self.name == "gemini" else response
        return self.send("PostToolUse", "AfterTool", tool_name=tool, tool_input=arguments, tool_response=response)

    def answer(self, text, again=False):
        key = "prompt_response" if self.name == "gemini" else "last_assistant_message"
        return self.send("Stop", "AfterAgent", stop_hook_active=again, **{key: text})


@pytest.fixture
def settings(harness):
    """Writes the user's harness.toml."""

    def write(text):
        harness.home.mkdir(exist_ok=True)
        (harness.home / "harness.toml").write_text(f'disable = ["finance"]\n{text}')

    write("")
    return write


@pytest.fixture
def client(harness, settings):
    return lambda name="claude", session="s": Client(harness, name, session)
