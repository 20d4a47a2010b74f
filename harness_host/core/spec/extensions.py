"""The records through which a plugin shapes a whole run."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from harness_host.core.spec.checks import Check
from harness_host.core.spec.events import Event
from harness_host.core.spec.keys import Key
from harness_host.core.spec.messages import ModelReply, ModelRequest, ToolCall
from harness_host.core.spec.records import record
from harness_host.core.spec.result import OrchestrationResult
from harness_host.core.spec.rules import Finding, Rule, Verdict
from harness_host.core.spec.session import Session
from harness_host.core.spec.store import Store
from harness_host.core.spec.tools import Action, ToolResult


class Middleware:
    """Wraps parts of every run. Override only the methods that you need: the others cost nothing."""

    name: str = ""
    priority: int = 0  # the lowest is outermost
    plugin: str = ""

    def open(self, session: Session) -> Awaitable[None] | None:
        """Called when a process has set up the session's agents, before any turn. May raise `SetupError`."""

    async def run(
        self, session: Session, call_next: Callable[[], Awaitable[OrchestrationResult]]
    ) -> OrchestrationResult:
        """Around a turn, once it has started or resumed."""
        return await call_next()

    async def model(
        self, session: Session, request: ModelRequest, call_next: Callable[[ModelRequest], Awaitable[ModelReply]]
    ) -> ModelReply:
        """Around a model call and its retries. `call_next` raises `ModelError` once they have run out."""
        return await call_next(request)

    async def describe(
        self, session: Session, call: ToolCall, call_next: Callable[[ToolCall], Awaitable[Action]]
    ) -> Action:
        """Around a tool's description of a call. Middleware that changes a call in `tool` changes it here too."""
        return await call_next(call)

    async def tool(
        self, session: Session, call: ToolCall, call_next: Callable[[ToolCall], Awaitable[ToolResult]]
    ) -> ToolResult:
        """Around each attempt of a call that the rules have let through, before its result is stored."""
        return await call_next(call)

    async def rule(
        self, session: Session, rule: Rule, check: Check, call_next: Callable[[Rule, Check], Awaitable[list[Finding]]]
    ) -> list[Finding]:
        """Around each rule that applies. `call_next` raises what the rule raises, and the rule has then not passed."""
        return await call_next(rule, check)

    async def try_again(self, session: Session, reason: str, error: str) -> str | None:
        """Asked when a turn is about to fail its rules. Return a text to start the turn afresh, or `None`.

        The first text counts. The agents then get the task and that text, with none of the failed attempt in their
        history, and the failures no longer stand. So first undo all that the attempt did.
        """
        return None

    def record(self, session: Session | None, type: str, data: dict[str, Any]) -> dict[str, Any]:
        """Rewrite an event's data before it is stored, and so before the model or a listener sees it.

        There is no session for an event from outside a run, such as a decision or a sent message.
        """
        return data


@record()
class Observer:
    """Told of each event after its commit, in the process that wrote it. `notify` must be quick, or async."""

    name: str
    notify: Callable[[Event], Awaitable[None] | None]
    plugin: str = ""


@record()
class Service:
    """An object that other plugins reach by name, such as "files" or "executor".

    `create` is called at most once for a session, on first use, and returns `None` if it has nothing to offer.
    When the process lets go of the session, the object's `aclose` or `close` method is called, if it has one.
    """

    name: str
    create: Callable[[Session], Any]
    plugin: str = ""

    def __init__(self, name: Key[Any] | str, create: Callable[[Session], Any], plugin: str = "") -> None:
        self.name, self.create, self.plugin = name if isinstance(name, str) else name.name, create, plugin


@record()
class StoreProvider:
    """Opens journal stores whose URL has the scheme `name`."""

    name: str
    open: Callable[[str], Store]
    plugin: str = ""


@record()
class Diagnostic:
    """A line of `harness doctor`. `check` is given the workspace, and returns `Pass`, `Warn` or `Fail`."""

    name: str
    check: Callable[[Path], Verdict]
    plugin: str = ""
