"""Sends back an answer that the record contradicts, and lets an agent give up."""

from typing import Annotated

from pydantic import Field

from harness_host import ContextProvider, Flag, Middleware, Options, Rule, Tool, hookimpl
from harness_plugin_claims.contradictions import ClaimsHold
from harness_plugin_claims.endings import WorkFinished
from harness_plugin_claims.evidence import Evidence
from harness_plugin_claims.giving_up import Admissions, give_up
from harness_plugin_claims.insisting import Insistence


class Settings(Options):
    review: Annotated[bool, Flag("--review")] = Field(
        default=False, description="Have a fresh read-only agent review the work before the answer is accepted."
    )
    review_model: str | None = Field(default=None, description="The reviewer's model; by default, the agent's.")
    review_steps: int = Field(default=12, ge=1, description="The most model calls in one review.")
    review_seconds: float = Field(default=600, gt=0, description="The time that one review may take.")


@hookimpl
def harness_tools() -> list[Tool]:
    return [give_up]


@hookimpl
def harness_verifier_rules(settings: Settings) -> list[Rule]:
    if not settings.review:
        return [ClaimsHold(), WorkFinished()]
    from harness_plugin_claims.review import Review

    return [ClaimsHold(), WorkFinished(), Review(settings.review_model, settings.review_steps, settings.review_seconds)]


@hookimpl
def harness_context_providers() -> list[ContextProvider]:
    return [Admissions()]


@hookimpl
def harness_middleware() -> list[Middleware]:
    return [Evidence(), Insistence()]
