"""Puts a server's questions to a human, as the host's own questions and approvals."""

import asyncio
from collections.abc import Coroutine
from contextvars import ContextVar, copy_context
from typing import Any, Literal, TypeVar

from jsonschema import Draft202012Validator
from mcp import types
from pydantic import TypeAdapter, ValidationError

from harness_host import Decision, Session, as_text

T = TypeVar("T")
_Inbox = asyncio.Queue[tuple[types.ElicitRequestParams, asyncio.Future[types.ElicitResult]] | None]

_INBOX: ContextVar[_Inbox | None] = ContextVar("mcp_inbox", default=None)
_TRIES = 3
_SKIP = "-"
_LIMITS = ("minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems", "format")
_TYPES: dict[str, tuple[type, str]] = {
    "boolean": (bool, "yes or no"),
    "integer": (int, "a whole number"),
    "number": (float, "a number"),
}


class Interview:
    """The questions of one request. A form is asked field by field, so any front end can show it."""

    def __init__(self, server: str, session: Session, may_wait: bool) -> None:
        self._server, self._session, self._may_wait = server, session, may_wait
        self._asked = 0

    async def answer(self, question: types.ElicitRequestParams) -> types.ElicitResult:
        """What the human says. A refusal, or nobody at hand, declines."""
        if isinstance(question, types.ElicitRequestURLParams):
            text = f"{question.message}\nIf you trust this address, open it and then approve: {question.url}"
            return types.ElicitResult(action="accept" if (await self._ask(text, "approval")).approved else "decline")
        fields, required = (question.requested_schema.get(key) or {} for key in ("properties", "required"))
        if not fields and not (await self._ask(question.message, "approval")).approved:
            return types.ElicitResult(action="decline")
        content = {}
        for name, field in fields.items():
            is_optional = name not in required or "default" in field
            text = prompt = f"{question.message}\n{_prompt(name, field, is_optional)}"
            for _ in range(_TRIES):
                if not (decision := await self._ask(text, "question")).approved:
                    return types.ElicitResult(action="decline")
                try:
                    content[name] = _value(decision.note.strip(), field, is_optional)
                    break
                except ValueError as error:
                    text = f"{prompt}\nThe last answer did not fit: {error}."
            else:
                return types.ElicitResult(action="cancel")
        return types.ElicitResult(action="accept", content={k: v for k, v in content.items() if v is not None})

    async def _ask(self, text: str, kind: Literal["question", "approval"]) -> Decision:
        # The host knows a question by its words. The number keeps a repeated one from getting the earlier answer.
        self._asked += 1
        number = f" (question {self._asked})" if self._asked > 1 else ""
        return await self._session.ask(
            f"MCP server {self._server} asks{number}: {text}", kind=kind, wait=self._may_wait
        )


def _choices(field: dict[str, Any]) -> dict[str, str]:
    """The values that the field takes, each with its title."""
    field = field.get("items", field)
    titled = {
        each["const"]: each.get("title") for each in field.get("oneOf", field.get("anyOf", ())) if "const" in each
    }
    return {
        str(value): title or str(value) for value, title in (titled or dict.fromkeys(field.get("enum", ()))).items()
    }


def _prompt(name: str, field: dict[str, Any], is_optional: bool) -> str:
    kind = str(field.get("type"))
    hints = [field.get("description", "").rstrip("."), _TYPES[kind][1] if kind in _TYPES else field.get("format")]
    if choices := ", ".join(_choices(field).values()):
        hints.append(f"any of these, with commas: {choices}" if kind == "array" else f"one of: {choices}")
    if is_optional:
        hints.append(f"{_SKIP} for {'none' if field.get('default') is None else as_text(field['default'])}")
    advice = "; ".join(filter(None, hints))
    return f"{field.get('title') or name}{f' ({advice})' if advice else ''}"


def _value(text: str, field: dict[str, Any], is_optional: bool) -> Any:
    """The typed answer as the field's value. Raises `ValueError` with the reason."""
    if is_optional and text in ("", _SKIP):
        return field.get("default")
    known = {word.casefold(): value for value, title in _choices(field).items() for word in (title, value)}
    kind = str(field.get("type"))
    value: Any = known.get(text.casefold(), text)
    if kind == "array":
        value = [known.get(word.casefold(), word) for word in map(str.strip, text.split(",")) if word]
    elif kind in _TYPES:
        try:
            value = TypeAdapter(_TYPES[kind][0]).validate_python(value)
        except ValidationError:
            raise ValueError(f"it should be {_TYPES[kind][1]}") from None
    limits = {key: field[key] for key in _LIMITS if key in field}
    if known:
        limits |= {"items": {"enum": [*_choices(field)]}} if kind == "array" else {"enum": [*_choices(field)]}
    validator = Draft202012Validator(limits, format_checker=Draft202012Validator.FORMAT_CHECKER)
    if problem := next(validator.iter_errors(value), None):
        raise ValueError(problem.message)
    return value


class Questions:
    """The SDK's elicitation callback. It hands each question to the task whose request led to it.

    Only that task can stop its call's clock, or leave the run waiting.
    """

    def __init__(self) -> None:
        self._open: list[_Inbox] = []

    async def __call__(self, context: Any, params: types.ElicitRequestParams) -> types.ElicitResult:
        # Before the protocol's revision of 2026-07-28, a question does not say which request it belongs to.
        inbox = _INBOX.get() or next(iter(self._open), None)
        if inbox is None:
            return types.ElicitResult(action="cancel")
        answer: asyncio.Future[types.ElicitResult] = asyncio.get_running_loop().create_future()
        inbox.put_nowait((params, answer))
        return await answer

    async def during(self, request: Coroutine[Any, Any, T], interview: Interview) -> T:
        """The request's result, with the server's questions answered on the way."""
        inbox, context = _Inbox(), copy_context()
        context.run(_INBOX.set, inbox)
        task = asyncio.create_task(request, context=context)
        task.add_done_callback(lambda _: inbox.put_nowait(None))
        self._open.append(inbox)
        item = None
        try:
            while item := await inbox.get():
                result = await interview.answer(item[0])
                if not item[1].done():
                    item[1].set_result(result)
            return task.result()
        finally:
            self._open.remove(inbox)
            task.cancel()
            for left in filter(None, [item, *(inbox.get_nowait() for _ in range(inbox.qsize()))]):
                if not left[1].done():
                    left[1].set_result(types.ElicitResult(action="cancel"))
            await asyncio.gather(task, return_exceptions=True)
