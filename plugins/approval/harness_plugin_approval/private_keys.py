"""Keeps private keys from the model and the journal, whatever their files are called."""

import re
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from harness_host import (
    Action,
    Check,
    Fail,
    Middleware,
    Rule,
    Session,
    ToolCall,
    ToolResult,
    as_text,
    in_thread,
    is_secret_file,
)
from harness_plugin_approval.key_text import WITHHELD, is_key, key_pieces, withhold
from harness_plugin_approval.patterns import SECRET

_HEAD_BYTES = 256_000  # of a file, in which keys are sought
_MOST_SOURCES = 500
_TEXT_FIELDS = ("diff", "preview", "notice", "output", "message", "feedback", "text")
_HIT = r"(?m)^([^\s:][^:\n]{0,300}):"  # the file's name at the start of a search's hit


class PrivateKeys(Middleware):
    """A call on a key file needs approval, as one on `.env` does. A key in any other result is withheld."""

    name = "private_keys"
    priority = 900  # near the tool, so that other middleware, such as telemetry, sees no key

    async def describe(
        self, session: Session, call: ToolCall, call_next: Callable[[ToolCall], Awaitable[Action]]
    ) -> Action:
        action = await call_next(call)
        if not (action.paths and session.workspace):
            return action
        texts = await in_thread(_heads, session.workspace, action.paths)
        if any(map(is_key, texts)) and SECRET not in action.permissions:
            action = replace(action, permissions=[*action.permissions, SECRET])
        return replace(action, preview=withhold(action.preview, _pieces_in(texts)))

    async def tool(
        self, session: Session, call: ToolCall, call_next: Callable[[ToolCall], Awaitable[ToolResult]]
    ) -> ToolResult:
        result, action = await call_next(call), session.call.action or Action([])
        if not session.has_model or _was_approved(action, session):  # a pipeline's next step needs the real value
            return result
        if session.workspace and (action.paths or action.subjects):
            return await in_thread(_cleaned, result, action, session.workspace)
        return _cleaned(result, action, None)

    def record(self, session: Session | None, type: str, data: dict[str, Any]) -> dict[str, Any]:
        """A key can also come in a plugin's diff, or in the output of a check or a job."""
        is_from_user = type == "message" and data.get("source") == "task"
        if is_from_user or not ("." in type or type in ("verified", "call_settled", "message")):
            return data
        return _without_keys(data)


def _without_keys(data: dict[str, Any]) -> dict[str, Any]:
    changed: dict[str, Any] = {
        name: withhold(data[name], by_shape=name == "diff") for name in _TEXT_FIELDS if isinstance(data.get(name), str)
    }
    if isinstance(findings := data.get("findings"), list):
        changed["findings"] = [_without_keys(each) if isinstance(each, dict) else each for each in findings]
    return data | changed


def _was_approved(action: Action, session: Session) -> bool:
    """Whether the call needed the permission for secrets and the rule that asks for it is in force."""
    is_secret = SECRET in action.permissions or any(map(is_secret_file, action.paths))
    return is_secret and any(rule.name == "approval" for agent in session.agents for rule in agent.rules)


def _cleaned(result: ToolResult, action: Action, workspace: Path | None) -> ToolResult:
    """A page or a hit has no header to give it away, so the files that it may have come from are looked at too."""
    known: set[str] = set()
    if workspace:
        words = (word for subject in action.subjects for word in subject.split())
        hits = re.findall(_HIT, (result.text or as_text(result.data))[:_HEAD_BYTES]) if not action.paths else []
        known = _pieces_in(_heads(workspace, [*action.paths, *words, *hits]))

    def clean(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: clean(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [clean(item) for item in value]
        if not isinstance(value, str) or (len(value) < 40 and not known):
            return value
        # One line alone may as well be a token that a service returned, unless it came from a file or a command.
        return withhold(value, known, by_shape=bool(action.subjects or action.paths) or "\n" in value)

    return replace(result, data=clean(result.data), text=clean(result.text), error=clean(result.error))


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


class KeysStayInFiles(Rule):
    """The marker is not written where the model means the text that it stands for, in the same file or in a copy."""

    name, on, live = "private_keys", "tool_call", True

    def fits(self, check: Check) -> bool:
        action = check.action
        return bool(action and action.paths and "write" in action.effects and WITHHELD in as_text(check.arguments))

    def check(self, check: Check, session: Session) -> Fail | None:
        assert check.action
        texts = _heads(session.workspace, check.action.paths) if session.workspace else []
        if any(WITHHELD in text for text in texts) and not _pieces_in(texts):
            return None  # the file has these very words, as a manual may
        return Fail(
            f"{WITHHELD} stands for text that this would destroy. "
            "Edit only the lines around it, or copy the file with a command."
        )
