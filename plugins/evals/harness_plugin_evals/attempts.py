"""One run of an agent on a case."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from harness_host import History, OpenSession, Profile, SessionHistory, Usage, Verifier, digest


@dataclass
class Attempt:
    """What an agent did with a task. `answer` is its last one, whether or not that was accepted."""

    status: str
    reason: str | None = None
    answer: str = ""
    error: str | None = None
    verified: bool = False
    steps: int = 0
    usage: Usage = field(default_factory=Usage)
    session: str | None = None
    transcript: list[dict[str, Any]] = field(default_factory=list)
    history: History = field(default_factory=History)


@dataclass(frozen=True)
class Contender:
    """An agent to evaluate. `attempt` is given a task and a workspace; `fingerprint` changes with its settings."""

    name: str
    attempt: Callable[[str, Path], Awaitable[Attempt]]
    fingerprint: str = ""


def contender(name: str, profile: Profile, seconds: float | None = None) -> Contender:
    """The agent of a profile, with its settings and rule files, moved to each case's workspace."""
    host = profile.host
    rules = list(Verifier(host=host, workspace=profile.workspace, where=lambda rule: rule.name not in host.rules))

    async def attempt(task: str, workspace: Path) -> Attempt:
        moved = replace(profile, workspace=workspace)
        moved.layers, moved.host, moved.store = profile.layers, profile.host, profile.store
        runner = moved.runner()
        for rule in rules:
            runner.setup.rules.register(rule)
        async with runner.open() as opened:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await opened.run(task, profile.flow.file.context if profile.flow else None)
            made = _attempt_of(opened)
            if made.status == "waiting":  # its workspace is about to go, so its request must not stay in the inbox
                await runner.sessions.aabort(opened.session.id, "It waited for a human, and an evaluation asks nobody.")
                await opened.resume()
        return made

    settings = [layer.values for layer in profile.layers]
    return Contender(name, attempt, digest(settings, profile.flow_source, seconds))


def _attempt_of(opened: OpenSession) -> Attempt:
    result, history = opened.result(), opened.session.history  # which has the children's calls too
    timed_out = result.status == "interrupted"
    return Attempt(
        "stopped" if timed_out else result.status,
        "time_limit" if timed_out else result.reason,
        result.answer or result.unverified_answer or "",
        result.error,
        result.verified,
        result.total_steps,
        result.usage,
        result.session,
        [message.to_dict() for message in SessionHistory(result.state).messages],
        history,
    )
