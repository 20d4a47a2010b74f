"""The session: where plugins meet the run, and each other."""

from __future__ import annotations

import asyncio
import logging
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from harness_host.journal.calls import CallRecord
from harness_host.journal.journal import Journal
from harness_host.journal.store import Lease
from harness_host.loop import desk, human, model_step
from harness_host.loop.agent import BaseAgent
from harness_host.loop.children import Child, Children
from harness_host.loop.equipment import Equipment
from harness_host.loop.retry import SmartRetry
from harness_host.loop.running import RUNNING
from harness_host.loop.terminator import Terminator
from harness_host.records.errors import SetupError, ToolError
from harness_host.records.events import Decision, Event
from harness_host.records.messages import Message, Model, ModelReply, ModelRequest, unpaired
from harness_host.records.tools import Tool
from harness_host.records.workspace import Executor, FileStore

if TYPE_CHECKING:
    from harness_host.loop.runtime import Runtime

T = TypeVar("T")
Listener = Callable[[Event], None]

log = logging.getLogger("harness_host")


class Session:
    """Any tool, rule, provider or middleware may take this as an argument.

    A sync tool or rule runs in a thread. From there it may read anything, call `append`, `send` and `abort`,
    and reach the async methods through `block_on`.
    """

    equipment: Equipment  # of the agent that is running

    def __init__(
        self, runtime: Runtime, id: str, lease: Lease, deps: Any, parent: Session | None, listener: Listener | None
    ) -> None:
        self.id, self.runtime, self.deps, self.parent = id, runtime, deps, parent
        self.host, self.workspace, self.config = runtime.host, runtime.workspace, runtime.config
        self.limits = self.host.settings.limits
        self.lineage: list[Session] = [self, *(parent.lineage if parent else ())]
        self.root: Session = self.lineage[-1]
        self.local: dict[Any, Any] = {}  # for plugins' scratch values; never stored
        # Paths outside the workspace that file tools and commands may read. Plugins may add to it.
        self.readable: set[Path] = parent.readable if parent else set(runtime.readable)
        self.listener: Listener | None = parent.listener if parent else listener
        self.human = runtime.on_need_human
        self.pausing = False

        self.journal = Journal(runtime.store, lease, id, self._announce)
        self.state = self.journal.state
        self.state.parent = parent.state if parent else None
        if self.host.wrappers["record"]:
            self.journal.rewrite = lambda type, data: self.host.rewrite(self, type, data)
        self.team: list[Equipment] = []
        self.children: Children = Children(self)
        self.retry = SmartRetry(self.host.classifiers, self.config, self.limits)
        self.terminator = Terminator(self.host.conditions)
        self.one_question = asyncio.Lock()
        self._services = dict(runtime.services)
        self._loop, self._thread = asyncio.get_running_loop(), threading.get_ident()

    @property
    def uid(self) -> str:
        """Unlike the session's name, this is never reused, and is safe in a path."""
        return str(self.state.header["uid"])

    @property
    def agent(self) -> BaseAgent:
        return self.equipment.agent

    @property
    def tools(self) -> dict[str, Tool]:
        return self.equipment.tools

    @property
    def model(self) -> Model:
        if not self.equipment.model:
            raise SetupError(f"Agent {self.agent.name} has no model.")
        return self.equipment.model

    @property
    def context_window(self) -> int:
        return self.equipment.context_window

    @property
    def lean(self) -> bool:
        """Whether the model's window is so small that only the basic tools and instructions should be offered."""
        return self.equipment.lean

    @property
    def call(self) -> CallRecord:
        """The call that is being checked or run. Its `key` is stable across retries and resumes."""
        if not (running := RUNNING.get()):
            raise LookupError("No tool call is under way.")
        return running.call

    @property
    def files(self) -> FileStore | None:
        store: FileStore | None = self.service("files")
        return store

    @property
    def executor(self) -> Executor | None:
        executor: Executor | None = self.service("executor")
        return executor

    def service(self, name: str) -> Any:
        """The object that a plugin or the caller offers under this name, or `None`. Children share their root's."""
        if self.parent:
            return self.root.service(name)
        if name not in self._services:
            service = self.host.services.get(name)
            self._services.setdefault(name, service.create(self) if service else None)
        return self._services[name]

    def events(self, type: str) -> Sequence[Event]:
        """The session's events of one type, over all turns, oldest first. It costs no search."""
        return self.state.events.get(type, ())

    def append(self, type: str, data: dict[str, Any]) -> None:
        """Add an event of the plugin's own, typed `plugin.something`, or the public `granted`.

        From a thread this returns once it is stored. On the loop it is stored with the next commit, which for
        a tool is the one that holds its result. Text under the key `notice` is shown in the run's progress.
        """
        if "." not in type and type != "granted":
            raise ValueError(f"a plugin's event type has a dot, as in 'myplugin.{type}'")
        self._add(type, data)

    def send(self, text: str, source: str = "user") -> None:
        """Queue a message for the next model call. It is stored as `append` is."""
        self._add("message_queued", desk.queued(text, source, self.limits))

    def abort(self, detail: str) -> None:
        """End the turn, as `stopped`, once the running calls are done."""
        self._add("abort_requested", {"detail": detail or "The run was aborted."})

    def pause(self) -> None:
        """End the turn, as `interrupted`, after the present step. Nothing is cut short, and it can be resumed."""
        self.root.pausing = True

    async def commit(self) -> None:
        await self.journal.commit()

    async def ask(
        self, message: str, *, kind: Literal["question", "approval"] = "question", preview: str = ""
    ) -> Decision:
        """Ask a human. The answer to a question is the decision's `note`.

        With nobody at hand the run ends as `waiting`, and on resume the tool starts again and gets the decision.
        So only a tool that is safe to repeat may ask; for any other, have a rule return `Ask`.
        """
        call = running.call if (running := RUNNING.get()) else None
        if call and call.in_flight and not self.tools[call.tool].repeatable:
            raise ToolError(f"{call.tool} is unsafe to repeat, so it cannot wait for a human. Use a rule with Ask.")
        if not self.config.enable_hitl:
            return Decision("deny", "No human can be asked: enable_hitl is off.")
        about = ("ask", call.id if call else (self.state.turn, self.state.steps), message, preview)
        fields = {"tool": call.tool, "arguments": call.arguments} if call else {}
        choices = ["approve", "deny", "abort"]
        return await human.ask(self, about, kind=kind, message=message, preview=preview, choices=choices, **fields)

    def request(self) -> ModelRequest:
        """The next step's request, as the history now stands."""
        conversation = self.state.conversation
        options = self.agent.model_options or self.host.settings.model_options
        if options.tool_choice not in (None, "auto", "none") and self.state.stage.steps:
            options = options.model_copy(update={"tool_choice": None})  # forced for ever, it could never answer
        return ModelRequest(
            self.model,
            conversation.system,
            list(conversation.messages),
            conversation.tools,
            options,
            self.limits,
            on_delta=lambda kind, text: self.emit(f"{kind}_delta", {"text": text}),
        )

    async def call_model(self, request: ModelRequest) -> ModelReply:
        """A call outside the history, with middleware and retries, counted in the usage. Give it a `purpose`."""
        if request.purpose == "step":
            raise ValueError("give the request a purpose of its own, such as 'summary'")
        return await model_step.call_model(self, request)

    async def compact(self, messages: Sequence[Message], **facts: Any) -> None:
        """Replace the history that the model sees. The journal keeps the old one; providers restate their notes."""
        if problem := ("calls are open" if self.state.open_calls else unpaired(messages)):
            raise ValueError(f"cannot compact: {problem}")
        kept = {id(message): index for index, message in enumerate(self.state.history)}
        entries = [kept[id(message)] if id(message) in kept else message.to_dict() for message in messages]
        self.journal.add("compacted", {**facts, "messages": entries})
        await model_step.add_notes(self)
        await self.journal.commit()

    async def spawn(
        self,
        agent: BaseAgent,
        task: str,
        *,
        key: str | None = None,
        id: str | None = None,
        timeout: float | None = None,
    ) -> Child:
        """Start a child session in the background, or with `id` give a known child a new turn.

        `key` is by default the present call's. The same key finds the same turn, and continues it if need be.
        """
        return self.children.spawn(agent, task, key or self.call.key, id, timeout)

    def block_on(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """From a sync tool or rule, run one of the async methods and wait for it."""
        if threading.get_ident() == self._thread:
            coroutine.close()
            raise RuntimeError("block_on is for sync tools and rules; here, use await")
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    def bounded(self, text: str, call: CallRecord | None = None) -> str:
        """The head and the tail of a text that is too long for the model."""
        half = self.limits.result_characters // 2
        if len(text) <= self.limits.result_characters:
            return text
        pageable = call and "read_result" in self.tools
        more = f': read_result(id="{call.id}", offset={half}) has them' if call and pageable else ""
        return f"{text[:half]}\n[{len(text) - 2 * half:,} of {len(text):,} characters left out{more}]\n{text[-half:]}"

    def emit(self, type: str, data: dict[str, Any]) -> None:
        """Tell the listener of something that is not stored, such as progress."""
        if self.listener:
            self._tell(Event(self.id, type, data, time.time()))

    # The rest is for the loop.

    def new_key(self, index: int) -> str:
        return f"{self.uid}-{len(self.state.all_calls) + index + 1}"

    def off_the_clock(self) -> AbstractContextManager[None]:
        return running.paused() if (running := RUNNING.get()) else nullcontext()

    async def post(self, type: str, data: dict[str, Any], ref: str) -> None:
        """Add an event that another process may be adding too. Whichever is first counts."""
        await self.journal.commit()
        await desk.post(self.host, self.runtime.store, self.id, type, data, ref)
        await self.journal.refresh()

    def _add(self, type: str, data: dict[str, Any]) -> None:
        async def add_and_commit() -> None:
            self.journal.add(type, data)
            await self.journal.commit()

        if threading.get_ident() == self._thread:
            self.journal.add(type, data)
        else:
            self.block_on(add_and_commit())

    def _announce(self, event: Event, written_here: bool) -> Awaitable[None] | None:
        if self.listener:
            self._tell(event)
        return self.host.notify(event) if written_here and self.host.observers else None

    def _tell(self, event: Event) -> None:
        try:
            assert self.listener
            self.listener(event)
        except Exception as error:
            log.warning("The listener failed on %s: %r", event.type, error)
