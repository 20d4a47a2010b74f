"""What a newcomer does, in a clean virtualenv outside the checkout. It needs a package index."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

from harness_host.testing import ModelServer

ROOT = Path(__file__).parents[3]
TUTORIAL = ROOT / "examples" / "harness-plugin-glossary"


def test_a_stranger_ships_a_plugin_a_pack_and_the_tutorial(tmp_path):
    programs, uv = tmp_path / "venv" / "bin", (sys.executable, "-m", "uv")
    variables = {name: value for name, value in os.environ.items() if not name.startswith(("HARNESS_", "PYTEST_"))}
    variables |= {"HARNESS_HOME": str(tmp_path / "home")}
    (work := tmp_path / "work").mkdir()

    def run(*command, code=0):
        ended = subprocess.run(command, cwd=work, env=variables, capture_output=True, text=True, timeout=900)
        assert ended.returncode == code, f"{command}\n{ended.stdout}{ended.stderr}"
        return ended.stdout

    def harness(*arguments, code=0):
        return run(programs / "harness", *arguments, code=code)

    def ramble(code):
        with ModelServer(lambda request: "word " * 1001) as server:
            return json.loads(harness("run", *server.flags, "--json", "Say something.", code=code))

    run(*uv, "venv", "--seed", "--python", sys.executable, programs.parent)
    run(*uv, "pip", "install", "--python", programs / "python", "--compile-bytecode", ROOT)
    assert ramble(code=0)["status"] == "completed"

    for kind, name in (("plugin", "acme-words"), ("rules", "acme")):
        for line in json.loads(harness("new", kind, name, "--json"))["next"]:
            program, *arguments = shlex.split(line)
            run(programs / program, *arguments)
    result = ramble(code=1)
    assert result["reason"] == "verification_failed" and "acme_words_short_answer" in result["error"]

    run(*uv, "pip", "install", "--python", programs / "python", TUTORIAL)
    run(programs / "pytest", "--rootdir", TUTORIAL, "-p", "no:cacheprovider", TUTORIAL)
    harness("conform", "glossary")
    (work / "guide.md").write_text("Utilize the lift.\n")
    assert harness("check", "guide.md", code=1) in (ROOT / "docs" / "writing-a-plugin.md").read_text()


def test_the_tutorial_s_code_is_the_example_s():
    source = "".join(file.read_text() for file in TUTORIAL.rglob("*.py"))
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "writing-a-plugin.md").read_text(), re.DOTALL)
    assert len(blocks) == 4 and all(block in source for block in blocks)
