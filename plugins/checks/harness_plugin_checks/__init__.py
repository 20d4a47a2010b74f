"""General rules: on the shape of results, on the size of a task, and a command that must pass."""

from typing import Annotated

from pydantic import Field

from harness_host import ContextProvider, Flag, Middleware, Options, Rule, hookimpl
from harness_plugin_checks.command import Announcement, CommandRule, Preflight
from harness_plugin_checks.shapes import ColumnConsistencyRule, NotNullRule, TableCountRule, TaskSizeRule

__all__ = ["ColumnConsistencyRule", "CommandRule", "NotNullRule", "TableCountRule", "TaskSizeRule"]


class Settings(Options):
    commands: Annotated[list[str], Flag("--check", "COMMAND", replaces_earlier=True)] = Field(
        default=[], description="A command that must exit 0, after the last write, for the run to complete."
    )
    timeout: float = Field(default=600, gt=0, description="Seconds that each such command may take.")
    min_tables: int = Field(default=1, ge=0, description="The fewest tables that `table_count` accepts.")
    max_tables: int | None = Field(default=None, ge=0, description="The most tables that `table_count` accepts.")
    max_task_characters: int | None = Field(default=None, ge=1, description="A longer task fails before it starts.")


@hookimpl
def harness_verifier_rules(settings: Settings) -> list[Rule]:
    rules = [NotNullRule(), ColumnConsistencyRule(), TableCountRule(settings.min_tables, settings.max_tables)]
    for rule in rules:
        rule.enabled = False  # an empty result or a ragged table is right for some tools
    sized = [TaskSizeRule(settings.max_task_characters)] if settings.max_task_characters else []
    return [*rules, *sized, *(CommandRule(command, settings.timeout) for command in dict.fromkeys(settings.commands))]


@hookimpl
def harness_context_providers() -> list[ContextProvider]:
    return [Announcement()]


@hookimpl
def harness_middleware() -> list[Middleware]:
    return [Preflight()]
