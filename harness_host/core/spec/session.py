"""The session, where plugins meet the run, and the agents and providers that work in it.

These types refer to each other, so they share a file.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import field
from pathlib import Path
from typing import Any, Literal, Protocol, TypeVar, overload

from harness_host.core.spec.attachments import Content
from harness_host.core.spec.calls import CallRecord
from harness_host.core.spec.config import Limits, LoopConfig, ModelOptions
from harness_host.core.spec.errors import SetupError, refuse_unknown
from harness_host.core.spec.events import ChildReport, Data, Event, EventType
from harness_host.core.spec.history import History
from harness_host.core.spec.host import HostView
from harness_host.core.spec.humans import Decision
from harness_host.core.spec.keys import Key, Scratch
from harness_host.core.spec.messages import Message, Model, ModelReply, ModelRequest
from harness_host.core.spec.moves import Move, PlannedCall
from harness_host.core.spec.records import record
from harness_host.core.spec.rules import Finding, Rule, as_rule
from harness_host.core.spec.state import LoopState
from harness_host.core.spec.store import Store
from harness_host.core.spec.tools import Tool, as_tool
from harness_host.core.spec.workspace import Executor, FileStore

T = TypeVar("T")
Note = str | Mapping[str, str] | None
ToolLike = Tool | Callable[..., Any] | str


class Session(Protocol):
    """All that a plugin can know of a run, or do to it. Any tool, rule, provider or middleware may take one.

    A sync tool or rule runs in a thread. From there it may read anything and call the methods that are not async,
    and it reaches the async ones through `block_on`.
    """

    id: str  # its name
    workspace: Path | None
    deps: Any  # the caller's own object; never stored
    host: HostView
    store: Store
    config: LoopConfig
    limits: Limits
    state: LoopState
    parent: Session | None
    root: Session  # itself, unless it is a child
    lineage: Sequence[Session]  # itself, and then its ancestors
    local: Scratch  # lasts while this process has the session open
    readable: set[Path]  # paths outside the workspace that file tools and commands may read; plugins may add to it
    is_standalone: bool  # whether the process is `harness` itself, and not an application that embeds it

    @property
    def private_paths(self) -> Sequence[Path]:
        """The harness's own data, which no tool may touch."""

    @property
    def uid(self) -> str:
        """Unlike the session's name, this is never reused, and is safe in a path."""

    @property
    def user(self) -> str | None:
        """Who the run is for, as the caller said with `user=`."""

    @property
    def agents(self) -> Sequence[BoundAgent]:
        """Every agent of the run, in order. While providers are being opened, only those set up so far."""

    @property
    def agent(self) -> BaseAgent:
        """The agent that is running. The next six members are its."""

    @property
    def has_model(self) -> bool:
        """False for a pipeline."""

    @property
    def model(self) -> Model:
        """Raises `SetupError` if the agent has none."""

    @property
    def context_window(self) -> int: ...

    @property
    def lean(self) -> bool:
        """Whether the `lean` setting applies, so that the prompt should be kept short."""

    @property
    def tools(self) -> Mapping[str, Tool]: ...

    @property
    def providers(self) -> Sequence[ContextProvider]: ...

    @property
    def call(self) -> CallRecord:
        """The call that is being checked or run. Its `key` is the same across retries and resumes."""

    @property
    def history(self) -> History:
        """The calls and messages so far, as rules see them."""

    @property
    def files(self) -> FileStore | None:
        """The workspace's files, within its bounds."""

    @property
    def executor(self) -> Executor | None:
        """Runs commands in the workspace's sandbox."""

    @overload
    def service(self, key: Key[T], /) -> T | None: ...
    @overload
    def service(self, key: str, /) -> Any: ...
    def service(self, key: Key[Any] | str, /) -> Any:
        """The object that a plugin or the caller offers under this name, or `None`. Children share their root's."""

    def commands(self) -> dict[str, Command]:
        """The slash commands that the agent's providers offer, by name."""

    @overload
    def events(self, type: EventType[Data]) -> Sequence[Event[Data]]: ...
    @overload
    def events(self, type: str) -> Sequence[Event]: ...
    def events(self, type: EventType[Any] | str) -> Sequence[Event]:
        """The session's events of one type, over all turns, oldest first. It costs no search."""

    @overload
    def append(self, type: EventType[Data], data: Data) -> None: ...
    @overload
    def append(self, type: str, data: dict[str, Any]) -> None: ...
    def append(self, type: EventType[Any] | str, data: Any) -> None:
        """Add an event of the plugin's own, named `plugin.something`; or the host's `granted` or `plan_made`.

        From a thread this returns once it is stored. On the event loop it is stored with the next commit, which
        for a tool is the one that holds its result. Every front end shows the text under the key `notice`.
        """

    async def commit(self, *, sync: bool = False) -> None:
        """Store what was appended. With `sync`, it survives a power cut."""

    def cleaned(self, type: str, data: dict[str, Any]) -> dict[str, Any]:
        """`data` as this session's journal would store it, such as with secrets redacted."""

    def progress(self, text: str) -> None:
        """Show the user how the present call is getting on. The text is not stored, and the model does not see it."""

    def send(self, text: Content, source: str = "user") -> None:
        """Queue a message for the next model call. It is stored as `append` is."""

    def abort(self, detail: str) -> None:
        """End the turn, as `stopped`, once the running calls are done."""

    def fail(self, reason: str, detail: str) -> None:
        """End the turn, as `failed` with this reason, once the running calls are done."""

    def pause(self) -> None:
        """End the turn, as `interrupted`, after the present step. Nothing is cut short, and it can be resumed."""

    async def ask(
        self,
        message: str,
        *,
        kind: Literal["question", "approval"] = "question",
        preview: str = "",
        wait: bool = True,
    ) -> Decision:
        """Ask a human. The answer to a question is the decision's `note`.

        With nobody at hand the run ends as `waiting`, and on resume the tool starts again and gets the decision.
        So only a tool that is safe to repeat may wait. With `wait=False`, any tool may ask, and gets `deny` if
        nobody is at hand.
        """

    async def ask_about_failure(self, call: CallRecord) -> Literal["retry", "skip"] | None:
        """Ask a human what to do about an agent's planned call that failed. `None` if nobody could ever answer."""

    async def objections(self, tool: str, arguments: dict[str, Any]) -> list[Finding]:
        """What the rules would say against this call by the agent. Nothing is run, recorded or asked."""

    async def ask_model(self, prompt: str, *, system: str = "", purpose: str = "question") -> str:
        """The model's reply to one prompt, outside the history. Raises `ModelError` if it gives none."""

    def request(self) -> ModelRequest:
        """The next step's request, as the history now stands."""

    async def call_model(self, request: ModelRequest) -> ModelReply:
        """A call outside the history, with middleware and retries, counted in the usage. Give it a `purpose`."""

    async def compact(self, messages: Sequence[Message], **facts: Any) -> None:
        """Replace the history that the model sees. The journal keeps the old one; providers restate their notes."""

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

    def child(self, id: str) -> Child | None:
        """The child of that name, if this process has spawned it in the present turn."""

    def block_on(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """From a sync tool or rule, run one of the async methods and wait for it."""

    def bounded(self, text: str) -> str:
        """The head and the tail of a text that is too long for the model."""

    def off_the_clock(self) -> AbstractContextManager[None]:
        """Time that is spent inside this block does not count towards the present call's timeout."""


class Child(Protocol):
    """A handle on one turn of a child session."""

    id: str
    key: str

    @property
    def done(self) -> bool: ...

    @property
    def report(self) -> ChildReport:
        """How it stands now."""

    async def wait(self, timeout: float | None = None) -> ChildReport:
        """The report, once the child has ended or the time is up. If it waits for a human, so does the parent."""

    async def cancel(self) -> None:
        """End the child for good: a resume of the parent does not continue it."""

    async def interrupt(self) -> None:
        """Stop the child at once, in a state from which it can be resumed."""


@record(frozen=True)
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
    # It constrains the agent, as approval does. `use=` cannot leave it out, and a flow's model-driven agents get it.
    guards: bool = False
    inherited: bool = True  # whether an agent that stands in for this one, as a background agent does, has it too
    plugin: str = ""

    def open(self, session: Session) -> Awaitable[None] | None:
        """Called first, each time a process takes up the session. May raise `SetupError`."""

    def close(self, session: Session) -> Awaitable[None] | None:
        """Called when the process lets go of the session."""

    def instructions(self, session: Session) -> str | Awaitable[str | None] | None:
        """Text for the system prompt. Asked once, when the session starts."""

    def tools(self, session: Session) -> Iterable[Tool]:
        """Its own tools. Asked when the session is opened."""
        return ()

    def rules(self, session: Session) -> Iterable[Rule]:
        """Its own rules, which bind this agent and its children. Asked when the session is opened, after `tools`."""
        return ()

    def commands(self, session: Session) -> Iterable[Command]:
        """Its slash commands. Asked whenever a front end needs them."""
        return ()

    def calls(self, session: Session) -> Sequence[PlannedCall]:
        """Calls to make before the model's next step, under the same rules and approval as its own.

        Asked before every step. Their records are in `session.state.all_calls`, and not in the model's history.
        """
        return ()

    def note(self, session: Session) -> Note | Awaitable[Note]:
        """The present state, as one text or by topic. Asked before every model call.

        The host appends a text to the history only if it differs from the last one on its topic, and again
        after a compaction.
        """

    def before_answer(self, session: Session) -> None:
        """Called when the agent has answered and its children have ended. A message sent now makes it answer again."""

    def status(self, session: Session) -> str | None:
        """A few words for a status line."""


class BaseAgent:
    """The base of every kind of agent. It holds no state of a run.

    A tool, a rule or a provider may be given by its installed name.
    """

    max_steps: int | None = None
    context_window: int | None = None
    model_options: ModelOptions | None = None
    output_schema: dict[str, Any] | None = None  # JSON Schema of its final answer
    positions: Sequence[str] = ()  # of its fixed steps; a turn does not resume without them
    for_turn: Sequence[str] = ()  # the tools that were given for one run, and that later turns may lack
    has_everything = False  # whether every installed provider is part of it

    def __init__(
        self,
        name: str,
        tools: Iterable[ToolLike] = (),
        system_prompt: str = "",
        *,
        rules: Iterable[Rule | str] = (),
        providers: Iterable[ContextProvider | str] = (),
        description: str = "",
    ) -> None:
        self.name, self.system_prompt, self.description = name, system_prompt, description
        self.tools = [each if isinstance(each, str) else as_tool(each) for each in tools]
        self.rules = [each if isinstance(each, str) else as_rule(each) for each in rules]
        self.providers = [each() if isinstance(each, type) else each for each in providers]
        if wrong := [each for each in self.providers if not isinstance(each, ContextProvider | str)]:
            raise SetupError(f"{wrong[0]!r} is not a context provider. Use a subclass of `ContextProvider`.")
        self.fallback_names: dict[str, list[str]] = {}

    async def decide(self, session: Session) -> Move | None:
        """The agent's next move, or `None` to ask the model."""
        return None

    def choose_model(self, host: HostView) -> Model | None:
        return None

    def choose_providers(self, session: Session) -> list[ContextProvider]:
        return [installed("context provider", each, session.host.providers) for each in self.providers]

    def choose_tools(self, session: Session) -> list[Tool]:
        return [installed("tool", each, session.host.tools) for each in self.tools]

    def instructions(self, session: Session) -> str:
        return self.system_prompt

    def answer_data(self, session: Session, text: str) -> Any:
        """The structured form of the model's answer."""
        return text

    def output(self, answer: str) -> Any:
        """The result's `output`, for an answer that was accepted."""
        return None


@record()
class BoundAgent:
    """An agent with the model, providers, tools and rules that it has in one session."""

    agent: BaseAgent
    model: Model | None = None
    context_window: int = 128_000
    lean: bool = False
    providers: list[ContextProvider] = field(default_factory=list)
    tools: dict[str, Tool] = field(default_factory=dict)
    owners: dict[str, str] = field(default_factory=dict)  # the plugin of each tool
    rules: Iterable[Rule] = ()


def installed(kind: str, wanted: T | str, available: Mapping[str, T]) -> T:
    if not isinstance(wanted, str):
        return wanted
    refuse_unknown(f"No plugin provides the {kind}", [wanted], available)
    return available[wanted]
