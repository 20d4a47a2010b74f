"""Notices a credential that a command has put into a file. A command's arguments do not show what it writes."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from harness_host import (
    Check,
    Fail,
    Middleware,
    Rule,
    Session,
    ToolCall,
    ToolResult,
    Unchecked,
    Verdict,
    Warn,
    in_thread,
    is_secret_file,
)
from harness_plugin_secrets.settings import Settings
from harness_plugin_secrets.vault import Vault, text_of

_EVENT = "secrets.census"
_LARGEST_FILE = 2_000_000


def _count(session: Session, settings: Settings) -> dict[str, list[str]] | None:
    """The tags of the secrets in each file that has any, or `None` past the limit. It blocks."""
    assert session.files and session.workspace
    vault, budget, holders = Vault.of(session, settings), settings.max_bytes, {}
    scanned = session.root.local.setdefault("secrets.scanned", {})
    for path in session.files.walk():
        with suppress(OSError):
            status = (session.workspace / path).stat()
            if status.st_size > _LARGEST_FILE:
                continue
            if (budget := budget - status.st_size) < 0:
                return None
            stamp = path, status.st_size, status.st_ctime_ns
            if stamp not in scanned:
                scanned[stamp] = list(vault.held_in(text_of(session, path)))
            if scanned[stamp]:
                holders[path] = scanned[stamp]
    return holders


def _baseline(session: Session) -> dict[str, Any] | None:
    """It holds until a turn completes: failing once does not clear the record."""
    counts = session.root.events(_EVENT)
    return counts[-1].data if counts and counts[-1].data["completed"] == _completed(session) else None


def _completed(session: Session) -> int:
    return sum(event.data["status"] == "completed" for event in session.root.events("turn_ended"))


class Census(Middleware):
    """Before the first command, notes which files hold which secrets."""

    name = "secrets_census"

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    async def tool(
        self, session: Session, call: ToolCall, call_next: Callable[[ToolCall], Awaitable[ToolResult]]
    ) -> ToolResult:
        if "exec" in session.call.effects and session.workspace and session.files:
            async with session.root.local.setdefault("secrets.lock", asyncio.Lock()):  # child agents work at once
                if not _baseline(session):
                    holders = await in_thread(_count, session, self._settings)
                    session.root.append(_EVENT, {"completed": _completed(session), "holders": holders})
                    await session.root.commit()
        return await call_next(call)


class NoSecretsCopied(Rule):
    """No command has copied a credential into a file that is not meant for secrets."""

    name, on, live, root_only = "no_secrets_copied", "answer", True, True

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def fits(self, check: Check) -> bool:
        return bool(check.session and _baseline(check.session))

    def check(self, check: Check, session: Session) -> Verdict | list[Verdict]:
        before = (_baseline(session) or {})["holders"]
        if before is None or (now := _count(session, self._settings)) is None:
            return Unchecked(f"The workspace holds more than {self._settings.max_bytes:,} bytes (max_bytes).")
        had, has = (Counter(tag for tags in each.values() for tag in tags) for each in (before, now))
        environment = Vault.of(session, self._settings).from_environment
        verdicts: list[Verdict] = []
        for path, tags in now.items():
            new = {tag for tag in tags if tag not in before.get(path, ()) and has[tag] > had[tag]}  # not just moved
            if not new or is_secret_file(path):
                continue
            if any(had[tag] or tag in environment for tag in new):
                verdicts.append(Fail(f"A credential was copied into {path}. Take it out.", subject=path))
            else:  # such as a test key in something that was cloned or generated
                verdicts.append(Warn(f"{path} now holds what looks like a credential.", subject=path))
        return verdicts
