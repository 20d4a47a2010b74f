"""Times `harness hook` on calls, as a ratio to a bare Python start, early and late in a long session."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click
from harness_plugin_hook.command import reply_to

LIMIT = 12
RULE = '[plugins.kit.rules.no_push]\ntools = ["shell"]\nfield = "command"\nforbid = "git push"\n'
CALLS = {  # with the exit code that each must give
    "no rule concerns it": ({"tool_name": "Read", "tool_input": {"file_path": "a.txt"}}, 0),
    "a pattern passes it": ({"tool_name": "Bash", "tool_input": {"command": "git status"}}, 0),
    "a pattern refuses it": ({"tool_name": "Bash", "tool_input": {"command": "git push"}}, 2),
}
HOOK = [str(Path(sys.executable).with_name("harness")), "hook", "claude"]


def seconds(command: list[str], stdin: bytes = b"", code: int = 0) -> float:
    started = time.perf_counter()
    ran = subprocess.run(command, input=stdin, capture_output=True, check=False)
    if ran.returncode != code:
        sys.exit(f"{command} exited with {ran.returncode}: {ran.stderr.decode()}")
    return time.perf_counter() - started


@click.command()
@click.option("--runs", default=21, show_default=True, help="Of each kind of call.")
@click.option("--calls", default=2000, show_default=True, help="The length of the long session.")
def main(runs: int, calls: int) -> None:
    """Exit 1 if a call takes more than twelve Python starts. Whatever packs are installed are in force."""
    worst = 0.0
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryDirectory() as workspace:
        os.environ["HARNESS_HOME"] = home
        Path(home, "harness.toml").write_text(RULE)

        def event(name: str, **fields: object) -> bytes:
            return json.dumps({"session_id": "s", "cwd": workspace, "hook_event_name": name, **fields}).encode()

        for earlier in (0, calls):
            for _ in range(earlier):
                reply_to("claude", event("PreToolUse", **CALLS["a pattern passes it"][0]))
            full = seconds(HOOK, event("UserPromptSubmit", prompt="Go on."))
            print(f"After {earlier:,} calls (a full check, at the task, takes {full * 1000:.0f} ms):")
            for label, (fields, code) in CALLS.items():
                stdin = event("PreToolUse", **fields)
                pairs = [(seconds([sys.executable, "-c", "pass"]), seconds(HOOK, stdin, code)) for _ in range(runs)]
                bare, hook = map(statistics.median, zip(*pairs, strict=True))
                print(f"  {label}: {hook * 1000:.0f} ms, {hook / bare:.1f} starts of {bare * 1000:.0f} ms")
                worst = max(worst, hook / bare)
    sys.exit(worst > LIMIT)


if __name__ == "__main__":
    main()
