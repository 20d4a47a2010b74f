"""The base class of every group of settings, and the mark that makes a setting a flag."""

from pydantic import BaseModel, ConfigDict

from harness_host.core.spec.records import record


class Options(BaseModel):
    """Base for a plugin's `Settings`: frozen, and strict about unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


@record(frozen=True)
class Flag:
    """Makes a setting a flag of `run` too: `yes: Annotated[bool, Flag("--yes")] = False`.

    The flag can also be set by a variable, here `HARNESS_YES`. A list is a repeatable flag, and its items add
    up over all sources, so that a flag cannot drop what a file has set. With `replaces_earlier`, giving the flag on
    `resume` drops the items that the session's earlier command lines gave.
    """

    name: str
    metavar: str | None = None
    replaces_earlier: bool = False

    @property
    def variable(self) -> str:
        return "HARNESS_" + self.name.lstrip("-").replace("-", "_").upper()
