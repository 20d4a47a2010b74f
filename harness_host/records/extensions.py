"""The records through which a plugin shapes a whole run."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from harness_host.journal.result import OrchestrationResult
    from harness_host.journal.store import Store
    from harness_host.loop.session import Session
    from harness_host.records.events import Event
    from harness_host.records.messages import ModelReply, ModelRequest, ToolCall
    from harness_host.records.rules import Check, Finding, Rule, Verdict
    from harness_host.records.tools import Action, Tool, ToolResult

Note = str | Mapping[str, str] | None


@dataclass(frozen=True)
class Command:
    """A slash command. `run` is given the session and the text after the name.

    It returns text to show the user or, with `starts_turn`, the task to give the model.
    """

    name: str
    description: str
    run: Callable[[Session, str], str | Awaitable[str]]
    starts_turn: bool = False
    hint: str = ""


class ContextProvider:
    """One capability of an agent. It serves many sessions, so it keeps state in their events or in `session.local`.

    The methods run on the event loop and must be quick. `instructions`, `note`, `open` and `close` may be async.
    """

    name: str = ""
    priority: int = 0  # the lowest comes first in the prompt
    plugin: str = ""

    def open(self, session: Session) -> Awaitable[None] | None:
        """Called first, each time a process takes up the session. May raise `SetupError`."""

    def close(self, session: Session) -> Awaitable[None] | None:
        """Called when the process lets go of the session."""

    def instructions(self, session: Session) -> str | Awaitable[str | None] | None:
        """Text for the system prompt. Asked once, when the session starts."""

    def tools(self, session: Session) -> Iterable[Tool]:
        return ()

    def rules(self, session: Session) -> Iterable[Rule]:
        return ()

    def commands(self, session: Session) -> Iterable[Command]:
        return ()

    def note(self, session: Session) -> Note | Awaitable[Note]:
        """The present state, as one text or by topic. Asked before every model call.

        The host appends a text to the history only if it differs from the last one on its topic, and again
        after a compaction.
        """

    def status(self, session: Session) -> str | None:
        """A few words for a status line."""


class Middleware:
    """Wraps parts of every run. Override only the methods that you need: the others cost nothing."""

    name: str = ""
    priority: int = 0  # the lowest is outermost
    plugin: str = ""

    def open(self, session: Session) -> Awaitable[None] | None:
        """Called when a process has equipped the session's agents, before any turn. May raise `SetupError`."""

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

    def record(self, session: Session | None, type: str, data: dict[str, Any]) -> dict[str, Any]:
        """Rewrite an event's data before it is stored, and so before the model or a listener sees it.

        There is no session for an event from outside a run, such as a decision or a sent message.
        """
        return data


@dataclass
class Observer:
    """Told of each event after its commit, in the process that wrote it. `notify` must be quick, or async."""

    name: str
    notify: Callable[[Event], Awaitable[None] | None]
    plugin: str = ""


@dataclass
class Service:
    """An object that other plugins reach by name, such as "files" or "executor".

    `create` is called at most once for a session, on first use, and returns `None` if it has nothing to offer.
    """

    name: str
    create: Callable[[Session], Any]
    plugin: str = ""


@dataclass
class StoreProvider:
    """Opens journal stores whose URL has the scheme `name`."""

    name: str
    open: Callable[[str], Store]
    plugin: str = ""


@dataclass
class Diagnostic:
    """A line of `harness doctor`. `check` is given the workspace, and returns `Pass`, `Warn` or `Fail`."""

    name: str
    check: Callable[[Path], Verdict]
    plugin: str = ""
