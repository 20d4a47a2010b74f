"""A todo list that the model keeps, and must see through before it answers."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Annotated, Literal, NotRequired

from pydantic import BeforeValidator, Field, StringConstraints
from typing_extensions import TypedDict

from harness_host import (
    Check,
    Command,
    ContextProvider,
    EventType,
    Fail,
    Options,
    Rule,
    Session,
    Tool,
    ToolError,
    ToolSpec,
    Verdict,
    Warn,
    hookimpl,
    rule,
)

_MARKS = {"pending": "[ ]", "in_progress": "[~]", "done": "[x]"}


class Settings(Options):
    """The `[plugins.todo]` table."""

    max_items: int = Field(default=100, ge=1, description="The longest list.")


def _status(given: object) -> object:
    """Models bring the words of other harnesses."""
    word = str(given).strip().lower().replace("-", "_").replace(" ", "_")
    return {"completed": "done"}.get(word, word)


class Todo(TypedDict):
    """One item of the list."""

    title: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=300)]
    status: Annotated[Literal["pending", "in_progress", "done"], BeforeValidator(_status)]


class Updated(TypedDict):
    """The model replaced its list."""

    todos: list[Todo]
    dropped: list[str]  # the titles of open items that the new list lacks
    turn: int
    notice: NotRequired[str]  # for the user, if any was dropped


class _ModeChanged(TypedDict):
    """The part of the mode plugin's documented event that matters here."""

    mode: str


UPDATED = EventType[Updated]("todo.updated")
_MODE_CHANGED = EventType[_ModeChanged]("mode.changed")


def _todos(session: Session) -> Sequence[Todo]:
    events = session.events(UPDATED)
    return events[-1].data["todos"] if events else ()


def _open(todos: Iterable[Todo]) -> list[str]:
    return [todo["title"] for todo in todos if todo["status"] != "done"]


def _listed(todos: Iterable[Todo]) -> str:
    return "\n".join(f"{_MARKS[todo['status']]} {todo['title']}" for todo in todos)


class WriteTodos(Tool):
    """Replaces the list."""

    name, effects, lean = "write_todos", (), False
    description = "Replace your todo list, for work of several steps. You cannot finish while an item is open."

    def __init__(self, most: int) -> None:
        self._most = most

    @cached_property
    def spec(self) -> ToolSpec:
        """Spelt out, since the generated schema has a `$ref`, which is longer and which some services reject."""
        fields = {"title": {"type": "string"}, "status": {"type": "string", "enum": list(_MARKS)}}
        todos = {"type": "array", "items": {"type": "object", "properties": fields, "required": list(fields)}}
        schema = {"type": "object", "properties": {"todos": todos}, "required": ["todos"]}
        return ToolSpec(self.name, self.description, schema)

    async def execute(self, todos: list[Todo], session: Session) -> str:
        if len(todos) > self._most:
            raise ToolError(f"The list may have {self._most} items (plugins.todo.max_items). Merge some.")
        todos = [Todo(title=" ".join(todo["title"].split()), status=todo["status"]) for todo in todos]
        dropped = _missing(_open(_todos(session)), todos)
        update = Updated(todos=todos, dropped=dropped, turn=session.state.turn)
        if dropped:
            update["notice"] = f"Dropped from the todo list while open: {'; '.join(dropped)}."
        session.append(UPDATED, update)
        said = f"Saved: {len(_open(todos))} open of {len(todos)}."
        return f"{said} Dropped while open, which the user will see: {'; '.join(dropped)}." if dropped else said


def _missing(titles: Iterable[str], todos: Iterable[Todo]) -> list[str]:
    kept = {todo["title"].casefold() for todo in todos}
    return [title for title in dict.fromkeys(titles) if title.casefold() not in kept]


def _dropped(session: Session) -> list[str]:
    """What this turn took off the list undone, and did not put back."""
    dropped: list[str] = []
    for event in session.events(UPDATED):
        if event.data.get("turn") == session.state.turn:
            dropped = _missing([*dropped, *event.data["dropped"]], event.data["todos"])
    return dropped


@rule(
    on="answer",
    name="todo",
    live=True,
    verifies=False,
    fits=lambda check: bool(check.session and check.session.events(UPDATED)),
)
async def nothing_is_open(check: Check, session: Session) -> list[Verdict]:
    """No todo is open, and the result names any that was dropped."""
    verdicts: list[Verdict] = []
    if dropped := _dropped(session):
        verdicts.append(Warn(f"Dropped without being done: {'; '.join(dropped)}."))
    if titles := "; ".join(_open(_todos(session))):
        # In plan mode the open items are the plan, and nothing could be done about them.
        if any(event.data["mode"] == "plan" for event in session.root.events(_MODE_CHANGED)[-1:]):
            verdicts.append(Warn(f"Planned, and not yet done: {titles}."))
        else:
            verdicts.append(Fail(f"Still open: {titles}. Do them and mark them done, or drop them and say why."))
    return verdicts


class TodoList(ContextProvider):
    """Offers the tool and its rule, and keeps the list before the model and the user."""

    name = "todo"

    def __init__(self, settings: Settings) -> None:
        self._tool = WriteTodos(settings.max_items)

    def tools(self, session: Session) -> Iterable[Tool]:
        return [self._tool]

    def rules(self, session: Session) -> Iterable[Rule]:
        return [nothing_is_open]

    def note(self, session: Session) -> str | None:
        if not session.events(UPDATED):
            return None
        return f"Todo list:\n{_listed(todos)}" if (todos := _todos(session)) else "The todo list is empty."

    def status(self, session: Session) -> str | None:
        return f"{len(todos) - len(_open(todos))}/{len(todos)} done" if (todos := _todos(session)) else None

    def commands(self, session: Session) -> Iterable[Command]:
        return [Command("todos", "Show the todo list.", lambda session, _: _listed(_todos(session)) or "No todos.")]


@hookimpl
def harness_context_providers(settings: Settings) -> list[ContextProvider]:
    return [TodoList(settings)]
