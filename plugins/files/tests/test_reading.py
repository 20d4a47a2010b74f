import base64
import random
import re

import pytest
from harness_plugin_files import MemoryFiles

from harness_host import Agent, Orchestrator, Step
from harness_host.testing import call


@pytest.fixture
def ask(harness):
    """What the model is told by one call."""
    harness.use("files")
    return lambda name, **arguments: harness.run([call(name, **arguments), "Done."]).model.requests[1].messages[-1].text


@pytest.mark.parametrize("content", [b"a\nb\n", b"a\r\nb\r\n", b"\xef\xbb\xbfa\nb\n"])
def test_a_file_reads_and_searches_the_same_however_it_was_saved(harness, ask, content):
    harness.write("[...slug]/a..b.md", content)
    assert ask("read_file", path="[...slug]/a..b.md") == "a\nb\n"
    assert ask("search_files", pattern="^[ab]$", path="[...slug]") == "[...slug]/a..b.md:1: a\n[...slug]/a..b.md:2: b"


def test_lines_are_paged(harness, ask):
    harness.write("a", "1\n2\n3\n4")
    assert ask("read_file", path="a", offset=2, limit=2) == "2\n3\n[Lines 2-3 of 4. Next: offset=4.]"
    assert ask("read_file", path="a", offset=4, limit=10**15) == "4"


def mixed_lines(seed):
    rng = random.Random(seed)
    return "\n".join("é" * rng.choice([0, 1, 70, 15_849, 15_850, 15_851, 40_000]) for _ in range(9)) + "."


@pytest.mark.parametrize("text", ["0123456789" * 10_000, *map(mixed_lines, range(4))], ids=len)
def test_following_the_notes_gives_the_whole_file_in_capped_pages(harness, text):
    def read_on(request):
        last = request.messages[-1].text
        if not (note := re.search(r"\[.*offset=(\d+)(?:, column=(\d+))?\.\]$", last)):
            return "Done."
        return call("read_file", path="a", offset=int(note[1]), column=int(note[2] or 1))

    harness.use("files").write("a", text)
    run = harness.run([call("read_file", path="a"), *[read_on] * 50]).assert_completed()
    assert "".join(step["data"] for step in run.result.trace) == text
    run.assert_model_never_saw("left out")


def test_a_pipeline_gets_the_whole_file(harness):
    harness.use("files").write("a", "line\n" * 10_000)
    agent = Agent("reader", [Step("read_file", {"path": "a"})])
    assert Orchestrator([agent], host=harness.host(), workspace=harness.workspace).run("Go.").data == "line\n" * 10_000


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ({"path": "none"}, "does not exist"),
        ({"path": "sub"}, "is a folder"),
        ({"path": "../x"}, "outside the workspace"),
        ({"path": "sub/a", "offset": 3}, "has 1 line"),
        ({"path": "sub/a", "offset": -1}, "negative"),
        ({"path": "sub/a", "column": 9}, "ends before"),
        ({"path": "wide"}, "UTF-16"),
        ({"path": "empty"}, "is empty"),
        ({"path": "x" * 5000}, "too long"),
    ],
)
def test_a_bad_read_says_why(harness, ask, arguments, said):
    for name, content in {"sub/a": "a\n", "wide": "a".encode("utf-16"), "empty": ""}.items():
        harness.write(name, content)
    assert said in ask("read_file", **arguments)


def test_an_image_reaches_the_model(harness):
    harness.use("files").write("shot", png := b"\x89PNG\r\n\x1a\n\0\0")
    [image] = harness.run([call("read_file", path="shot"), "Done."]).model.requests[1].messages[-1].images
    assert (image.media_type, base64.b64decode(image.base64)) == ("image/png", png)


@pytest.mark.parametrize(
    ("arguments", "names"),
    [
        ({"glob": "*.py"}, "a.py src/b.py src/deep/c.py"),
        ({"glob": "./*.py"}, "a.py"),
        ({"glob": "src/*.{py,ts}"}, "src/b.py src/d.ts"),
        ({"path": "src", "glob": "deep/*"}, "src/deep/c.py"),
        ({"path": "src", "glob": "src/**/c.*"}, "src/deep/c.py"),
        ({"glob": "*a" * 30 + "*b"}, "No files."),
    ],
)
def test_globs(harness, ask, arguments, names):
    for name in ("a.py", "src/b.py", "src/deep/c.py", "src/d.ts", "a" * 200):
        harness.write(name, "")
    assert ask("list_files", **arguments).split() == names.split()


def test_a_large_folder_does_not_crowd_out_the_others(harness):
    files = MemoryFiles({**{f"data/{number:020}": "" for number in range(2000)}, "z.py": ""})
    run = harness.use("files").run([call("list_files"), "Done."], workspace=None, services={"files": files})
    run.assert_model_saw("data/ (2,000 files)\nz.py\n[2,001 files are too many")


def test_a_search_skips_ignored_and_binary_files_and_cuts_long_lines(harness, ask):
    files = {
        ".gitignore": "build",
        "build/a": "needle",
        "bin": b"\0needle",
        "min.js": f"\n{'x' * 900}needle{'y' * 900}",
    }
    for name, content in files.items():
        harness.write(name, content)
    assert re.fullmatch(r"min\.js:2: …x{80}needley+…", ask("search_files", pattern="(?i)NEEDLE"))


def test_no_regex_makes_a_search_hang(harness, ask):
    harness.write("a", "a" * 100_000 + "!")
    assert ask("search_files", pattern="^(a+)+$") == "No matches."
    for pattern in ("f(", "(?<=a)b", "((a{1000}){1000}){1000}"):
        assert "Bad regex" in ask("search_files", pattern=pattern)


def test_a_search_is_capped(harness, ask):
    harness.write("a", "match\n" * 10_000)
    said = ask("search_files", pattern="match")
    assert said.endswith("Narrow the pattern or the path.]") and "left out" not in said


@pytest.mark.parametrize("path", [".", ".env", "notes.txt", "id_rsa"])
def test_a_search_tells_nothing_of_a_secret_file(harness, ask, path):
    harness.write(".env", "KEY=hunter2")
    harness.write(".gitignore", "vault")
    harness.write("vault", "KEY=hunter2")
    (harness.workspace / "notes.txt").symlink_to(".env")
    (harness.workspace / "id_rsa").symlink_to("vault")
    said = ask("search_files", pattern="KEY=h", path=path)
    assert said == ask("search_files", pattern="KEY=x", path=path)
    assert "Not searched" in said and "hunter2" not in said


def test_without_a_workspace_there_are_no_file_tools(harness):
    run = harness.use("files").run(["Done."], workspace=None)
    assert not any("file" in spec.name for spec in run.model.requests[0].tools)


def test_the_harness_s_own_data_is_out_of_bounds(harness):
    script = [call("read_file", path="harness-home/x"), call("write_file", path="j.db-wal", content=""), "Done."]
    folder = harness.home.parent
    run = harness.use("files").run(script, workspace=folder, store=folder / "j.db")
    assert ["own data" in step["error"] for step in run.result.trace] == [True, True]
