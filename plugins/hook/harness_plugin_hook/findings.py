"""What a hook makes of the rules' findings."""

from collections.abc import Iterable
from dataclasses import replace

from harness_host import Finding


def decided(findings: Iterable[Finding]) -> list[Finding]:
    """Without a terminal, one client runs a call that a hook asks about and another hangs. So asking is refusing."""
    note = "This needs a human's approval, which a hook cannot ask for."
    return [
        replace(each, status="fail", message=f"{each.message} {note}".strip()) if each.status == "ask" else each
        for each in findings
    ]


def failures_in(findings: Iterable[Finding]) -> str:
    """The findings that failed, one a line."""
    return "\n".join(dict.fromkeys(str(finding) for finding in findings if finding.failed))


def subjects_of(findings: Iterable[Finding]) -> set[tuple[str, str | None]]:
    """The rule and the subject of each."""
    return {(finding.rule, finding.subject) for finding in findings}
