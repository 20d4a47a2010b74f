"""The author's kit: `harness new`, `conform`, `check` and `backtest`, and rules that need no Python."""

from pathlib import Path

from pydantic import Field

from harness_host import Host, Options, Rule, hookimpl
from harness_plugin_kit.declaration import Declaration
from harness_plugin_kit.declared import declared_rule, rules_from

__all__ = ["rules_from"]


class Settings(Options):
    rules: dict[str, Declaration] = Field(default={}, description="Rules that need no Python, by name.")
    max_file_bytes: int = Field(default=100_000_000, ge=1, description="The largest file that `harness check` reads.")


@hookimpl
def harness_verifier_rules(settings: Settings, host: Host) -> list[Rule]:
    return [declared_rule(name, each, _declaring_folder(name, host)) for name, each in settings.rules.items()]


def _declaring_folder(name: str, host: Host) -> Path:
    for layer in reversed(host.layers):
        if "schema" in layer.values.get("plugins", {}).get("kit", {}).get("rules", {}).get(name, {}):
            return Path(layer.source).parent if layer.is_file else Path()
    return Path()
