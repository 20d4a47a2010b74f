"""The rule that refuses calls which the mode does not allow, and the tool that switches mode."""

from typing import Any

from harness_host import Action, Ask, Check, Fail, Rule, Session, Tool, ToolError, suggest
from harness_plugin_mode.modes import Modes


class SetMode(Tool):
    """Lets the model switch mode. `Guard` asks a human before it leaves any mode but `execute`."""

    name, effects, lean = "set_mode", (), False

    def __init__(self, modes: Modes) -> None:
        self._modes = modes
        self.description = (
            f"Switch mode ({', '.join(modes.all)}). Plan mode only reads; to leave it, the user must approve your plan."
        )

    async def describe(self, arguments: dict[str, Any], session: Session) -> Action:
        if session.parent:
            raise ToolError("Only the main agent can switch mode. Say in your answer what you need.")
        if (name := _name(arguments["mode"])) not in self._modes.all:
            raise ToolError(f"There is no mode {name!r}. {suggest(name, self._modes.all)}")
        return Action([], subjects=[name], preview=arguments.get("plan", "").strip() or _plan_so_far(session))

    async def execute(self, session: Session, mode: str, plan: str = "") -> str:
        self._modes.switch(session, _name(mode))
        return f"The mode is now {_name(mode)}."


def _name(given: str) -> str:
    return given.strip().lower()


def _plan_so_far(session: Session) -> str:
    """For a model that gave its plan in a message or as todos, and not in the call."""
    said = (message.text.strip() for message in reversed(session.state.history) if message.role == "assistant")
    todos = (f"- {todo['title']}" for event in session.events("todo.updated")[-1:] for todo in event.data["todos"])
    return "\n".join([next(filter(None, said), ""), *todos]).strip() or "The model gave no plan."


class Guard(Rule):
    """A call has only the effects that the mode allows."""

    name, on, live = "mode", "tool_call", True

    def __init__(self, modes: Modes) -> None:
        self._modes = modes

    def fits(self, check: Check) -> bool:
        return check.session is not None and self._modes.current(check.session) != "execute"

    async def check(self, check: Check) -> Fail | Ask | None:
        assert check.session and check.action
        name = self._modes.current(check.session)
        if refused := sorted(set(check.action.effects).difference(self._modes[name].effects)):
            return Fail(f"{name} mode does not allow {check.tool}, which may {' and '.join(map(_verb, refused))}.")
        if isinstance(check.session.tools.get(check.tool or ""), SetMode) and check.action.subjects[0] != name:
            return Ask(f"Leave {name} mode for {check.action.subjects[0]}?")
        return None


def _verb(effect: str) -> str:
    return {"exec": "run programs", "network": "use the network"}.get(effect, effect)
