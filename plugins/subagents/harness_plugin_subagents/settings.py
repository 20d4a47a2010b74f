"""The agents that a user can name, in settings or in Python."""

import re
from typing import Annotated, Any

from pydantic import (
    Field,
    GetCoreSchemaHandler,
    GetPydanticSchema,
    SerializerFunctionWrapHandler,
    ValidatorFunctionWrapHandler,
    field_validator,
)
from pydantic_core import core_schema

from harness_host import BaseAgent, Options

GENERAL = "general"


class Profile(Options):
    """A named agent that is like its parent, as far as these keys allow."""

    description: str = Field(min_length=1, description="Tells the parent what the agent is for.")
    instructions: str = Field(default="", description="Added to the parent's instructions.")
    tools: list[str] | None = Field(default=None, description="The parent's tools that it gets; by default, all.")
    model: str | None = Field(default=None, description="A model's spec; by default, the parent's model.")
    max_steps: int | None = Field(default=None, ge=1, description="Its own steps for each task.")
    timeout: float | None = Field(default=None, gt=0, description="Its seconds for each task.")

    def allows(self, tool: str) -> bool:
        """Whether the agent gets that tool of its parent's."""
        return self.tools is None or tool in self.tools


def _unless_agent(value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    return value if isinstance(value, BaseAgent) else validate(value)


def _dumped(value: Any, dump: SerializerFunctionWrapHandler) -> Any:
    return value.description if isinstance(value, BaseAgent) else dump(value)


def _profile_or_agent(source: Any, handler: GetCoreSchemaHandler) -> core_schema.CoreSchema:
    """Not a union: a mistake in a table is then reported as that alone."""
    profile = handler(source)
    dumping = core_schema.wrap_serializer_function_ser_schema(_dumped, schema=profile)
    return core_schema.no_info_wrap_validator_function(_unless_agent, profile, serialization=dumping)


_Named = Annotated[Profile, GetPydanticSchema(_profile_or_agent)]  # `WrapSerializer` would add to every start


class Settings(Options):
    """The `[plugins.subagents]` table."""

    agents: dict[str, _Named] = Field(
        default={}, description="Named agents: tables in a file; in Python also agent objects, or a list of those."
    )
    general: bool = Field(default=True, description="Offer the general agent, which has the parent's tools.")
    max_steps: int | None = Field(default=None, ge=1, description="Steps for each task, unless the agent sets its own.")
    timeout: float = Field(
        default=900, gt=0, description="Seconds for each task, unless the agent sets its own. A human's time is free."
    )

    @field_validator("agents", mode="before")
    @classmethod
    def _by_name(cls, given: Any) -> Any:
        if isinstance(given, list | tuple) and all(isinstance(each, BaseAgent) for each in given):
            if len({each.name for each in given}) < len(given):
                raise ValueError("two agents have the same name")
            given = {each.name: each for each in given}
        if not isinstance(given, dict):
            raise ValueError("give each agent a table of its own, as in [plugins.subagents.agents.reviewer]")
        for name in given:
            if not re.fullmatch(r"[\w-][\w -]{0,63}", str(name)):
                raise ValueError(f"{name!r} cannot name an agent: use up to 64 letters, digits, spaces, '_' or '-'")
        return given
