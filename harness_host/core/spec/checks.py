"""What a rule is shown, and the decorator that makes a rule of a function."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import field
from functools import cached_property
from typing import Any, overload

from harness_host.core.spec.errors import refuse_unknown
from harness_host.core.spec.history import History
from harness_host.core.spec.records import record
from harness_host.core.spec.rules import On, Rule, as_rule
from harness_host.core.spec.session import Session
from harness_host.core.spec.tools import Action
from harness_host.core.spec.workspace import Change


@record(frozen=True)
class Check:
    """One thing for a rule to judge.

    `value` is the task's or the answer's text, a call's arguments, a result's data, or a file's text.
    """

    on: On
    value: Any
    tool: str | None = None
    arguments: dict[str, Any] = field(default_factory=dict)
    action: Action | None = None
    data: Any = None  # an answer's structured form
    path: str | None = None
    content: bytes = b""  # a file's bytes
    session: Session | None = None  # only in a live run
    history: History = field(default_factory=History)  # all that came before; a call is not in its own history
    changes: Sequence[Change] = ()  # the files changed, by any means, since the last completed turn

    @staticmethod
    def of_file(path: str, content: bytes, session: Session | None = None, **so_far: Any) -> "Check":
        """The check of a file. `so_far` may give its `history` and `changes`."""
        check = _FileCheck("file", None, path=path, content=content, session=session, **so_far)
        del vars(check)["value"]
        return check


class _FileCheck(Check):
    @cached_property
    def value(self) -> str:
        """Decoded only for a rule that reads it, since text can take four times the memory of its bytes."""
        return self.content.decode("utf-8-sig", "replace")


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
    needs_history: bool = True,
    needs: Collection[str] = (),
    fields: Collection[str] = (),
    verifies: bool = True,
    timeout: float | None = None,
    passes: Sequence[Any] = (),
    fails: Sequence[Any] = (),
) -> Callable[[Callable[..., Any]], Rule]: ...
def rule(function: Callable[..., Any] | None = None, /, **attributes: Any) -> Any:
    """Make a rule of a function that takes a `Check`. The options are those of `Rule`."""

    def wrap(function: Callable[..., Any]) -> Rule:
        made = Rule()
        refuse_unknown("@rule has no option", attributes, {*Rule.__annotations__, "fits"})
        vars(made).update(name=function.__name__, check=function, __doc__=function.__doc__)
        vars(made).update({key: value for key, value in attributes.items() if value is not None})
        return as_rule(made)

    return wrap(function) if function else wrap
