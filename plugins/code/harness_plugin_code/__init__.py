"""Rules for agents that edit code: files parse, no test breaks, and what judges the agent stays as it was."""

from pydantic import Field, field_validator

from harness_host import Globs, Middleware, Options, Rule, hookimpl
from harness_plugin_code.keeping import JudgesRecorded, TestsKept
from harness_plugin_code.passing import TestsPass
from harness_plugin_code.soundness import CodeParses, NoConflictMarkers


class Settings(Options):
    test_command: str | None = Field(
        default=None, pattern=r"\S", description="Runs the project's tests; by default it is worked out from the files."
    )
    test_seconds: float = Field(default=600, gt=0, description="The time that the tests related to a change may take.")
    suite_seconds: float = Field(default=45, ge=0, description="The other tests run if all of them fit in this time.")
    may_change: list[str] = Field(
        default=[], description="Globs of tests, scripts and configuration that the agent may change unasked."
    )

    @field_validator("may_change")
    @classmethod
    def _are_globs(cls, globs: list[str]) -> list[str]:
        Globs(globs)
        return globs


@hookimpl
def harness_verifier_rules(settings: Settings) -> list[Rule]:
    return [
        CodeParses(),
        NoConflictMarkers(),
        TestsKept(settings.test_command, settings.may_change),
        TestsPass(settings.test_command, settings.test_seconds, settings.suite_seconds),
    ]


@hookimpl
def harness_middleware(settings: Settings) -> list[Middleware]:
    return [JudgesRecorded(settings.test_command)]
