"""`limit`: the most calls in a session, or across a user's sessions.

A session's calls are counted in its history. A user's are counted in the store, where each call that is let through
claims its place just before it runs, under a lock. So two processes cannot both take the last place.
"""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import lru_cache

from harness_host import (
    Check,
    Event,
    Fail,
    History,
    Key,
    Middleware,
    Session,
    SessionBusy,
    SetupError,
    ToolCall,
    ToolError,
    ToolResult,
    Unchecked,
    Verdict,
    counted,
    digest,
    from_json,
    to_json,
)
from harness_plugin_kit.declaration import Declaration, seconds_in
from harness_plugin_kit.declared import DeclaredRule

_LOCK_SECONDS = 60
_REMEMBERED_CALLS = 4096


class LimitRule(DeclaredRule):
    """A limit for a session and its children. With `when`, it counts only the calls for which that is true."""

    needs_history = True

    def __init__(self, name: str, declaration: Declaration) -> None:
        super().__init__(name, declaration)
        assert declaration.limit
        self.limit = declaration.limit
        self._counts = lru_cache(_REMEMBERED_CALLS)(self._fits_alone)

    def check(self, check: Check) -> Verdict | Awaitable[Verdict | None] | None:
        return self.verdict(self._used_in_history(check))

    def verdict(self, used: int) -> Verdict | None:
        """What the rule says of one more call, after `used` others."""
        if used < self.limit.count:
            return None
        span = f"per {self.limit.per}" + (f" within {self.limit.within}" if self.limit.within else "")
        return self.refusal(f"The limit of {counted(self.limit.count, 'call')} {span} has been reached.")

    def compile(self) -> None:
        super().compile()
        if self.declaration.when and self.limit.per == "session" and self.expressions.reads_the_user():
            raise SetupError(f"Rule {self.name}: the `when` of a limit per session cannot read the user's messages.")

    def _used_in_history(self, check: Check) -> int:
        calls = check.history.calls()
        covered = [(position, call) for position, call in enumerate(calls) if self.covers(call.tool)]
        # The history does not say what the user had written before each call, so then all are counted.
        if not self.declaration.when or self.expressions.reads_the_user():
            return len(covered)
        if not self.expressions.reads_calls:
            return sum(self._counts(call.tool, to_json(call.arguments)) for _, call in covered)
        earlier = (replace(check, tool=c.tool, arguments=c.arguments, history=History(calls[:at])) for at, c in covered)
        return sum(map(self.fits, earlier))

    def _fits_alone(self, tool: str, arguments: str) -> bool:
        return self.fits(Check("tool_call", None, tool, from_json(arguments)))


class UserLimitRule(LimitRule):
    """A limit across the sessions of one user. All runs that name no user count as one user's."""

    async def check(self, check: Check) -> Verdict | None:
        if not (session := check.session):
            if used_at := getattr(check.history, "ages_of_uses", None):  # a replay of stored sessions knows them
                return self.verdict(self.recent(used_at(self.name)))
            unsure = Unchecked("Only this conversation could be counted, not the user's other sessions.")
            return self.verdict(self._used_in_history(check)) or unsure
        if session.host.settings_of("kit") is None:
            return Fail("A limit per user needs the plugin kit, which is disabled.")
        call = next((each for each in session.state.open_calls if each.arguments is check.arguments), None)
        if call:  # otherwise the rules are only being asked about a call that nobody has made
            session.local.setdefault(_TO_CLAIM, {}).setdefault(call.key, {})[self.name] = self
        return self.verdict(await self.used_in_store(session, call.key if call else None))

    async def claim(self, session: Session, count: int) -> Verdict | None:
        """Take places for calls that another agent makes, as under `harness hook`, or else say why not."""
        async with _locked(session):
            refusal = self.verdict(await self.used_in_store(session, None) + count - 1)
            if refusal and self.level == "fail":
                return refusal
            for _ in range(count):
                await self.record_claim(session, os.urandom(8).hex())
        return None

    async def record_claim(self, session: Session, key: str) -> None:
        """Count the call with that key. The caller holds the user's lock."""
        await session.store.post(Event(session.id, self.claim_type(session), {"rule": self.name}, time.time(), key))

    def recent(self, ages: Iterable[float]) -> int:
        """How many of these ages, in seconds, are within the limit's window."""
        window = seconds_in(self.limit.within) if self.limit.within else float("inf")
        return sum(age < window for age in ages)

    def claim_type(self, session: Session) -> str:
        """The type of a claim's event. It is one user's alone, so counting reads nobody else's."""
        return f"kit.claimed.{digest(self.name, session.user)}"

    async def used_in_store(self, session: Session, own_key: str | None) -> int:
        """The user's claims in all sessions, but for the call's own."""
        claims = await session.store.unmatched(self.claim_type(session), "kit.unclaimed")
        times = {claim.ref: claim.time for claim in claims if claim.ref != own_key}  # a fork repeats its claims
        return self.recent(time.time() - each for each in times.values())


_TO_CLAIM = Key[dict[str, dict[str, UserLimitRule]]]("kit.to_claim")  # by the call's key, and then by name


class Claims(Middleware):
    """Counts each call against its user's limits, once every rule and human has let it through."""

    name = "kit_claims"

    async def tool(
        self, session: Session, call: ToolCall, call_next: Callable[[ToolCall], Awaitable[ToolResult]]
    ) -> ToolResult:
        waiting = session.local.get(_TO_CLAIM)
        if waiting and (rules := waiting.pop(session.call.key, None)):
            await _claim(session, list(rules.values()))
        return await call_next(call)


async def _claim(session: Session, rules: Sequence[UserLimitRule]) -> None:
    call = session.call
    approved = {request.rule for request in session.root.state.approvals.get((session.id, call.id), ())}
    async with _locked(session):
        for rule in rules:
            refusal = rule.verdict(await rule.used_in_store(session, call.key))
            if refusal and rule.level == "fail" and rule.name not in approved:
                raise ToolError(f"The call was refused.\n{rule.name}: {refusal.message}")
        for rule in rules:
            await rule.record_claim(session, call.key)


@asynccontextmanager
async def _locked(session: Session) -> AsyncIterator[None]:
    """The lease of a session that gets no events is a lock: every store has it, and a kill releases it."""
    deadline = time.monotonic() + _LOCK_SECONDS
    while True:
        try:
            lease = await session.store.acquire(f"kit-limit-{digest(session.user)}")
            break
        except SessionBusy:
            if time.monotonic() > deadline:
                raise ToolError("The call did not run: another process holds this user's limits.") from None
            await asyncio.sleep(0.02)
    try:
        yield
    finally:
        await lease.release()
