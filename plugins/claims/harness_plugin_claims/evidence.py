"""Lets this plugin's rules, which run last, see what the other rules have said about the same answer."""

import re
from collections.abc import Awaitable, Callable

from harness_host import Check, Finding, Key, Middleware, Rule, Session

LAST = 100  # the priority of a rule that reads the evidence
_FAILING = r"(?:Failing|Fail now|New tests that fail)\b"  # how the warnings of `tests_pass` name failing tests
_FOUND = Key[tuple[Check, list[Finding]]]("claims.evidence")


def findings_so_far(check: Check) -> list[Finding]:
    """What the rules that have already run said about this answer. Outside a run, nothing."""
    seen = check.session.local.get(_FOUND) if check.session else None
    return seen[1] if seen and seen[0] is check else []


def failing_tests(check: Check) -> str | None:
    """What `tests_pass` said of tests that fail, and that it did not blame on the change."""
    warnings = (each for each in findings_so_far(check) if (each.rule, each.status) == ("tests_pass", "warn"))
    return next((each.message for each in warnings if re.match(_FAILING, each.message)), None)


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
