"""Each protocol against a real model, which `serve` in this folder provides. Opt in with `--real-model`."""

import json
import os
import tomllib
import urllib.request
from pathlib import Path

import pytest

pytestmark = pytest.mark.real_model

URL = os.environ.get("REAL_MODEL_URL", "http://127.0.0.1:8080/v1")
CODE = "TANGERINE-42"


def standard_plugins():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())
    sources = project["tool"]["hatch"]["build"]["targets"]["wheel"]["sources"]
    return [folder.removeprefix("plugins/") for folder in sources if folder.startswith("plugins/")]


@pytest.fixture(autouse=True)
def server_is_up():
    try:
        urllib.request.urlopen(f"{URL}/models", timeout=30).close()
    except OSError as error:
        pytest.fail(f"No model is served at {URL} ({error}). Start tests/real_model/serve, or set REAL_MODEL_URL.")


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """Its path is in the prompt: a short one is quick to write out, and a shared one keeps the server's cache warm."""
    folder = tmp_path_factory.mktemp("work")
    (folder / "notes.txt").write_text(f"The launch code is {CODE}.\n")
    return folder


@pytest.mark.parametrize("provider", ["openai-chat", "openai", "anthropic"])
def test_the_model_reads_a_file_and_answers_from_it(harness, workspace, provider):
    harness.use(*standard_plugins())
    task = "Read notes.txt and tell me the launch code"

    process = harness.start("run", task, "--model", f"{provider}:smollm3", "--base-url", URL, "--json", cwd=workspace)
    output, progress = process.communicate(timeout=1800)

    print(progress)
    result = json.loads(output)
    print(result["answer"], result["usage"], sep="\n")
    assert result["status"] == "completed", result["error"]
    assert "read_file ok" in progress
    assert CODE in result["answer"]
    assert result["usage"]["input_tokens"] > 0 and result["usage"]["output_tokens"] > 0
