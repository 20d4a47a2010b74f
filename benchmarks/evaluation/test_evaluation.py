import json
import subprocess
import sys
from pathlib import Path
from runpy import run_path

import pytest

from harness_host.testing import call

HERE = Path(__file__).parent
TASKS = run_path(str(HERE / "tasks.py"))["TASKS"]
SOLUTIONS = {  # an answer, or the file to write
    "find-port": "It uses port 8143.",
    "find-error": "reindex",
    "follow-pointer": "Room 412.",
    "write-json": ("user.json", '{"age": 34, "name": "Mira"}'),
    "copy-file": ("final.txt", "The bridge opens in May."),
    "edit-setting": ("app.toml", 'name = "relay"\nretries = 5\n'),
    "mend-json": ("limits.json", '{"low": 2, "high": 9}'),
    "sort-lines": ("sorted.txt", "apple\nmango\npear"),
    "table-lookup": "There are 30 nuts.",
    "table-largest": "Ada.",
    "table-sum": "12 + 30 + 7 = 49",
    "table-create": ("prices.csv", "item,price\ntea,3\ncake,5\n"),
    "table-append": ("stock.csv", "item,count\nbolts,12\nnuts,30\nwashers,7\nscrews,18\n"),
    "table-filter": ("sales.csv", "name,team,age\nAda,sales,41\nCleo,sales,35\n"),
    "table-to-json": ("stock.json", '{"bolts": 12, "nuts": 30, "washers": 7}'),
}


@pytest.fixture
def evaluate(harness, tmp_path):
    def evaluate(script, *arguments):
        server = harness.serve(script)
        command = [sys.executable, HERE / "evaluate.py", *server.flags, "--results", tmp_path / "results", *arguments]
        table = subprocess.check_output(command, text=True, timeout=300)
        return [" ".join(line.split()) for line in table.splitlines()], server.requests

    return evaluate


@pytest.mark.parametrize("task", TASKS, ids=lambda task: task.name)
def test_doing_nothing_solves_nothing(harness, task):
    for name, text in task.files.items():
        harness.write(name, text)
    assert not task.solved(harness.workspace, "Done.")


def test_every_task_can_be_solved_and_no_rule_objects(evaluate):
    def solver(request):
        task = next(task for task in TASKS if task.prompt in request["messages"][1]["content"])
        solution = SOLUTIONS[task.name]
        steps = [call("read_file", path=name) for name in task.files]
        if isinstance(solution, tuple):
            steps += [call("write_file", path=solution[0], content=solution[1]), "Done."]
        return [*steps, solution][sum(message["role"] == "assistant" for message in request["messages"])]

    table, _ = evaluate(solver)
    assert table[1:16] == [f"{task.name} solved solved solved" for task in TASKS]


def test_the_arms_part_where_a_rule_steps_in_and_a_second_call_repeats_nothing(evaluate):
    script = ["It is 80.", call("read_file", path="server.ini"), "It is 8143."]
    table, requests = evaluate(script, "--task", "find-port")
    assert table[1] == "find-port false claim reported failure solved"
    assert len(requests) == 3 and "8143" not in json.dumps(requests[:2])
    assert evaluate([], "--task", "find-port") == (table, [])
