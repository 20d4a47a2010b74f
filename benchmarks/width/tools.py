"""Each tool, in a workspace of many files and on one large file."""

import json
import sys
import threading
import time
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from timing import HARNESS, ROUNDS, apart, command_row, program, python, row, run, steps

from harness_host.testing import call

RIPGREP = str(Path(HARNESS).with_name("rg"))
PARSING = """import ast, pathlib, sys
for folder in sys.argv[1:]:
    for file in pathlib.Path(folder).rglob("*.py"):
        ast.parse(file.read_bytes())
"""
MCP_SERVER = """from mcp.server import MCPServer
server = MCPServer("benchmark")
@server.tool()
def repeat(times: int) -> str:
    return "word " * times
server.run()
"""


def _repository(count: int) -> None:
    """A checkout of one commit. Importing the files is many times quicker than adding them."""
    commit = ["commit refs/heads/main\ncommitter a <a@example.com> 0 +0000\ndata 0\n"]
    for number in range(count):
        text = "".join(f"def function_{number}_{line}(value):\n    return value\n" for line in range(20))
        path = f"package_{number // 1000}/part_{number // 20}/module_{number}.py"
        commit.append(f"M 644 inline {path}\ndata {len(text)}\n{text}")
    run("git", "init", "-b", "main")
    run("git", "-c", "core.compression=0", "fast-import", "--depth=0", stdin="".join(commit).encode())
    run("git", "-c", "checkout.workers=0", "reset", "--hard")
    time.sleep(1)  # git reads a file again while it is as new as the index
    run("git", "status")


def many_files(scale: int) -> None:
    _repository(count := 10_000 * scale)
    given, status = f"{count:,} files", program("git status", "git", "status", "--short")

    searches = {
        "`list_files`": (call("list_files"), ["--files"]),
        "`list_files`, a glob": (call("list_files", glob="*_77*.py"), ["--files", "--glob=*_77*.py"]),
        "`search_files`, rare": (call("search_files", pattern=r"function_7_\d+"), ["-n", r"function_7_\d+"]),
        "`search_files`, common": (call("search_files", pattern="return"), ["-n", "--max-count=1", "return"]),
    }
    for what, (ours, theirs) in searches.items():
        row(what, given, steps([ours] * ROUNDS).later_ms, program("ripgrep", RIPGREP, *theirs, "."))

    bash = program("bash", "bash", "-c", "echo 1")
    row("`shell`, reading", given, steps([call("shell", command=f"echo {n}") for n in range(5)]).later_ms, bash)
    writes = [call("shell", command=f"echo {n} > out.txt") for n in range(7)]
    cold, warm, bare = steps(writes[:1]), steps(writes), steps(writes, "--disable", "snapshots")
    row("`shell`, writing", given, warm.later_ms, bash)
    row("`shell`, writing: the part of snapshots", given, warm.later_ms - bare.later_ms, status)
    row("`shell`, a turn's first write", given, warm.ms[0], status, f"{bare.ms[0]:,.0f} ms without snapshots")
    archive = program("tar", "tar", "--create", "--file=../files.tar", "--exclude=.git", ".")
    row("`shell`, a workspace's first write", given, cold.ms[0], archive, f"peak {cold.peak_mb:.0f} MB")
    edits = [call("write_file", path=f"new_{n}.py", content="x = 1\n") for n in range(5)]
    row("`write_file`", given, steps(edits, "--session", "s").later_ms, bash)
    command_row("diff", given, status, "s")
    command_row("undo", given, status, "s", rounds=1)
    removals = [call("delete_file", path=f"package_0/part_0/module_{n}.py") for n in range(5)]
    folders = [f"package_{number}" for number in range(scale)]
    command_row("check", f"{count // 10:,} files", python("ast.parse", PARSING, *folders), *folders)
    row("`delete_file`", given, steps(removals).later_ms, bash)


def large_file(scale: int) -> None:
    line = b"a line of the log, of exactly fifty bytes, padded\n"
    for name, megabytes in (("pages.log", 100 * scale), ("edited.log", 10 * scale)):
        with Path(name).open("wb") as file:
            file.writelines([line * 20_000] * megabytes)
            file.write(b"mark 0\n")
    last = 2_000_000 * scale
    paged = steps([call("read_file", path="pages.log", offset=last - 10 * n, limit=5) for n in range(ROUNDS)])
    sed = program("sed", "sed", "-n", f"{last}p", "pages.log")
    row("`read_file`, the last page", f"{100 * scale:,} MB", paged.later_ms, sed, f"peak {paged.peak_mb:.0f} MB")
    printed = [call("shell", command=f"head -c {10_000_000 * scale + n} pages.log") for n in range(ROUNDS)]
    head = program("bash", "bash", "-c", printed[0].arguments["command"])
    pages = [call("read_result", id="call_1_0", offset=100 * n) for n in range(ROUNDS)]
    read = steps([*printed, *pages])
    row("`shell`, much output", f"{10 * scale:,} MB", read.part(0, ROUNDS).later_ms, head)
    row("`read_result`, a page of that", "", read.part(ROUNDS).later_ms, program("bash", "bash", "-c", "echo 1"))
    Path("pages.log").unlink()  # or the edit's disk sync might wait for it
    edited = steps([call("edit_file", path="edited.log", old=f"mark {n}", new=f"mark {n + 1}") for n in range(ROUNDS)])
    sed = program("sed -i", "sed", "-i", "s/mark/mark/", "edited.log")
    row("`edit_file`", f"{10 * scale:,} MB", edited.later_ms, sed, f"peak {edited.peak_mb:.0f} MB")


def other_tools(scale: int) -> None:
    _web_fetch(scale)
    count, bash = 10 * scale, program("bash", "bash", "-c", "echo 1")

    def tool_row(name, given, arguments, *flags, baseline=bash):
        row(f"`{name}`", given, steps([call(name, **arguments(n)) for n in range(5)], *flags).later_ms, baseline)

    todos = [{"title": f"Item {number}", "status": "done"} for number in range(count)]
    tool_row("write_todos", f"{count} items", lambda n: {"todos": todos[n:]})
    tool_row("memory", f"{count} kB", lambda n: {"action": "write", "name": f"{n}.md", "text": "word\n" * 200 * count})
    command_row("memory", f"{5 * count} kB", python())

    items = "".join(f"Item {number},1,2\n" for number in range(10 * count))
    for n in range(5):
        Path(f"{n}.csv").write_text(f",2025,2024\n{items}Total,{10 * count},{20 * count}\n")
    reader = python("python, csv", "import csv; list(csv.reader(open('0.csv')))")
    tool_row("read_table", f"{10 * count:,} rows", lambda n: {"path": f"{n}.csv"}, baseline=reader)

    servers = {"mcpServers": {"own": {"command": sys.executable, "args": ["-c", MCP_SERVER]}}}
    Path("../servers.json").write_text(json.dumps(servers))
    mcp = "--mcp-config", str(Path("../servers.json").resolve())
    repeats = [call("mcp__own__repeat", times=200 * count + n) for n in range(5)]
    row("An MCP server's tool", f"{count} kB", steps(repeats, *mcp, "--allow", "mcp__own__repeat").later_ms, bash)

    if scale == 1:  # these have no input that grows
        command_row("mcp list", "", python("the server's start", MCP_SERVER), *mcp)
        tool_row("set_mode", "", lambda n: {"mode": "execute", "plan": f"Plan {n}."})
        children = [call("start_agent", task=f"Help {n}.") for n in range(5)]
        managed = steps([*children, *(call("manage_agents", action="wait", seconds=9 + n) for n in range(3))])
        row("`start_agent`", "", managed.part(0, 5).later_ms, bash)
        row("`manage_agents`", "", managed.part(5).later_ms, bash)
        waits = (call("job", id=1, wait=n / 1e6) for n in range(4))
        row("`job`", "", steps([call("shell", command="sleep 60", background=True), *waits]).later_ms, bash)

    for number in range(count * 10):
        Path(f"skills/skill-{number}").mkdir(parents=True)
        Path(f"skills/skill-{number}/SKILL.md").write_text(f"---\ndescription: Does job {number}.\n---\nDo it.\n")
    given, grep = f"{count * 10:,} skills", program("ripgrep", RIPGREP, "job 1", "skills")
    tool_row("load_skill", given, lambda n: {"query": f"job {n}"}, baseline=grep)
    command_row("skills", given, grep)
    Path("skills").rename(source := Path("../source").resolve())
    copy = program("cp -r", "cp", "-r", str(source), "../copy")
    command_row("add", given, copy, str(source), "--yes", rounds=1)
    command_row("update", given, copy, "--yes", rounds=1)
    command_row("remove", given, copy, "source", rounds=1)


@apart()
def _web_fetch(scale: int) -> None:
    class Quiet(SimpleHTTPRequestHandler):
        def log_message(self, *arguments):
            pass

    Path("page.html").write_text("<h2>Title</h2><p>Some <a href='a'>text</a>, <b>and more</b>.</p>\n" * 500 * scale)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=".")) as site:
        threading.Thread(target=site.serve_forever, args=[0.02], daemon=True).start()
        url = f"http://127.0.0.1:{site.server_port}/page.html"
        fetched = steps([call("web_fetch", url=url)] * ROUNDS, "--allow", "web_fetch", "--allow", "private_network")
        row("`web_fetch`", f"{33 * scale} kB", fetched.later_ms, program("curl", "curl", "-s", "--noproxy", "*", url))
        site.shutdown()
