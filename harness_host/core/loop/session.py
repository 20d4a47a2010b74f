"""The `Session` that plugins are given. `spec/session.py` says what each member does."""

import asyncio
import logging
import threading
from collections.abc import Coroutine, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Literal, TypeVar, cast

from harness_host.core.journal.posting import queued
from harness_host.core.loop import children, human, model_call, tool_call
from harness_host.core.loop.clock import CALL_CLOCK, off_the_clock
from harness_host.core.loop.run import Run
from harness_host.core.loop.unknown_outcomes import close_letters_of
from harness_host.core.spec import events
from harness_host.core.spec.attachments import Content, Prepared, prepare
from harness_host.core.spec.calls import CallRecord, Outcome
from harness_host.core.spec.endings import Waiting
from harness_host.core.spec.errors import SetupError, ToolError
from harness_host.core.spec.events import Event, EventType
from harness_host.core.spec.failures import Failure, ModelError
from harness_host.core.spec.history import History
from harness_host.core.spec.humans import Decision
from harness_host.core.spec.keys import Key, Scratch
from harness_host.core.spec.messages import Message, Model, ModelReply, ModelRequest, unpaired
from harness_host.core.spec.rules import Finding
from harness_host.core.spec.session import BaseAgent, BoundAgent, Child, Command, ContextProvider, Session
from harness_host.core.spec.tools import Tool
from harness_host.core.spec.workspace import EXECUTOR, FILES, Executor, FileStore
from harness_host.core.util.calling import resolved
from harness_host.core.util.text import head_and_tail

T = TypeVar("T")

log = logging.getLogger("harness_host")

_APPENDABLE = (events.GRANTED.name, events.PLAN_MADE.name)


class LiveSession(Session):
    def __init__(self, run: Run, deps: Any, open_child: children.OpenChild) -> None:
        setup, parent = run.setup, run.parent.session if run.parent else None
        self.id, self.deps, self.workspace, self.state = run.id, deps, setup.workspace, run.state
        self.host, self.store, self.config, self.limits = run.host, setup.store, run.config, run.limits
        self.parent, self.lineage = parent, [self, *(parent.lineage if parent else ())]
        self.root = self.lineage[-1]
        self.local = Scratch()
        self.readable = parent.readable if parent else set(setup.readable)
        self.is_standalone = setup.origin is not None
        self._run, self._open_child = run, open_child
        self._services = dict(setup.services)
        self._creating = threading.RLock()
        self._loop, self._thread = asyncio.get_running_loop(), threading.get_ident()

    @property
    def private_paths(self) -> Sequence[Path]:
        return [self.host.home, *self.store.files]

    @property
    def uid(self) -> str:
        return self.state.header["uid"]

    @property
    def user(self) -> str | None:
        return self.root.state.user

    @property
    def agents(self) -> Sequence[BoundAgent]:
        return self._run.agents

    @property
    def agent(self) -> BaseAgent:
        return self._run.bound.agent

    @property
    def has_model(self) -> bool:
        return self._run.bound.model is not None

    @property
    def model(self) -> Model:
        if not (model := self._run.bound.model):
            raise SetupError(f"Agent {self.agent.name} has no model.")
        return model

    @property
    def context_window(self) -> int:
        return self._run.bound.context_window

    @property
    def lean(self) -> bool:
        return self._run.bound.lean

    @property
    def tools(self) -> Mapping[str, Tool]:
        return self._run.bound.tools

    @property
    def providers(self) -> Sequence[ContextProvider]:
        return self._run.bound.providers

    @property
    def call(self) -> CallRecord:
        if not (call := _present_call()):
            raise LookupError("No tool call is under way.")
        return call

    @property
    def history(self) -> History:
        return self._run.history(without=_present_call())

    # Services

    @property
    def files(self) -> FileStore | None:
        return cast(FileStore | None, self.service(FILES))

    @property
    def executor(self) -> Executor | None:
        return cast(Executor | None, self.service(EXECUTOR))

    def service(self, key: Key[Any] | str, /) -> Any:
        name = key if isinstance(key, str) else key.name
        if self.parent:
            return self.root.service(name)
        if name not in self._services:
            with self._creating:
                if name not in self._services:
                    service = self._run.host.services.get(name)
                    self._services[name] = service.create(self) if service else None
        return self._services[name]

    async def close_services(self) -> None:
        """The latest first, since it may use the others. Those that the caller gave are the caller's to close."""
        for name, service in reversed(list(self._services.items())):
            close = getattr(service, "aclose", None) or getattr(service, "close", None)
            if callable(close) and name not in self._run.setup.services:
                try:
                    await resolved(close())
                except Exception as error:  # the run's result must still reach the caller
                    log.warning("Service %s failed to close: %r", name, error)

    def commands(self) -> dict[str, Command]:
        return {command.name: command for provider in self.providers for command in provider.commands(self)}

    # Events

    def events(self, type: EventType[Any] | str) -> Sequence[Event]:
        return self.state.events.get(type if isinstance(type, str) else type.name, ())

    def append(self, type: EventType[Any] | str, data: Any) -> None:
        type = EventType(type) if isinstance(type, str) else type
        if "." not in type.name and type.name not in _APPENDABLE:
            raise ValueError(f"a plugin's event type has a dot, as in 'myplugin.{type.name}'")
        self._add(type, data)

    async def commit(self, *, sync: bool = False) -> None:
        await self._run.journal.commit(sync=sync)

    def cleaned(self, type: str, data: dict[str, Any]) -> dict[str, Any]:
        return self._run.middleware.record(self, type, data)

    def progress(self, text: str) -> None:
        if self._run.listener:
            call = _present_call()
            data = events.Progress(text=text, call=call.id if call else None)
            shown = self.cleaned(events.PROGRESS.name, dict(data))
            self._loop.call_soon_threadsafe(self._run.emit, events.PROGRESS, cast(events.Progress, shown))

    def send(self, text: Content, source: str = "user") -> None:
        self.queue(text, source, by_plugin=True)

    def queue(self, content: Content, source: str, *, by_plugin: bool) -> None:
        message = prepare("message", content, self.limits)
        self.store_attachments(message)
        data = queued(message, source)
        if by_plugin and source == "user":
            data["by_plugin"] = True
        self._add(events.MESSAGE_QUEUED, data)

    def store_attachments(self, message: Prepared) -> None:
        for digest, stored in message.files.items():
            if digest not in self.state.attachments:
                self._add(events.ATTACHMENT_STORED, stored)

    def abort(self, detail: str) -> None:
        self._add(events.ABORT_REQUESTED, {"detail": detail or "The run was aborted."})

    def fail(self, reason: str, detail: str) -> None:
        self._add(events.ABORT_REQUESTED, {"detail": detail, "fails_as": reason})

    def pause(self) -> None:
        self._run.root.pausing = True

    def _add(self, type: EventType[Any], data: Any) -> None:
        async def add_and_commit() -> None:
            self._run.journal.add(type, data)
            await self._run.journal.commit()

        if threading.get_ident() == self._thread:
            self._run.journal.add(type, data)
        else:
            self.block_on(add_and_commit())

    # Humans and rules

    async def ask(
        self,
        message: str,
        *,
        kind: Literal["question", "approval"] = "question",
        preview: str = "",
        wait: bool = True,
    ) -> Decision:
        run, call = self._run, _present_call()
        if wait and call and call.in_flight and not call.repeatable:
            raise ToolError(f"{call.tool} is unsafe to repeat, so it cannot wait for a human. Use a rule with Ask.")
        if not self.config.enable_hitl:
            return Decision("deny", "No human can be asked: enable_hitl is off.")
        about = ("ask", call.id if call else (self.state.turn, self.state.steps), message, preview)
        fields = {"tool": call.tool, "arguments": call.arguments} if call else {}
        choices = ["approve", "deny", "abort"]
        try:
            return await human.ask(run, about, kind=kind, message=message, preview=preview, choices=choices, **fields)
        except Waiting:
            if wait:
                raise
        await human.withdraw(run, [run.root.state.requests[human.request_id(run, about)]])
        return Decision("deny", "No human is at hand.")

    async def ask_about_failure(self, call: CallRecord) -> Literal["retry", "skip"] | None:
        run = self._run
        is_reachable = run.root.human or run.setup.answerable or call.outcome == Outcome.UNKNOWN
        if not (self.config.enable_hitl and is_reachable):
            return None
        decision = await human.ask(
            run,
            ("failure", call.id),
            kind="failure",
            choices=["retry", "skip", "abort"],
            message=f"{call.tool} did not succeed. {call.error}",
            call=call.id,
            tool=call.tool,
            arguments=call.arguments,
        )
        if decision.choice == "retry":
            return "retry"
        await close_letters_of(run, call, "A human skipped the step.")
        return "skip"

    async def objections(self, tool: str, arguments: dict[str, Any]) -> list[Finding]:
        return await tool_call.objections(self._run, tool, arguments)

    # The model

    async def ask_model(self, prompt: str, *, system: str = "", purpose: str = "question") -> str:
        request = ModelRequest(self.model, system, [Message("user", prompt)], limits=self.limits, purpose=purpose)
        reply = await self.call_model(request)
        if reply.stop != "end" or not reply.message.text.strip():
            raise ModelError(Failure(message=f"The model gave no whole reply to the {purpose}."))
        return reply.message.text.strip()

    def request(self) -> ModelRequest:
        return model_call.next_request(self._run)

    async def call_model(self, request: ModelRequest) -> ModelReply:
        if request.purpose == "step":
            raise ValueError("give the request a purpose of its own, such as 'summary'")
        return await model_call.call_aside(self._run, request)

    async def compact(self, messages: Sequence[Message], **facts: Any) -> None:
        if problem := ("calls are open" if self.state.open_calls else unpaired(messages)):
            raise ValueError(f"cannot compact: {problem}")
        kept = {id(message): index for index, message in enumerate(self.state.history)}
        entries = [kept[id(message)] if id(message) in kept else message.to_dict() for message in messages]
        self._run.journal.add(events.COMPACTED, cast(events.Compacted, {**facts, "messages": entries}))
        await model_call.add_notes(self._run)
        await self.commit()

    # Children

    async def spawn(
        self,
        agent: BaseAgent,
        task: str,
        *,
        key: str | None = None,
        id: str | None = None,
        timeout: float | None = None,
    ) -> Child:
        return children.spawn(self._run, self._open_child, agent, task, key or self.call.key, id, timeout)

    def child(self, id: str) -> Child | None:
        return self._run.children.get(id)

    # Helpers

    def block_on(self, coroutine: Coroutine[Any, Any, T]) -> T:
        if threading.get_ident() == self._thread:
            coroutine.close()
            raise RuntimeError("block_on is for sync tools and rules; here, use await")
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    def bounded(self, text: str) -> str:
        return head_and_tail(text, self.limits.result_characters)

    def off_the_clock(self) -> AbstractContextManager[None]:
        return off_the_clock()


def _present_call() -> CallRecord | None:
    return clock.call if (clock := CALL_CLOCK.get()) else None
