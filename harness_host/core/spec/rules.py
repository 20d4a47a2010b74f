"""Verifier rules, and what they can say."""

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal, get_args

from harness_host.core.spec.errors import SetupError, refuse_unknown
from harness_host.core.spec.records import record
from harness_host.core.spec.schemas import wants_session
from harness_host.core.spec.tools import as_tool
from harness_host.core.util.globs import compiled, name_matches, refuse_malformed

On = Literal["task", "tool_call", "tool_result", "answer", "file"]

_LISTED = 20


@record(frozen=True)
class Verdict:
    """What a rule says. A failed result is put right when the rule passes a later result of the same tool.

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
    """The call is refused, or the agent must put the fault right. The model reads the message."""

    status = "fail"


class Warn(Verdict):
    """Shown in the result; the run goes on."""

    status = "warn"


class Unchecked(Verdict):
    """The rule could not tell. Shown in the result; it neither fails nor passes."""

    status = "unchecked"


@record(frozen=True)
class Ask(Verdict):
    """A human decides. With `remember`, they may answer `always`, which the rule itself must then honour."""

    remember: bool = False
    status = "ask"


@record()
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
    approved: bool = False  # a pass that a human gave when the rule asked

    @property
    def failed(self) -> bool:
        return self.status in ("fail", "error")

    def __str__(self) -> str:
        place = ", ".join(filter(None, (self.subject if self.on == "file" else None, self.place)))
        return f"{self.rule}{f' ({place})' if place else ''}: {self.message}".removesuffix(": ")


def list_failures(findings: Iterable[Finding]) -> str:
    """The findings that failed, one a line."""
    lines = list(dict.fromkeys(str(finding) for finding in findings if finding.failed))
    if len(lines) > _LISTED:
        lines[_LISTED:] = [f"and {len(lines) - _LISTED} more"]
    return "\n".join(lines)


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
    needs_history: bool = True  # if it never reads `check.history`, say so, and a caller may spare building one
    needs: Collection[str] = ()  # services, such as "executor"; a run without them does not start
    terms: Collection[str] = ()  # settings that a resumed session must still have
    fields: Collection[str] = ()  # arguments that it reads; a run whose tools lack one does not start
    verifies: bool = True  # whether its pass is evidence about the outcome, and so can make a run `verified`
    timeout: float | None = None
    passes: Sequence[Any] = ()  # examples, as values or `Check`s, which the conformance command runs
    fails: Sequence[Any] = ()
    plugin: str = ""

    check: Callable[..., Any]

    def fits(self, check: Any) -> bool:
        """Override to return false for a `Check` that the rule should leave without a finding. It must be quick."""
        return True

    def covers(self, name: str | None) -> bool:
        """Whether the tool or the file of that name is in the rule's scope."""
        if name is None:
            return True
        if self.on != "file":
            return self.tools is None or any(name_matches(name, pattern) for pattern in self.tools)
        return self.files is None or compiled(tuple(self.files)).matches(name)

    @cached_property
    def takes_session(self) -> bool:
        return wants_session(self.check)

    @property
    def needs_session(self) -> bool:
        """Whether it can be applied only with a session: it is `live`, needs a service or takes the session."""
        return bool(self.live or self.needs or self.takes_session)


@record()
class RuleSource:
    """Rules that can change while a session runs, such as those in a watched folder.

    `load` is given the workspace, if there is one, and is asked before every step, so it must be quick. It returns
    the same list object for as long as nothing has changed. It may raise `SetupError`, which ends the run.
    """

    name: str
    load: Callable[[Path | None], Sequence[Rule]]
    plugin: str = ""


def as_rule(given: Rule | type[Rule]) -> Rule:
    """Accept a rule or its class, and check what it declares: a rule that never applies would look like a pass."""
    made = given() if isinstance(given, type) else given
    if not isinstance(made, Rule) or not hasattr(made, "check"):
        raise SetupError(f"{given!r} is not a rule. Use `@rule`, or a subclass of `Rule` with a `check` method.")
    made.name = made.name or type(made).__name__
    refuse_unknown(f"Rule {made.name} cannot be on", [made.on], get_args(On))
    if isinstance(made.tools, str) or isinstance(made.files, str):
        raise SetupError(f"Rule {made.name}: `tools` and `files` take a list of names.")
    if made.files is not None and made.on != "file":
        raise SetupError(f'Rule {made.name} has `files`, which only a rule on "file" uses. Set on="file".')
    if made.tools is not None and made.on not in ("tool_call", "tool_result"):
        raise SetupError(f"Rule {made.name} has `tools`, which a rule on {made.on!r} does not use. Remove one of them.")
    try:
        refuse_malformed(made.files or ())
    except ValueError as error:
        raise SetupError(f"Rule {made.name}: {error}") from None
    if made.tools and not all(isinstance(each, str) for each in made.tools):
        made.tools = [each if isinstance(each, str) else as_tool(each).name for each in made.tools]
    return made
