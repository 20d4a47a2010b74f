"""Rules for agents that edit code: files parse, tests are kept, and tests pass."""

from pydantic import Field

from harness_host import Middleware, Options, Rule, hookimpl
from harness_plugin_code.baseline import Baselines
from harness_plugin_code.keeping import TestsKept
from harness_plugin_code.passing import TestRuns, TestsPass
from harness_plugin_code.soundness import ChangedFilesSound, CodeParses, NoConflictMarkers


class Settings(Options):
    test_command: str | None = Field(
        default=None, pattern=r"\S", description="Runs the project's tests; by default it is worked out from the files."
    )
    test_seconds: float = Field(default=600, gt=0, description="The time that the tests may take.")
    max_files: int = Field(default=100_000, ge=1, description="In a larger workspace, only single edits are checked.")


@hookimpl
def harness_verifier_rules(settings: Settings) -> list[Rule]:
    tests_pass = TestsPass(settings.test_command, settings.test_seconds)
    return [CodeParses(), NoConflictMarkers(), ChangedFilesSound(), TestsKept(), tests_pass]


@hookimpl
def harness_middleware(settings: Settings) -> list[Middleware]:
    return [Baselines(settings.max_files), TestRuns(settings.test_command)]
