"""Verifier rules, what they are shown and what they can say."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, ClassVar, Literal, get_args, overload

from harness_host.records.errors import SetupError, suggest
from harness_host.records.schemas import wants_session
from harness_host.records.tools import Action, as_tool

if TYPE_CHECKING:
    from harness_host.loop.session import Session

On = Literal["task", "tool_call", "tool_result", "answer", "file"]


@dataclass(frozen=True)
class Check:
    """`value` is the task's or the answer's text, a call's arguments, a result's data, or a file's text."""

    on: On
    value: Any
    tool: str | None = None
    arguments: dict[str, Any] = field(default_factory=dict)
    action: Action | None = None
    data: Any = None  # an answer's structured form
    path: str | None = None
    content: bytes = b""  # a file's bytes
    session: Session | None = None  # absent under `harness check` and `harness backtest`

    @classmethod
    def of_file(cls, path: str, content: bytes, session: Session | None = None) -> Check:
        return cls("file", content.decode("utf-8-sig", "replace"), path=path, content=content, session=session)


@dataclass(frozen=True)
class Verdict:
    """A failed result is put right when the rule passes a later result of the same tool.

    A rule that names a `subject`, such as a file, is stricter: only a pass on that subject will do.
    """

    message: str = ""
    place: str | None = None  # such as "line 3" or "row 12, column B"
    subject: str | None = None
    status: ClassVar[str]


class Pass(Verdict):
    """Like returning `None`, but says what was checked."""

    status = "pass"


class Fail(Verdict):
    status = "fail"


class Warn(Verdict):
    """Shown in the result; the run goes on."""

    status = "warn"


class Unchecked(Verdict):
    """The rule could not tell. Shown in the result; it neither fails nor passes."""

    status = "unchecked"


@dataclass(frozen=True)
class Ask(Verdict):
    """A human decides. With `remember`, they may answer `always`, which the rule itself must then honour."""

    remember: bool = False
    status = "ask"


@dataclass
class Finding:
    """A verdict as it is recorded. `status` is a verdict's, or `error` if the rule raised or timed out."""

    rule: str
    on: str
    status: str
    message: str = ""
    place: str | None = None
    subject: str | None = None
    tool: str | None = None
    step: int = 0
    remember: bool = False
    resolved: bool = False  # a failure that was put right later

    @property
    def failed(self) -> bool:
        return self.status in ("fail", "error")

    def __str__(self) -> str:
        place = ", ".join(filter(None, (self.subject if self.on == "file" else None, self.place)))
        return f"{self.rule}{f' ({place})' if place else ''}: {self.message}".removesuffix(": ")


class Rule:
    """Class form of `@rule`. `check`, sync or async, returns `None`, a verdict or a list of verdicts."""

    name: str = ""
    on: On = "tool_result"
    tools: Collection[str] | None = None  # names or globs; by default, all
    files: Collection[str] | None = None  # globs, for a rule on `file`
    enabled: bool = True  # if not, it waits for `[rules.NAME] enabled = true` or for a flow that names it
    level: Literal["fail", "warn"] = "fail"
    root_only: bool = False  # child agents are not held to it
    live: bool = False  # it needs the session or the workspace, so it cannot be replayed
    needs: Collection[str] = ()  # services, such as "executor"; a run without them does not start
    terms: Collection[str] = ()  # what it was set to enforce; a session does not go on with fewer
    timeout: float | None = None
    passes: Sequence[Any] = ()  # examples, as values or `Check`s, which the conformance command runs
    fails: Sequence[Any] = ()
    plugin: str = ""

    check: Callable[..., Any]

    def fits(self, check: Check) -> bool:
        """Override to leave no finding at all on what is none of the rule's business. It must be quick."""
        return True

    def covers(self, name: str | None) -> bool:
        """Whether the tool or the file of that name is in the rule's scope."""
        if name is None:
            return True
        if self.on != "file":
            return self.tools is None or any(fnmatchcase(name, pattern) for pattern in self.tools)
        path = PurePath(name.lower())
        patterns = ["*"] if self.files is None else [pattern.lower() for pattern in self.files]
        return any(path.match(pattern) or fnmatchcase(path.as_posix(), pattern) for pattern in patterns)

    @cached_property
    def takes_session(self) -> bool:
        return wants_session(self.check)


@overload
def rule(function: Callable[..., Any], /) -> Rule: ...
@overload
def rule(
    *,
    on: On = "tool_result",
    tools: Collection[str] | None = None,
    name: str | None = None,
    files: Collection[str] | None = None,
    fits: Callable[[Check], bool] | None = None,
    enabled: bool = True,
    root_only: bool = False,
    live: bool = False,
    needs: Collection[str] = (),
    timeout: float | None = None,
    passes: Sequence[Any] = (),
    fails: Sequence[Any] = (),
) -> Callable[[Callable[..., Any]], Rule]: ...
def rule(function: Callable[..., Any] | None = None, /, **attributes: Any) -> Any:
    """Make a rule of a function that takes a `Check`. The options are those of `Rule`."""

    def wrap(function: Callable[..., Any]) -> Rule:
        made = Rule()
        for key in attributes.keys() - (known := {*Rule.__annotations__, "fits"}):
            raise SetupError(f"@rule has no option {key!r}. {suggest(key, known)}")
        vars(made).update(name=function.__name__, check=function, __doc__=function.__doc__)
        vars(made).update({key: value for key, value in attributes.items() if value is not None})
        return as_rule(made)

    return wrap(function) if function else wrap


def as_rule(given: Rule | type[Rule]) -> Rule:
    """Accept a rule or its class, and check what it declares: a rule that never applies would look like a pass."""
    made = given() if isinstance(given, type) else given
    if not isinstance(made, Rule) or not hasattr(made, "check"):
        raise SetupError(f"{given!r} is not a rule. Use `@rule`, or a subclass of `Rule` with a `check` method.")
    made.name = made.name or type(made).__name__
    if made.on not in get_args(On):
        raise SetupError(f"Rule {made.name} cannot be on {made.on!r}. {suggest(made.on, get_args(On))}")
    if isinstance(made.tools, str) or isinstance(made.files, str):
        raise SetupError(f"Rule {made.name}: `tools` and `files` take a list of names.")
    if made.tools and not all(isinstance(each, str) for each in made.tools):
        made.tools = [each if isinstance(each, str) else as_tool(each).name for each in made.tools]
    return made
