"""The author's kit: rules that need no Python, and the commands that make, try and score rules and plugins."""

from collections.abc import Iterable
from pathlib import Path

from pydantic import Field

from harness_host import HostView, Middleware, Options, Rule, RuleSource, hookimpl, hookspec
from harness_plugin_kit.declaration import Declaration
from harness_plugin_kit.folders import SUFFIXES, RuleFolders
from harness_plugin_kit.limits import Claims
from harness_plugin_kit.loading import SetUpCheck, declared_rule, rules_from
from harness_plugin_kit.shadowed import RecordShadowed

__all__ = ["rules_from"]


class Settings(Options):
    """The table `[plugins.kit]`."""

    rules: dict[str, Declaration] = Field(default={}, description="Rules that need no Python, by name.")
    rule_folder: str = Field(default="rules", description="The workspace's folder of rule files; empty for none.")
    shadow_files: list[str] = Field(default=[], description="Rule files, named without `.toml`, whose rules only warn.")
    max_file_bytes: int = Field(default=100_000_000, ge=1, description="The largest file that `harness check` reads.")


class KitHooks:
    """The hooks that this plugin defines."""

    @hookspec
    def kit_rule_directories(self) -> Iterable[Path] | None:
        """Folders whose `*.toml` files hold declared rules.

        It is called once for a host. The folders are looked at before every step, and need not exist yet. Their
        files apply without `harness trust`, so they must be out of the agent's reach.
        """


@hookimpl
def harness_hookspecs() -> list[type]:
    return [KitHooks]


@hookimpl
def harness_verifier_rules(settings: Settings, host: HostView) -> list[Rule]:
    return [declared_rule(name, each, _declaring_folder(name, host)) for name, each in settings.rules.items()]


@hookimpl
def harness_rule_sources(settings: Settings, host: HostView) -> list[RuleSource]:
    return [RuleSource("rule_folders", RuleFolders(host, settings.rule_folder, settings.shadow_files).load)]


@hookimpl
def harness_trusted_files(settings: Settings) -> list[str]:
    return [f"{settings.rule_folder}/*{suffix}" for suffix in SUFFIXES if settings.rule_folder]


@hookimpl
def harness_middleware() -> list[Middleware]:
    return [SetUpCheck(), Claims(), RecordShadowed()]


def _declaring_folder(name: str, host: HostView) -> Path:
    for layer in reversed(host.layers):
        if "schema" in layer.values.get("plugins", {}).get("kit", {}).get("rules", {}).get(name, {}):
            return Path(layer.source).parent if layer.is_file else Path()
    return Path()
