"""Lets this plugin's rules, which run last, see what the other rules have said about the same answer."""

from collections.abc import Awaitable, Callable

from harness_host import Check, Finding, Key, Middleware, Rule, Session

LAST = 100  # the priority of a rule that reads the evidence
_FOUND = Key[tuple[Check, list[Finding]]]("claims.evidence")


def findings_so_far(check: Check) -> list[Finding]:
    """What the rules that have already run said about this answer. Outside a run, nothing."""
    seen = check.session.local.get(_FOUND) if check.session else None
    return seen[1] if seen and seen[0] is check else []


class Evidence(Middleware):
    """Collects the findings on an answer, which reach the journal only when every rule has run."""

    name = "claims_evidence"

    async def rule(
        self, session: Session, rule: Rule, check: Check, call_next: Callable[[Rule, Check], Awaitable[list[Finding]]]
    ) -> list[Finding]:
        findings = await call_next(rule, check)
        if check.on == "answer":
            session.local[_FOUND] = check, [*findings_so_far(check), *findings]
        return findings
