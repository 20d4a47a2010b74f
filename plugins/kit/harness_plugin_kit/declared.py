"""What all declared rules share: their scope, `when`, and how they refuse."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

from harness_host import Ask, Check, Fail, Rule, Verdict, from_json
from harness_plugin_kit.declaration import Declaration

if TYPE_CHECKING:
    from harness_plugin_kit.expressions import Expressions

_READS_HISTORY = re.compile(r"\b(calls|last|user_messages?)\b")
_SPEAKERS = {"user", "agent", "call"}


class EvaluationError(Exception):
    """An expression has no value for this check, as when it reads a key that is absent."""


def structured(value: Any) -> Any:
    """A text that holds a JSON object or array, parsed. A transcript cannot tell the two apart, so no rule does."""
    with suppress(ValueError, RecursionError):
        if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
            return from_json(value)
    return value


def is_conversation(example: Any) -> bool:
    """Whether one of a rule's examples is a list of turns, and not a bare value."""
    turns = example if isinstance(example, list) else []
    return bool(turns) and all(isinstance(turn, dict) and _SPEAKERS & turn.keys() for turn in turns)


class DeclaredRule(Rule):
    """A rule made of a table. Making one is cheap: what needs a library is compiled on first use."""

    needs_history = False

    def __init__(self, name: str, declaration: Declaration) -> None:
        self.name, self.on, self.declaration = name, declaration.subject, declaration
        self.files, self.tools, self.timeout = declaration.files, declaration.tools, declaration.timeout
        self.enabled, self.level = declaration.enabled, "warn" if declaration.level == "warn" else "fail"
        self.root_only = self.on in ("task", "answer")  # a child's task and answer are not the run's
        self.fields = [declaration.field] if declaration.field else []
        self.passes, self.fails = self._examples(declaration.passes), self._examples(declaration.fails)
        self._sources = {key: source for key in ("when", "expect") if (source := getattr(declaration, key))}
        if self._sources and _READS_HISTORY.search(" ".join([*self._sources.values(), *declaration.let.values()])):
            self.needs_history = True

    def _examples(self, examples: Sequence[Any]) -> list[Any]:
        key = self.declaration.field
        return [{key: each} if key and not is_conversation(each) else each for each in examples]

    @cached_property
    def expressions(self) -> "Expressions":
        """The rule's `when` and `expect`, compiled."""
        from harness_plugin_kit.expressions import Expressions

        return Expressions(self.name, self.on, self._sources, self.declaration.let)

    def compile(self) -> None:
        """Do now what the first check would, and raise `SetupError` for a faulty expression or schema."""
        if self._sources:
            _ = self.expressions

    def tools_read(self) -> list[str]:
        """The names or globs of the tools whose earlier calls the rule looks for."""
        return self.expressions.globs if self._sources else []

    def fits(self, check: Check) -> bool:
        try:
            return not self.declaration.when or self.expressions.holds("when", check)
        except EvaluationError:  # a condition that cannot be decided must not let the call through
            return True

    def refusal(self, detail: str, place: str | None = None) -> Verdict:
        """The verdict against a check: the declared message, and then `detail`."""
        verdict = Ask if self.declaration.level == "ask" else Fail
        return verdict(f"{self.declaration.message} {detail}".strip(), place)
