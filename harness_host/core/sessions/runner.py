"""The methods that run agents, sync and async."""

from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any, Generic, TypedDict, TypeVar, Unpack, overload

from typing_extensions import TypeForm

from harness_host.core.loop.run import Listener, RunSetup
from harness_host.core.plugins.host import Host
from harness_host.core.sessions.client import SessionClient
from harness_host.core.sessions.opening import open_session, session_name
from harness_host.core.sessions.stream import Stream
from harness_host.core.sessions.turns import OpenSession
from harness_host.core.spec.attachments import Content
from harness_host.core.spec.errors import SetupError, refuse_unknown
from harness_host.core.spec.events import Event
from harness_host.core.spec.history import EarlierMessages
from harness_host.core.spec.messages import Model
from harness_host.core.spec.result import OrchestrationResult, Output
from harness_host.core.spec.session import BaseAgent
from harness_host.core.spec.store import Store
from harness_host.core.util.calling import run_sync

T = TypeVar("T")
Context = Mapping[str, Any] | None

_KEPT_UNNAMED = 100


class OpenOptions(TypedDict, total=False):
    """The options of every method that opens a session."""

    deps: Any  # reaches tools and rules as `session.deps`, and is never stored
    listener: Listener | None  # is given each event
    allow_changes: bool  # go on even without tools or rules that the session began with
    model: Model | str | None  # for this run alone; only a `HarnessAgent` takes this, `tools` and `output_type`
    tools: Iterable[Any]  # added for this run alone


class RunOptions(OpenOptions, total=False):
    """The options of a new turn."""

    history: EarlierMessages  # earlier messages, for a new session
    user: str | None  # who the run is for


class Runner(Generic[Output]):
    """Runs agents in sessions. It holds no state of a run, so one serves many at once, from threads or tasks."""

    def __init__(self, agents: Sequence[BaseAgent], setup: RunSetup) -> None:
        self.agents, self.setup = agents, setup
        self._unnamed: dict[str, None] = {}  # finished sessions in the default store, oldest first

    @property
    def store(self) -> Store:
        return self.setup.store

    @property
    def host(self) -> Host:
        return self.setup.host

    @property
    def sessions(self) -> SessionClient:
        """Lists, follows and manages the sessions in its store."""
        return SessionClient(self.store, host=self.host)

    @asynccontextmanager
    async def open(
        self,
        session: str | None = None,
        *,
        create: bool = True,
        output_type: Any = None,
        **options: Unpack[OpenOptions],
    ) -> AsyncIterator[OpenSession[Output]]:
        """Own a session, with its providers open, for any number of turns. Without `create`, it must exist."""
        refuse_unknown("A run has no option", options, {*RunOptions.__annotations__, "output_type"})
        if stray := options.keys() - OpenOptions.__annotations__.keys():
            raise SetupError(f"`{min(stray)}` is an option of a new turn. Give it to `run`.")
        model, tools = options.get("model"), list(options.get("tools", ()))
        is_varied = model or tools or output_type is not None
        name = session_name(session)
        self._unnamed.pop(name, None)
        async with open_session(
            self.setup,
            self.agents_for_one_run(model, tools, output_type) if is_varied else self.agents,
            name,
            deps=options.get("deps"),
            listener=options.get("listener"),
            create=create,
            allow_changes=options.get("allow_changes", False),
        ) as opened:
            yield opened
        state = opened.session.state
        has_unknown = any(letter.outcome == "unknown" for letter in state.dead_letters.values())
        if session is None and not (self.setup.answerable or state.status == "waiting" or has_unknown):
            await self._forget_oldest(name)

    def agents_for_one_run(self, model: Model | str | None, tools: list[Any], output_type: Any) -> Sequence[BaseAgent]:
        raise SetupError("Only a HarnessAgent takes `model`, `tools` and `output_type` for one run.")

    async def _forget_oldest(self, finished: str) -> None:
        """The default store is in memory, so it keeps only the latest of the sessions that nobody has named."""
        self._unnamed[finished] = None
        for name in list(self._unnamed)[:-_KEPT_UNNAMED]:
            with suppress(SetupError, KeyError):  # another thread has removed it, or taken it up
                del self._unnamed[name]
                await self.sessions.adelete(name)

    @overload
    async def arun(
        self, task: Content, context: Context = None, session: str | None = None, **options: Unpack[RunOptions]
    ) -> OrchestrationResult[Output]: ...
    @overload
    async def arun(
        self,
        task: Content,
        context: Context = None,
        session: str | None = None,
        *,
        output_type: TypeForm[T],
        **options: Unpack[RunOptions],
    ) -> OrchestrationResult[T]: ...
    async def arun(
        self, task: Content, context: Context = None, session: str | None = None, **options: Any
    ) -> OrchestrationResult[Any]:
        """Run a task, in a new session or as the next turn of a known one."""
        history, user = options.pop("history", None) or (), options.pop("user", None)
        async with self.open(session, **options) as opened:
            return await opened.run(task, context, history=history, user=user)

    @overload
    def run(
        self, task: Content, context: Context = None, session: str | None = None, **options: Unpack[RunOptions]
    ) -> OrchestrationResult[Output]: ...
    @overload
    def run(
        self,
        task: Content,
        context: Context = None,
        session: str | None = None,
        *,
        output_type: TypeForm[T],
        **options: Unpack[RunOptions],
    ) -> OrchestrationResult[T]: ...
    def run(
        self, task: Content, context: Context = None, session: str | None = None, **options: Any
    ) -> OrchestrationResult[Any]:
        """As `arun`, from sync code."""
        result: OrchestrationResult[Any] = run_sync(self.arun(task, context, session, **options))
        return result

    async def aresume(
        self, session: str, message: Content | None = None, *, output_type: Any = None, **options: Unpack[OpenOptions]
    ) -> OrchestrationResult[Output]:
        """Continue a session from wherever it stopped. One that has finished just returns its result."""
        async with self.open(session, create=False, output_type=output_type, **options) as opened:
            return await opened.resume(message)

    def resume(
        self, session: str, message: Content | None = None, *, output_type: Any = None, **options: Unpack[OpenOptions]
    ) -> OrchestrationResult[Output]:
        """As `aresume`, from sync code."""
        return run_sync(self.aresume(session, message, output_type=output_type, **options))

    def stream(
        self,
        task: Content,
        context: Context = None,
        session: str | None = None,
        *,
        output_type: Any = None,
        **options: Unpack[RunOptions],
    ) -> Stream[Output]:
        """Run a task as `arun` does, and give its events as they happen."""

        own_listener = options.get("listener")

        async def run(to_stream: Listener) -> OrchestrationResult[Output]:
            def to_both(event: Event) -> None:
                to_stream(event)
                if own_listener:
                    own_listener(event)

            options["listener"] = to_both
            return await self.arun(task, context, session, output_type=output_type, **options)

        return Stream(run)
