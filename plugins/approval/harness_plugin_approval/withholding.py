"""Keeps private keys, and the credentials that can be recognised, from the model and the journal."""

import re
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from harness_host import (
    SECRET_MASK,
    Action,
    Check,
    Fail,
    HostView,
    Middleware,
    Rule,
    Session,
    ToolCall,
    ToolResult,
    as_text,
    in_thread,
    is_secret_file,
    mask_secrets,
    own_secrets,
)
from harness_plugin_approval.key_text import WITHHELD, is_key, key_pieces, withhold
from harness_plugin_approval.patterns import SECRET

_HEAD_BYTES = 256_000  # of a file, in which keys are sought
_MOST_SOURCES = 500
_TEXT_FIELDS = ("diff", "preview", "notice", "output", "message", "feedback", "text")
_HIT = r"(?m)^([^\s:][^:\n]{0,300}):"  # the file's name at the start of a search's hit


class Withholding(Middleware):
    """A call on a key file needs approval, as one on `.env` does. A key or a password in any other result is withheld.

    With `shows_passwords`, only private keys are.
    """

    name = "private_keys"
    priority = 900  # near the tool, so that other middleware, such as telemetry, sees no key

    def __init__(self, host: HostView, *, shows_passwords: bool) -> None:
        self._host, self._shows_passwords = host, shows_passwords

    @cached_property
    def _keys(self) -> set[str]:
        return own_secrets(self._host.layers)

    def _mask(self, text: str, but_for: str = "") -> str:
        return text if self._shows_passwords else mask_secrets(text, self._keys, but_for=but_for)

    async def describe(
        self, session: Session, call: ToolCall, call_next: Callable[[ToolCall], Awaitable[Action]]
    ) -> Action:
        action = await call_next(call)
        if not (action.paths and session.workspace):
            return action
        texts = await in_thread(_heads, session.workspace, action.paths)
        if any(map(is_key, texts)) and SECRET not in action.permissions:
            action = replace(action, permissions=[*action.permissions, SECRET])
        # Whoever approves the call must see all that the model wrote.
        preview = self._mask(withhold(action.preview, _pieces_in(texts)), but_for=as_text(call.arguments))
        return replace(action, preview=preview)

    async def tool(
        self, session: Session, call: ToolCall, call_next: Callable[[ToolCall], Awaitable[ToolResult]]
    ) -> ToolResult:
        result, action = await call_next(call), session.call.action or Action([])
        if not session.has_model or _was_approved(action, session):  # a pipeline's next step needs the real value
            return result
        if session.workspace and (action.paths or action.subjects):
            return await in_thread(_cleaned, result, action, session.workspace, self._mask)
        return _cleaned(result, action, None, self._mask)

    def record(self, session: Session | None, type: str, data: dict[str, Any]) -> dict[str, Any]:
        """A key can also come in a plugin's diff, or in the output of a check or a job."""
        is_from_user = type == "message" and data.get("source") == "task"
        if is_from_user or not ("." in type or type in ("verified", "call_settled", "message", "progress")):
            return data
        return self._without_secrets(data)

    def _without_secrets(self, data: dict[str, Any]) -> dict[str, Any]:
        changed: dict[str, Any] = {
            name: self._mask(withhold(data[name], by_shape=name == "diff"))
            for name in _TEXT_FIELDS
            if isinstance(data.get(name), str)
        }
        if isinstance(findings := data.get("findings"), list):
            changed["findings"] = [self._without_secrets(each) if isinstance(each, dict) else each for each in findings]
        return data | changed


def _was_approved(action: Action, session: Session) -> bool:
    """Whether the call needed the permission for secrets and the rule that asks for it is in force."""
    is_secret = SECRET in action.permissions or any(map(is_secret_file, action.paths))
    return is_secret and any(rule.name == "approval" for agent in session.agents for rule in agent.rules)


def _cleaned(result: ToolResult, action: Action, workspace: Path | None, masked: Callable[[str], str]) -> ToolResult:
    """A page or a hit has no header to give it away, so the files that it may have come from are looked at too."""
    known: set[str] = set()
    if workspace:
        words = (word for subject in action.subjects for word in subject.split())
        hits = re.findall(_HIT, (result.text or as_text(result.data))[:_HEAD_BYTES]) if not action.paths else []
        known = _pieces_in(_heads(workspace, [*action.paths, *words, *hits]))

    def clean(text: str) -> str:
        if len(text) < 40 and not known:
            return masked(text)
        # One line alone may as well be a token that a service returned, unless it came from a file or a command.
        return masked(withhold(text, known, by_shape=bool(action.subjects or action.paths) or "\n" in text))

    data, text, error = _each_text([result.data, result.text, result.error], clean)
    return replace(result, data=data, text=text, error=error)


def _each_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _each_text(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_each_text(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def _heads(workspace: Path, names: Iterable[str]) -> list[str]:
    """The start of each regular file that one of the names is a path of. It blocks."""
    texts = []
    for name in islice(dict.fromkeys(names), _MOST_SOURCES):
        with suppress(OSError):
            if (path := workspace / name).is_file():
                with path.open("rb") as file:
                    texts.append(file.read(_HEAD_BYTES).decode("utf-8-sig", "replace"))
    return texts


def _pieces_in(texts: Iterable[str]) -> set[str]:
    return {piece for text in texts for piece in key_pieces(text)}


class SecretsStayInFiles(Rule):
    """A marker is not written where the model means the text that it stands for, in the same file or in a copy."""

    name, on, live = "private_keys", "tool_call", True

    def fits(self, check: Check) -> bool:
        action = check.action
        return bool(action and "write" in action.effects and (action.paths or action.subjects) and _marker_in(check))

    def check(self, check: Check, session: Session) -> Fail | None:
        assert check.action
        marker = _marker_in(check)
        texts = _heads(session.workspace, check.action.paths) if session.workspace else []
        if any(marker in text for text in texts) and not _pieces_in(texts) and all(mask_secrets(t) == t for t in texts):
            return None  # the file has these very words, as a manual may
        return Fail(
            f"{marker} stands for text that this would destroy. "
            "Edit only the text around it, or copy the file with a command."
        )


def _marker_in(check: Check) -> str:
    arguments = as_text(check.arguments)
    return next((marker for marker in (WITHHELD, SECRET_MASK) if marker in arguments), "")
