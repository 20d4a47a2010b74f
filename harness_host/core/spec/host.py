"""The host as plugins see it, and its settings."""

from collections.abc import Mapping, Sequence
from dataclasses import field
from pathlib import Path
from typing import Any, Literal, Protocol

from pydantic import Field

from harness_host.core.spec.config import Limits, LoopConfig, ModelOptions
from harness_host.core.spec.messages import Model
from harness_host.core.spec.options import Options
from harness_host.core.spec.records import record
from harness_host.core.spec.rules import Rule
from harness_host.core.spec.tools import Tool


class RuleSettings(Options):
    """A `[rules.NAME]` table."""

    enabled: bool | None = Field(default=None, description="Switch the rule on or off.")
    level: Literal["fail", "warn"] | None = Field(default=None, description="With `warn`, a failure is only reported.")
    tools: list[str] | None = Field(default=None, description="Check only these tools.")
    files: list[str] | None = Field(default=None, description="Check only the files that match these globs.")


class HostSettings(Options):
    """The keys of `harness.toml`."""

    model: str | None = Field(default=None, description="The model's spec, such as `anthropic:NAME`.")
    base_url: str | None = Field(default=None, description="The model service's address.")
    context_window: int | None = Field(
        default=None, ge=256, description="In tokens; by default the model's, else 128,000."
    )
    lean: bool | None = Field(default=None, description="Offer only the basic tools; by default, to a small model.")
    instructions: str | None = Field(default=None, description="Added to the system prompt.")
    store: str | None = Field(default=None, description="The journal's URL.")
    disable: list[str] = Field(default=[], description="Plugins that are not loaded. Adds up over all sources.")
    require: list[str] = Field(default=[], description="Plugins that must be in force. Adds up over all sources.")
    shadow: list[str] = Field(default=[], description="Plugins whose rules only warn. Adds up over all sources.")
    prefer: dict[str, str] = Field(
        default={}, description="For a name that two plugins claim, the plugin that keeps it."
    )
    # Defaults need no check, and building a validator for each would slow every start.
    loop: LoopConfig = Field(default_factory=LoopConfig.model_construct)
    limits: Limits = Field(default_factory=Limits.model_construct)
    model_options: ModelOptions = Field(default_factory=ModelOptions.model_construct)
    rules: dict[str, RuleSettings] = {}
    plugins: dict[str, dict[str, Any]] = {}


@record(frozen=True)
class Layer:
    """Settings from one source. In a list of layers, a later one overrides an earlier one."""

    source: str
    values: Mapping[str, Any]
    variables: Mapping[str, str] = field(default_factory=dict)  # the environment, for plugins' flags
    is_file: bool = False
    is_command_line: bool = False  # this one, or an earlier one of the session


class WorkspaceTrust(Protocol):
    """Which of a workspace's files the user has vouched for with `harness trust`."""

    def covers_workspace(self) -> bool:
        """Whether `harness trust` has been run in this workspace."""

    def covers(self, content: bytes, file: Path | None = None) -> bool:
        """Whether the user trusted `file`, or any file here, with just this content. Pass the bytes that you use."""


class HostView(Protocol):
    """What a plugin may use of the `Host`: the type of `session.host`."""

    @property
    def home(self) -> Path:
        """Where the user's journal, grants, memory and trust are kept. It may not exist yet."""

    @property
    def settings(self) -> HostSettings:
        """The host's own settings, combined from all sources."""

    @property
    def layers(self) -> Sequence[Layer]:
        """Each source of settings, weakest first."""

    @property
    def tools(self) -> Mapping[str, Tool]:
        """The installed tools, by name."""

    @property
    def rules(self) -> Mapping[str, Rule]:
        """The installed rules, by name, before the settings have changed them."""

    @property
    def providers(self) -> Mapping[str, Any]:
        """Each installed `ContextProvider`, by name."""

    def settings_of(self, plugin: str) -> Any:
        """A plugin's validated `Settings`, or `None` if it is not loaded."""

    def collect(self, hook: str, /, **arguments: Any) -> list[Any]:
        """All that the plugins' implementations of `hook` return, by priority and then by plugin name."""

    def model(self, spec: str | None = None, base_url: str | None = None) -> Model:
        """The model for `spec`, or else the default one."""

    def trust(self, workspace: Path) -> WorkspaceTrust:
        """What the user has trusted in that workspace."""

    def cleaned(self, type: str, data: dict[str, Any]) -> dict[str, Any]:
        """`data` as the journal would store it, such as with secrets redacted. For what a plugin keeps elsewhere."""
