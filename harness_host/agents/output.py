"""`output_type`: tells the model the form of its answer, and holds it to that."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from harness_host.core.sessions.terms import OUTPUT_RULE
from harness_host.core.spec.checks import Check
from harness_host.core.spec.errors import SetupError
from harness_host.core.spec.rules import Fail, Rule
from harness_host.core.spec.session import ContextProvider, Session
from harness_host.core.util.text import json_values, to_json


class OutputForm(Rule):
    """The answer is JSON that fits the agent's `output_type`."""

    name, on, root_only = OUTPUT_RULE, "answer", True
    verifies = False  # the right form says nothing of the content

    def __init__(self, output_type: Any) -> None:
        try:
            self.adapter: TypeAdapter[Any] = TypeAdapter(output_type)
            self.schema = self.adapter.json_schema()
        except (PydanticUserError, TypeError) as error:
            cause = str(error).partition(". ")[0]
            raise SetupError(f"`output_type` must be a type that pydantic can read from JSON: {cause}.") from None

    def parse(self, text: str) -> Any:
        """The whole text or, if there is prose around it, the one JSON value in it that fits."""
        with suppress(ValidationError):
            return self.adapter.validate_json(text)
        candidates = [to_json(value) for value in json_values(text)]
        if not candidates:  # a model gives a text or a choice without its quotes
            with suppress(ValidationError):
                return self.adapter.validate_json(to_json(text.strip()))
        if not candidates or any(map(self._fits, candidates[:-1])):  # then which one is meant is not known
            return self.adapter.validate_json(text)
        return self.adapter.validate_json(candidates[-1])

    def _fits(self, candidate: str) -> bool:
        with suppress(ValidationError):
            self.adapter.validate_json(candidate)
            return True
        return False

    def check(self, check: Check) -> Fail | None:
        try:
            self.parse(check.value)
        except ValidationError as error:
            problems = (f"{'.'.join(map(str, e['loc'])) or 'the answer'}: {e['msg']}" for e in error.errors()[:10])
            return Fail(f"Answer with one JSON value that fits the schema. {'; '.join(problems)}")
        return None


class OutputProvider(ContextProvider):
    """The schema is a note, and not in the system prompt, since another turn may have another."""

    name, inherited = "output", False

    def __init__(self, form: OutputForm | None) -> None:
        self._form = form
        self._note = form and f"Give your final answer as JSON with this schema: {to_json(form.schema)}"

    def rules(self, session: Session) -> Iterable[Rule]:
        return [self._form] if self._form else []

    @classmethod
    def was_told(cls, notes: Mapping[str, str]) -> bool:
        return f"{cls.name}:" in notes

    def note(self, session: Session) -> str | None:
        return None if session.parent else self._note or "Your answer no longer needs to be JSON."
