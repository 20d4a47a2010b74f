"""Holds the documents that an agent writes to a house glossary."""

import re

from pydantic import Field

from harness_host import Check, Fail, Options, Rule, Tool, hookimpl, rule, tool


class Settings(Options):
    terms: dict[str, str] = Field(
        default={"utilize": "use", "e-mail": "email"}, min_length=1, description="Each term to avoid, and its better."
    )


@hookimpl
def harness_tools(settings: Settings) -> list[Tool]:
    @tool(effects=[])
    def list_house_terms() -> dict[str, str]:
        """List the terms that documents must avoid, each with the one to use."""
        return settings.terms

    return [list_house_terms]


@hookimpl
def harness_verifier_rules(settings: Settings) -> list[Rule]:
    @rule(on="file", files=["*.md"], passes=list(settings.terms.values()), fails=list(settings.terms))
    def house_terms(check: Check) -> list[Fail]:
        return [
            Fail(f"Write {better!r}, not {term!r}.", place=f"line {number}")
            for number, line in enumerate(check.value.splitlines(), 1)
            for term, better in settings.terms.items()
            if re.search(rf"(?<!\w){re.escape(term)}(?!\w)", line, re.IGNORECASE)
        ]

    return [house_terms]
