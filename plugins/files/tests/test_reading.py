import base64
import io
import json
import random
import re
import tracemalloc

import pytest
from harness_plugin_files import MemoryFiles, listing, ripgrep
from PIL import Image

from harness_host import Agent, Orchestrator, Step
from harness_host.testing import call


@pytest.fixture(params=["walk", "ripgrep"])
def engine(request, monkeypatch):
    if request.param == "ripgrep":
        if not ripgrep.program():
            pytest.skip("ripgrep is not installed")
        monkeypatch.setattr(listing, "_MOST_WALKED", 1)


@pytest.fixture
def ask(harness):
    """What the model is told by one call."""
    harness.use("files")
    return lambda name, **arguments: harness.run([call(name, **arguments), "Done."]).model.requests[1].messages[-1].text


@pytest.mark.parametrize("content", [b"a\nb\n", b"a\r\nb\r\n", b"\xef\xbb\xbfa\nb\n"])
def test_a_file_reads_and_searches_the_same_however_it_was_saved(harness, ask, content):
    harness.write("[...slug]/a..b.md", content)
    assert ask("read_file", path="[...slug]/a..b.md") == "1\ta\n2\tb\n"
    assert ask("search_files", pattern="^[ab]$", path="[...slug]") == "[...slug]/a..b.md:1: a\n[...slug]/a..b.md:2: b"


def test_lines_are_paged(harness, ask):
    harness.write("a", "1\n2\n3\n4")
    assert ask("read_file", path="a", offset=2, limit=2) == "2\t2\n3\t3\n[Lines 2-3 of 4. Next: offset=4.]"
    assert ask("read_file", path="a", offset=4, limit=10**15) == "4\t4"


def mixed_lines(seed):
    rng = random.Random(seed)
    return "\n".join("é" * rng.choice([0, 1, 70, 15_697, 15_698, 15_699, 40_000]) for _ in range(9)) + "."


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
def test_globs(harness, ask, engine, arguments, names):
    for name in ("a.py", "src/b.py", "src/deep/c.py", "src/d.ts", "a" * 200):
        harness.write(name, "")
    assert ask("list_files", **arguments).split() == names.split()


def test_a_large_folder_does_not_crowd_out_the_others(harness):
    files = MemoryFiles({**{f"data/{number:020}": "" for number in range(2000)}, "z.py": ""})
    run = harness.use("files").run([call("list_files"), "Done."], workspace=None, services={"files": files})
    run.assert_model_saw("data/ (2,000 files)\nz.py\n[2,001 files are too many")


def test_a_search_skips_ignored_and_binary_files_and_cuts_long_lines(harness, ask, engine):
    files = {
        ".gitignore": "build",
        "build/a": "needle",
        "bin": b"\0needle",
        "min.js": f"\n{'x' * 900}needle{'y' * 900}",
    }
    for name, content in files.items():
        harness.write(name, content)
    assert re.fullmatch(r"min\.js:2: …x{80}needley+…", ask("search_files", pattern="(?i)NEEDLE").split("\n[")[0])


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
def test_a_search_tells_nothing_of_a_secret_file(harness, ask, engine, path):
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


@pytest.mark.parametrize("blank", ["", None, 0, "null"])
def test_an_optional_argument_that_is_blank_is_left_out(harness, ask, blank):
    harness.write("a", "x\n")
    assert ask("read_file", path="a", offset=blank, limit=blank, column=blank) == "1\tx\n"
    assert ask("search_files", pattern="x", path=None, glob="", context=blank) == "a:1: x"
    assert ask("list_files", path="", glob=None) == "a"


def test_a_missing_file_is_an_answer_but_fails_a_step(harness):
    script = [call("read_file", path="a"), call("list_files", path="b"), call("search_files", pattern="x", path="c")]
    assert [step["outcome"] for step in harness.use("files").run([*script, "Done."]).result.trace] == ["ok"] * 3
    agent = Agent("reader", [Step("read_file", {"path": "a"})])
    assert Orchestrator([agent], host=harness.host(), workspace=harness.workspace).run("Go.").status != "completed"


@pytest.mark.parametrize(
    ("stored", "typed"),
    [
        ("At 9\u202fPM.txt", "At 9 PM.txt"),
        ("cre\u0300me", "cr\u00e8me"),
        ("src/app.py", "app.py"),
        ("utils.py", "util.py"),
    ],
)
def test_a_look_alike_name_is_offered(harness, ask, stored, typed):
    harness.write(stored, "x"), harness.write("other", "x")
    assert ask("read_file", path=typed).endswith(f"Did you mean {stored}?")


def test_text_that_is_not_utf8_is_said_to_be(harness, ask):
    harness.write("a", "仓库\nport=1\n".encode("gbk")), harness.write("b", "\ufffd")
    assert "not UTF-8" in ask("read_file", path="a") and "not UTF-8" not in ask("read_file", path="b")


@pytest.mark.parametrize("line", [b"a line of the log\n", b"no line break "])
def test_a_file_past_the_size_limit_is_paged_and_searched_in_little_memory(harness, ask, line):
    harness.configure(plugins={"files": {"max_file_bytes": 1000}}).write("a", line * 2_000_000 + b"\nthe end\n")
    last = line.count(b"\n") * 2_000_000 + 2
    assert ask("search_files", pattern="the end") == f"a:{last}: the end"
    tracemalloc.start()
    said = ask("read_file", path="a", offset=last), ask("read_file", path="a")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert said[0] == f"{last}\tthe end\n" and "offset=" in said[1] and peak < 5_000_000


@pytest.mark.parametrize("seed", range(5))
def test_a_search_shows_each_line_of_context_once(harness, ask, seed):
    rng = random.Random(seed)
    lines, context = rng.choices(["hit", "", "a", "b", "c"], k=30), rng.randint(1, 3)
    harness.write("f", "\n".join(lines) + "\n")
    near = [n for n in range(30) if "hit" in lines[max(n - context, 0) : n + context + 1]]
    expected = [f"f:{n + 1}: hit" if lines[n] == "hit" else f"f-{n + 1}- {lines[n]}" for n in near]
    assert ask("search_files", pattern="hit", context=context).split("\n") == expected


def test_a_search_tells_nothing_of_a_private_key_in_any_file(harness, ask, engine):
    harness.write("deploy", "-----BEGIN RSA PRIVATE KEY-----\nhunter2\n-----END RSA PRIVATE KEY-----\nnote\n")
    assert ask("search_files", pattern="hunter2") == ask("search_files", pattern="hunter3")
    assert ask("search_files", pattern="note", context=5).count("hunter2") == 0


@pytest.mark.parametrize(("rules", "names"), [("*.log\n/workspace/out\n", "src/b"), ("*", "a.log out/c src/b")])
def test_the_repositorys_gitignore_applies_in_a_subfolder(harness, ask, engine, rules, names):
    for name, text in {"../.git/HEAD": "", "../.gitignore": rules, "a.log": "", "src/b": "", "out/c": ""}.items():
        harness.write(name, text)
    assert ask("list_files").split() == names.split()
    assert ask("list_files", path="out") == "out/c"


def test_denied_and_private_files_are_neither_listed_nor_searched(harness, engine):
    class Limits:
        def globs(self, effect):
            return ["closed"]

        def denies(self, effect, path):
            return "closed" in path

    for name in ("open", "closed/hunter2", "../harness-home/hunter2"):
        harness.write(name, "x")
    script = [call("list_files"), call("search_files", pattern="x"), "Done."]
    run = harness.use("files").run(script, workspace=harness.home.parent, services={"path_limits": Limits()})
    run.assert_model_saw("workspace/open:1: x").assert_model_never_saw("hunter2")


def test_a_notebook_is_read_as_cells(harness, ask):
    outputs = [{"text": ["2\n"]}, {"data": {"image/png": "A" * 9000}}]
    harness.write("a.ipynb", json.dumps({"cells": [{"cell_type": "code", "source": ["1 + 1"], "outputs": outputs}]}))
    assert "[Cell 1, code]\n2\t1 + 1\n3\t[Output]\n4\t2\n5\t[Output]\n6\t(image/png)" in ask(
        "read_file", path="a.ipynb"
    )


def test_a_pdf_is_read_as_text(harness, ask):
    from reportlab.pdfgen.canvas import Canvas

    pdf = Canvas(str(harness.workspace / "a.pdf"))
    pdf.drawString(70, 700, "Puffins dive."), pdf.save()
    harness.write("b.pdf", b"%PDF-1.7 and no more")
    assert ask("read_file", path="a.pdf") == "1\t[Page 1]\n2\tPuffins dive.\n"
    assert "damaged" in ask("read_file", path="b.pdf")


def test_a_large_image_is_scaled_down(harness):
    Image.new("RGBA", (4000, 100)).save(harness.workspace / "a.png")
    [image] = harness.use("files").run([call("read_file", path="a.png"), "Done."]).model.requests[1].messages[-1].images
    assert Image.open(io.BytesIO(base64.b64decode(image.base64))).size == (2000, 50)
