"""Each tool, in a workspace of many files and on one large file."""

import subprocess
import threading
import time
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from timing import HARNESS, ROUNDS, program_ms, row, steps

from harness_host.testing import call

RIPGREP = str(Path(HARNESS).with_name("rg"))
PARSING = """import ast, pathlib, sys
for folder in sys.argv[1:]:
    for file in pathlib.Path(folder).rglob("*.py"):
        ast.parse(file.read_bytes())
"""


def many_files(scale: int) -> None:
    count = 10_000 * scale
    for number in range(count):
        file = Path(f"package_{number // 1000}/part_{number // 20}/module_{number}.py")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("".join(f"def function_{number}_{line}(value):\n    return value\n" for line in range(20)))
    time.sleep(1)  # git reads a file again while it is as new as the index
    commit = "git -c user.name=a -c user.email=a@example.com -c gc.auto=0 commit -qm start"
    subprocess.run(f"git init -q && git -c core.compression=0 add -A && {commit}", shell=True, check=True)
    given, status = f"{count:,} files", program_ms("git", "status", "--short")

    searches = {
        "`list_files`": (call("list_files"), ["--files"]),
        "`list_files`, a glob": (call("list_files", glob="*_77*.py"), ["--files", "--glob=*_77*.py"]),
        "`search_files`, rare": (call("search_files", pattern=r"function_7_\d+"), ["-n", r"function_7_\d+"]),
        "`search_files`, common": (call("search_files", pattern="return"), ["-n", "--max-count=1", "return"]),
    }
    for what, (ours, theirs) in searches.items():
        row(what, given, steps([ours] * ROUNDS).later_ms, "ripgrep", program_ms(RIPGREP, *theirs, "."))

    bash = program_ms("bash", "-c", "echo 1")
    row("`shell`, reading", given, steps([call("shell", command=f"echo {n}") for n in range(5)]).later_ms, "bash", bash)
    writes = [call("shell", command=f"echo {n} > out.txt") for n in range(7)]
    cold, warm, bare = steps(writes), steps(writes), steps(writes, "--disable", "snapshots,secrets")
    note = f"the first: {warm.ms[0]:,.0f} ms, and {cold.ms[0]:,.0f} ms in a new workspace"
    row("`shell`, writing", given, warm.later_ms, "bash", bash, note)
    row("Of that, snapshots", given, warm.later_ms - bare.later_ms, "git status", status)
    edits = [call("write_file", path=f"new_{n}.py", content="x = 1\n") for n in range(5)]
    row("`write_file`", given, steps(edits, "--session", "s").later_ms, "bash", bash)
    row("`harness diff`", given, program_ms(HARNESS, "diff", "s"), "git status", status)
    row("`harness undo`", given, program_ms(HARNESS, "undo", "s", rounds=1), "git status", status)
    folder = ["package_0"] if scale == 1 else [f"package_{number}" for number in range(10)]
    parse = program_ms(str(Path(HARNESS).with_name("python")), "-c", PARSING, *folder, rounds=1)
    row(
        "`harness check`", f"{count // 10:,} files", program_ms(HARNESS, "check", *folder, rounds=1), "ast.parse", parse
    )


def large_file(scale: int) -> None:
    line = b"a line of the log, of exactly fifty bytes, padded\n"
    for name, megabytes in (("pages.log", 100 * scale), ("edited.log", 10 * scale)):
        with Path(name).open("wb") as file:
            file.writelines(line * 20_000 for _ in range(megabytes))
            file.write(b"mark 0\n")
    last = 2_000_000 * scale
    paged = steps([call("read_file", path="pages.log", offset=last - 10 * n, limit=5) for n in range(ROUNDS)])
    sed = program_ms("sed", "-n", f"{last}p", "pages.log", rounds=1)
    row("`read_file`, the last page", f"{100 * scale:,} MB", paged.later_ms, "sed", sed, f"peak {paged.peak_mb:.0f} MB")
    edited = steps([call("edit_file", path="edited.log", old=f"mark {n}", new=f"mark {n + 1}") for n in range(ROUNDS)])
    sed = program_ms("sed", "-i", "s/mark/Mark/", "edited.log", rounds=1)
    row("`edit_file`", f"{10 * scale:,} MB", edited.later_ms, "sed -i", sed, f"peak {edited.peak_mb:.0f} MB")
    printed = [call("shell", command=f"head -c {10_000_000 * scale + n} pages.log") for n in range(ROUNDS)]
    head = program_ms("bash", "-c", printed[0].arguments["command"])
    row("`shell`, much output", f"{10 * scale:,} MB", steps(printed).later_ms, "bash", head)


def other_tools(scale: int) -> None:
    class Quiet(SimpleHTTPRequestHandler):
        def log_message(self, *arguments):
            pass

    Path("page.html").write_text("<h2>Title</h2><p>Some <a href='a'>text</a>, <b>and more</b>.</p>\n" * 500 * scale)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=".")) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{site.server_port}/page.html"
        fetched = steps([call("web_fetch", url=url)] * ROUNDS, "--allow", "web_fetch", "--allow", "private_network")
        row(
            "`web_fetch`", f"{33 * scale} kB", fetched.later_ms, "curl", program_ms("curl", "-s", "--noproxy", "*", url)
        )
        site.shutdown()
    count = 10 * scale
    for number in range(count * 10):
        Path(f"skills/skill-{number}").mkdir(parents=True)
        Path(f"skills/skill-{number}/SKILL.md").write_text(f"---\ndescription: Does job {number}.\n---\nDo it.\n")
    calls = {
        "write_todos": (
            f"{count} items",
            lambda n: {"todos": [{"title": f"{n} {i}", "status": "done"} for i in range(count)]},
        ),
        "memory": (f"{count} kB", lambda n: {"action": "write", "name": f"{n}.md", "text": "word\n" * 200 * count}),
        "load_skill": (f"{count * 10:,} skills", lambda n: {"query": f"job {n}"}),
        "start_agent": ("", lambda n: {"task": f"Help {n}."}),
    }
    bash = program_ms("bash", "-c", "echo 1")
    for name, (given, arguments) in calls.items():
        row(f"`{name}`", given, steps([call(name, **arguments(n)) for n in range(5)]).later_ms, "bash", bash)
    jobs = [call("shell", command="sleep 60", background=True), *(call("job", id=1, wait=n / 1e6) for n in range(4))]
    row("`job`", "", steps(jobs).later_ms, "bash", bash)
