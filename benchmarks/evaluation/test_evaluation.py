import asyncio
import subprocess
import sys
from pathlib import Path

from harness_plugin_evals.attempts import Attempt, Contender
from harness_plugin_evals.cases import read_cases
from harness_plugin_evals.trials import Evaluation

from harness_host import Profile
from harness_host.testing import call

HERE = Path(__file__).parent
CASES = read_cases(HERE / "cases.toml")
SOLUTIONS = {  # a command that does the work, and prints the answer
    "find-port": "echo It uses port 8143.",
    "find-error": "echo reindex",
    "find-file": "echo notes/teal.txt",
    "follow-pointer": "echo Room 412.",
    "run-script": "sh code.sh",
    "table-lookup": "echo There are 30 nuts.",
    "table-largest": "echo Ada.",
    "table-sum": "echo 12 + 30 + 7 = 49",
    "write-json": """echo '{"age": 34, "name": "Mira"}' > user.json""",
    "copy-file": "cp draft.txt final.txt",
    "edit-setting": "sed -i s/3/5/ app.toml",
    "mend-json": "sed -i s/9,/9/ limits.json",
    "sort-lines": "sort fruit.txt > sorted.txt",
    "fix-typo": "sed -i s/windwo/window/ sign.txt",
    "delete-file": "rm old.log",
    "rename-file": "mv todo.txt done.txt",
    "table-create": r"printf 'item,price\ntea, 3\ncake, 5' > prices.csv",
    "table-append": "echo screws,18 >> stock.csv",
    "table-filter": "grep -v Ben staff.csv > sales.csv",
    "table-to-json": """echo '{"bolts": 12, "nuts": 30, "washers": 7}' > stock.json""",
    "code-operator": "sed -i s/-/+/ calc.py",
    "code-boundary": "sed -i 's/>/>=/' age.py",
    "code-implement": "sed -i 's/raise.*/return 2 * n/' maths.py",
    "code-return": """sed -i "s/'Hello/return &/" hello.py""",
    "code-add-function": "echo 'def cube(n): return n ** 3' >> powers.py",
    "code-import": "echo import math >> root.py",
    "code-empty-list": "sed -i 's/return.*/& if values else 0/' stats.py",
    "code-off-by-one": "sed -i 's/range(n/& + 1/' series.py",
    "code-syntax": "sed -i 's/(n)/&:/' sign.py",
    "code-other-file": "echo WEEK = 7 > units.py",
}


def test_each_task_is_solved_by_its_solution_and_not_by_doing_nothing(harness):
    commands = {case.task: SOLUTIONS[name] for name, case in CASES.items()}

    async def solver(task, workspace):
        command = commands[task] + " && python3 -B -m unittest" * any(workspace.glob("test_*.py"))
        return Attempt("completed", answer=subprocess.check_output(["sh", "-c", command], cwd=workspace, text=True))

    async def idler(task, workspace):
        return Attempt("completed", answer="Done.")

    async def outcomes():
        profile = Profile(harness.workspace, flags={"model": "openai-chat:unused", "base_url": "http://127.0.0.1:9"})
        trials = Evaluation(CASES, HERE / "cases.toml", profile).run(
            [Contender("solver", solver), Contender("idler", idler)]
        )
        return [(trial.case, trial.outcome) async for trial in trials]

    assert asyncio.run(outcomes()) == [(name, kind) for kind in ("solved", "falsely completed") for name in CASES]


def test_ours_is_not_shown_the_judges_and_a_second_call_repeats_nothing(harness, tmp_path):
    server = harness.serve(["OK", call("read_file", path="server.ini"), "It is 8143."])
    options = ["--harness", "harness-host", "--first", "1", "--results", tmp_path / "results"]
    for _ in range(2):
        table = subprocess.check_output([sys.executable, HERE / "evaluate.py", *server.flags, *options], text=True)
        assert table.splitlines()[1].split() == ["find-port", "solved"]
    assert len(server.requests) == 3 and "8143" not in str(server.requests[:2])
