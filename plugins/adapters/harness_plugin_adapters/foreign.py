"""What all adapted tools share: their schema, their session, their approval and their results."""

import inspect
import re
from collections.abc import Awaitable, Callable, Iterable
from contextvars import ContextVar
from typing import Any

from harness_host import (
    Action,
    Ask,
    Check,
    Image,
    Middleware,
    Rule,
    Session,
    Tool,
    ToolCall,
    ToolError,
    ToolResult,
    digest,
)

APPROVAL = "declared_approval"  # the name of the permission, and of the rule

_SESSION: ContextVar[Session] = ContextVar("adapters_session")
_IMAGE = re.compile(r"data:(image/(?:png|jpeg|gif|webp));base64,(.*)", re.S)


class ForeignTool(Tool):
    """Another framework's tool. Unless a subclass knows better, it has every effect and is never repeated."""

    def __init__(self, name: str, description: str | None, schema: dict[str, Any]) -> None:
        self.name, self.description = valid_name(name), description or name
        self.input_schema = {"type": "object", "properties": {}, **schema}

        async def execute(**arguments: Any) -> Any:
            return await self.run(arguments, _SESSION.get())

        if not schema.get("additionalProperties"):
            # With no `**` in the signature, the host refuses an argument that the schema hides from the model.
            execute.__signature__ = inspect.Signature()  # type: ignore[attr-defined]
        self.execute = execute

    async def describe(self, arguments: dict[str, Any], session: Session) -> Action:
        if session.host.settings_of("adapters") is None:
            raise ToolError(f"{self.name} needs the plugin adapters, which this run does not have.")
        return Action(
            self.declared_effects, permissions=[APPROVAL] if await self.needs_approval(arguments, session) else []
        )

    async def needs_approval(self, arguments: dict[str, Any], session: Session) -> bool:
        """Whether the tool wants a human to approve this call. Raises `ToolError` if it is switched off."""
        return False

    async def run(self, arguments: dict[str, Any], session: Session) -> Any:
        """Call the tool as its own framework would."""
        raise NotImplementedError


class SessionOfCall(Middleware):
    """Gives an adapted tool its session. It cannot be a parameter, since the tool may have one of that name."""

    name = "adapters"

    async def tool(
        self, session: Session, call: ToolCall, call_next: Callable[[ToolCall], Awaitable[ToolResult]]
    ) -> ToolResult:
        token = _SESSION.set(session)
        try:
            return await call_next(call)
        finally:
            _SESSION.reset(token)


class DeclaredApproval(Rule):
    """Asks about a call whose tool wants approval, for an agent that has no `approval` rule to ask."""

    name, on, needs_history = APPROVAL, "tool_call", False
    live = True  # only a run asks a tool for its permissions

    def fits(self, check: Check) -> bool:
        return bool(check.action and check.action.permissions)

    async def check(self, check: Check) -> Ask | None:
        assert check.action
        if APPROVAL not in check.action.permissions or (check.session and _has_approval_rule(check.session)):
            return None
        return Ask(f"Allow {check.tool}? The tool says that it needs approval.")


def _has_approval_rule(session: Session) -> bool:
    return any(rule.name == "approval" for each in session.agents if each.agent is session.agent for rule in each.rules)


def valid_name(name: str) -> str:
    """The name, in characters that every model takes."""
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    return plain if name.isascii() and len(plain) <= 64 else f"{plain[:55]}_{digest(name)[:8]}"


def image_at(url: str | None) -> Image | str:
    """The image in a `data:` URL. For any other address, a line that names it; nothing is fetched."""
    if found := _IMAGE.fullmatch(url or ""):
        return Image(found[1], found[2])
    return f"[A file at {url}]" if url and not url.startswith("data:") else "[A file, which cannot be shown]"


def result_of(parts: Iterable[str | Image]) -> ToolResult:
    """One result from pieces of text and images."""
    parts = list(parts)
    text = "\n".join(part for part in parts if isinstance(part, str))
    return ToolResult(data=text, images=[part for part in parts if isinstance(part, Image)])
