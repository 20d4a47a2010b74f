"""An airline's customer-service policy. Its rules are declared in rules.toml."""

from pathlib import Path

from harness_plugin_kit import rules_from

from harness_host import Rule, hookimpl


@hookimpl
def harness_verifier_rules() -> list[Rule]:
    return rules_from(Path(__file__).with_name("rules.toml"))
