"""The table that declares a rule, in harness.toml or in a rule file."""

import re
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from harness_host import Options

KINDS = ("require", "forbid", "schema", "command", "after", "limit", "expect", "judge")
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


def seconds_in(duration: str) -> float:
    """The length of a duration such as `30m` or `7d`. Raises `ValueError` for any other text."""
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhdw])", duration.strip().lower())) or not float(match[1]):
        raise ValueError(f"{duration!r} is not a duration such as 90s, 30m, 12h, 7d or 2w")
    return float(match[1]) * _SECONDS[match[2]]


class Limit(Options):
    """How many calls may run."""

    count: int = Field(ge=0, strict=True, description="The most calls.")
    per: Literal["session", "user"] = Field(default="session", description="Whose calls are counted together.")
    within: str | None = Field(default=None, description="Count only a user's calls this recent, such as `1d`.")

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        if self.within is not None and seconds_in(self.within) and self.per != "user":
            raise ValueError('`within` needs per = "user"')
        return self


class Declaration(Options):
    """One rule that needs no Python."""

    require: str | None = Field(default=None, min_length=1, description="A regular expression that must match.")
    forbid: str | None = Field(default=None, min_length=1, description="A regular expression that must not match.")
    # `schema` itself would shadow a method of pydantic's.
    json_schema: dict[str, Any] | str | None = Field(
        default=None, alias="schema", description="A JSON Schema, or the path of one, from the declaring file."
    )
    command: str | None = Field(default=None, description="A command that must exit 0; `{file}` is the file's path.")
    after: str | None = Field(default=None, min_length=1, description="A tool that must have succeeded earlier.")
    limit: Limit | None = Field(default=None, description="The most calls: a number, or `count`, `per` and `within`.")
    expect: str | None = Field(default=None, min_length=1, description="A CEL expression that must be true.")
    judge: str | None = Field(default=None, min_length=1, description="A statement that a model must find to hold.")
    when: str | None = Field(default=None, min_length=1, description="The rule applies only if this CEL is true.")
    let: dict[str, str] = Field(default={}, description="Named CEL expressions, for `expect` and `when` to use.")
    on: Literal["task", "tool_call", "tool_result", "answer", "file"] | None = Field(
        default=None, description="By default `file` with `files`, `tool_call` with `tools`, and otherwise `answer`."
    )
    files: list[str] | None = Field(default=None, min_length=1, description="Globs of the files to check.")
    tools: list[str] | None = Field(default=None, min_length=1, description="Names or globs of the tools to check.")
    field: str | None = Field(default=None, description="Check only this argument of a call, or key of a result.")
    message: str = Field(default="", description="What to do about a failure. The model reads it.")
    level: Literal["fail", "ask", "warn"] = Field(default="fail", description="With `ask`, a human decides.")
    enabled: bool = Field(default=True, description="If not, the rule waits to be switched on.")
    timeout: float = Field(default=120, gt=0, description="Seconds that the check may take.")
    passes: list[Any] = Field(default=[], description="Examples that the rule accepts.")
    fails: list[Any] = Field(default=[], description="Examples that the rule rejects.")

    @property
    def subject(self) -> Literal["task", "tool_call", "tool_result", "answer", "file"]:
        return self.on or ("file" if self.files else "tool_call" if self.tools else "answer")

    @field_validator("limit", mode="before")
    @classmethod
    def _as_table(cls, limit: Any) -> Any:
        return limit if isinstance(limit, dict | Limit | None) else {"count": limit}

    @field_validator("require", "forbid")
    @classmethod
    def _compiles(cls, pattern: str) -> str:
        try:
            re.compile(pattern)
        except re.error as error:
            raise ValueError(f"not a regular expression: {error}") from None
        return pattern

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        """A key that would be ignored is refused: the rule would check something other than what was meant."""
        given = [kind for kind in KINDS if getattr(self, "json_schema" if kind == "schema" else kind) is not None]
        if len(given) != 1 and (given or not self.when or self.level != "ask"):
            raise ValueError(f'give exactly one of {", ".join(KINDS)}; or `when` alone, with level = "ask"')
        if self.field and not {"require", "forbid", "schema"} & {*given}:
            raise ValueError("`field` goes with require, forbid or schema; an expression reads `args.NAME`")
        if self.limit and self.subject != "tool_call":
            raise ValueError("a limit counts calls, so it needs `tools`")
        if self.files and self.subject != "file":
            raise ValueError('`files` needs on = "file"')
        if (self.tools or self.field) and not self.subject.startswith("tool_"):
            raise ValueError('`tools` and `field` need on = "tool_call" or "tool_result"')
        if self.command is not None:
            if not self.command.strip():
                raise ValueError("an empty command would always pass")
            if self.subject not in ("answer", "file"):
                raise ValueError('a command needs on = "answer" or "file"')
            if ("{file}" in self.command) != (self.subject == "file"):
                raise ValueError("a command has {file} if, and only if, its rule is on files")
            if re.search(r"""["']\{file\}|\{file\}["']""", self.command):
                raise ValueError("{file} is quoted for you, so put no quotes around it")
            if self.passes or self.fails:
                raise ValueError("a command takes no examples, since it needs a workspace")
        return self
