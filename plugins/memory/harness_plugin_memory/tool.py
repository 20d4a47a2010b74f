"""The one tool for notes."""

from collections.abc import Callable
from typing import Any, Literal

from harness_host import Action, Key, Session, Tool, ToolError, in_thread
from harness_plugin_memory.notebook import SHARED, Notebook, clean_name

INDEX = Key[tuple[int, str]]("memory.index")  # in the root's `local`: a turn, and the list of notes as read in it
_NEEDS = {"write": ["name", "text"], "read": ["name"], "edit": ["name", "old"], "search": ["text"], "delete": ["name"]}


class Memory(Tool):
    """Writes, reads, edits, searches and deletes notes."""

    name, effects, lean = "memory", ("write",), False

    def __init__(self, notebook: Callable[[Session], Notebook], shares: bool) -> None:
        self._notebook, self._shares = notebook, shares
        self.description = (
            "Your notes, kept when the conversation is shortened. write saves `text` as `name`, "
            "edit puts `text` in place of `old`, search finds the words of `text`."
        )
        if shares:
            self.description += " Later sessions see those named shared/NAME."

    async def describe(self, arguments: dict[str, Any], session: Session) -> Action:
        """Only a change to a shared note counts as a write, since it can steer every later session."""
        action = arguments["action"]
        if missing := [key for key in _NEEDS[action] if not arguments.get(key)]:
            raise ToolError(f"{action} needs {' and '.join(f'`{key}`' for key in missing)}.")
        if action == "edit" and arguments.get("text") is None:
            raise ToolError("edit needs `text`, which may be empty.")
        if action == "search":
            return Action(["read"])
        name = clean_name(arguments["name"])
        if action == "read":
            return Action(["read"], subjects=[name])
        if not (self._shares and name.startswith(SHARED)):
            return Action([], subjects=[name])
        signed = (("-", arguments.get("old") or ""), ("+", arguments.get("text") or ""))
        lines = (sign + line for sign, text in signed for line in text.splitlines())
        return Action(["write"], subjects=[name], preview="\n".join([f"{action} the note {name}", *lines]))

    async def execute(
        self,
        session: Session,
        action: Literal["write", "read", "edit", "search", "delete"],
        name: str | None = None,
        text: str | None = None,
        old: str | None = None,
    ) -> str:
        notebook = self._notebook(session)
        note = "" if action == "search" else clean_name(name or "")
        try:
            match action:
                case "search":
                    return await in_thread(lambda: "\n".join(notebook.search(text or ""))) or "No matches."
                case "read":
                    return await in_thread(notebook.read, note)
                case "write":
                    await in_thread(notebook.write, note, text or "")
                case "edit":
                    await in_thread(notebook.edit, note, old or "", text or "")
                case "delete":
                    await in_thread(notebook.delete, note)
        except OSError as error:
            raise ToolError(f"Memory could not {action} {note or 'the notes'}: {error.strerror or error}.") from None
        session.root.local.pop(INDEX, None)
        return f"{'Deleted' if action == 'delete' else 'Saved'} {note}."
