import pytest

from harness_host import run_sync
from harness_host.testing import call


@pytest.fixture(autouse=True)
def with_todo(harness):
    harness.use("todo")


def todos(**statuses):
    return call("write_todos", todos=[{"title": title, "status": status} for title, status in statuses.items()])


def test_an_open_item_sends_the_model_back(harness):
    run = harness.run(
        [todos(build="done", ship="in_progress"), "Early.", todos(build="done", ship="Completed"), "Done."]
    )
    run.assert_completed().assert_model_saw("Still open: ship.").assert_model_saw("[x] build\n[~] ship")
    assert run.result.answer == "Done."
    run.model.assert_prefix_stable()


def test_a_run_that_leaves_an_item_open_fails(harness):
    harness.run([todos(ship="pending"), *["Done."] * 5]).assert_status("failed", "verification_failed")


def test_the_result_shows_an_item_that_was_dropped_to_finish(harness):
    script = [todos(a="pending", b="pending", c="done"), todos(), todos(A="done"), todos(), "Done.", "Again."]
    run = harness.run(script, session="s").assert_completed().assert_model_saw("Dropped while open")
    assert [(f["status"], f["message"]) for f in run.result.to_dict()["verification"]] == [
        ("warn", "Dropped without being done: b.")
    ]
    assert [finding.status for finding in run.agent.run("More.", session="s").verification] == ["pass"]


def test_the_list_survives_a_resume_and_a_compaction(harness, tmp_path):
    store = f"sqlite:///{tmp_path}/j.db"
    harness.run([todos(ship="pending")], session="s", store=store).assert_status("failed", "model_error")
    agent = harness.agent(["Early.", todos(ship="done"), "Done."], store=store)

    async def resume():
        async with agent.open("s") as opened:
            await opened.session.compact(opened.session.state.history[:1])
            assert [each.status(opened.session) for each in opened.session.providers] == ["0/1 done"]
            return await opened.resume()

    assert run_sync(resume()).answer == "Done."
    assert agent.model.seen(0).endswith("Do the task.\nTodo list:\n[ ] ship")


def test_in_plan_mode_open_items_are_the_plan(harness):
    run = harness.use("mode").run([todos(ship="pending"), "The plan."], plugins={"mode": {"mode": "plan"}})
    run.assert_completed().assert_verdict("todo", "warn", "not yet done: ship")


@pytest.mark.parametrize(
    ("given", "said"),
    [
        (todos(a="later"), "todos.0.status"),
        (todos(**{" ": "done"}), "todos.0.title"),
        (todos(a="done", b="done", c="done"), "max_items"),
    ],
)
def test_a_bad_list_leaves_the_old_one(harness, given, said):
    run = harness.run([todos(old="done"), given, "Done."], plugins={"todo": {"max_items": 2}}).assert_model_saw(said)
    assert len(run.result.state.events["todo.updated"]) == 1


def test_a_small_model_is_not_offered_the_tool(harness):
    assert harness.run(["Done."], context_window=8192).model.requests[0].tools == ()
