"""The author's kit: rules that need no Python, and the commands that make, try and score rules and plugins."""

import glob
from collections.abc import Iterable
from pathlib import Path

from pydantic import Field

from harness_host import HostView, Middleware, Options, Rule, RuleSource, hookimpl, hookspec
from harness_plugin_kit.declaration import Declaration
from harness_plugin_kit.folders import SUFFIXES, RuleFolders, trusted_schema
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
    return [_rule_of_settings(name, each, host) for name, each in settings.rules.items()]


@hookimpl
def harness_rule_sources(settings: Settings, host: HostView) -> list[RuleSource]:
    return [RuleSource("rule_folders", RuleFolders(host, settings.rule_folder, settings.shadow_files).load)]


@hookimpl
def harness_trusted_files(settings: Settings) -> list[str]:
    paths = (Path(each.json_schema) for each in settings.rules.values() if isinstance(each.json_schema, str))
    schemas = [glob.escape(path.as_posix()) for path in paths if not path.is_absolute()]
    return [*schemas, *(f"{settings.rule_folder}/*{suffix}" for suffix in SUFFIXES if settings.rule_folder)]


@hookimpl
def harness_middleware() -> list[Middleware]:
    return [SetUpCheck(), Claims(), RecordShadowed()]


def _rule_of_settings(name: str, declaration: Declaration, host: HostView) -> Rule:
    """A schema's path starts from the file that names it."""
    for layer in reversed(host.layers) if isinstance(declaration.json_schema, str) else ():
        if "schema" in layer.values.get("plugins", {}).get("kit", {}).get("rules", {}).get(name, {}):
            if layer.is_file:
                schema = trusted_schema(host, Path(layer.source), str(declaration.json_schema))
                declaration = declaration.model_copy(update={"json_schema": str(schema)})
            break
    return declared_rule(name, declaration, Path())
