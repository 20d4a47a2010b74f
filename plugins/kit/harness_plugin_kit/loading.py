"""Makes rules of tables and of rule files, and checks them when a run is set up."""

from pathlib import Path
from typing import Any

from pydantic import ValidationError

from harness_host import History, Middleware, PastCall, Rule, Session, SetupError, near_miss, suggest
from harness_plugin_kit.declaration import Declaration, Limit
from harness_plugin_kit.declared import DeclaredRule
from harness_plugin_kit.limits import LimitRule, UserLimitRule


def rules_from(file: Path, *, shown_as: Path | None = None) -> list[Rule]:
    """The rules of a TOML file, which has one table for each. All share the expressions of its table `let`."""
    import tomllib

    shown = shown_as or file
    try:
        tables = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise SetupError(f"Cannot read {shown}: {error}.") from None
    shared = tables.pop("let", {})
    return [declared_rule(name, _declaration(shown, name, each, shared), file.parent) for name, each in tables.items()]


def _declaration(file: Path, name: str, table: Any, shared: Any) -> Declaration:
    if name == "plugins":
        raise SetupError(f"In {file}, write a rule's table as [NAME]. [plugins.kit.rules.NAME] is for harness.toml.")
    try:
        own = Declaration.model_validate(table)
        return Declaration.model_validate(table | {"let": shared | own.let}) if shared else own
    except TypeError:
        raise SetupError(f"In {file}, `let` must be a table of expressions.") from None
    except ValidationError as error:
        first = error.errors()[0]
        problem = first["msg"].removeprefix("Value error, ") + "."
        if first["type"] == "extra_forbidden":
            fields = (Limit if len(first["loc"]) > 1 else Declaration).model_fields
            keys = (info.alias or key for key, info in fields.items())
            problem = f"no such key. {suggest(str(first['loc'][-1]), keys)}"
        raise SetupError(f"In {file}, {'.'.join(map(str, (name, *first['loc'])))}: {problem}") from None


def declared_rule(name: str, declaration: Declaration, folder: Path) -> Rule:
    """The rule that a table declares. A schema's path starts from `folder`."""
    # Imported here, since most runs declare no rule.
    from harness_plugin_kit.command_rules import CommandRule
    from harness_plugin_kit.content_rules import PatternRule, SchemaRule
    from harness_plugin_kit.policy_rules import AfterRule, ExpectRule, JudgeRule, WhenRule

    if declaration.json_schema is not None:
        return SchemaRule(name, declaration, folder)
    if declaration.limit and declaration.limit.per == "user":
        return UserLimitRule(name, declaration)
    kinds: dict[str, type[DeclaredRule]] = {
        "require": PatternRule,
        "forbid": PatternRule,
        "command": CommandRule,
        "after": AfterRule,
        "limit": LimitRule,
        "expect": ExpectRule,
        "judge": JudgeRule,
    }
    return next((kind for key, kind in kinds.items() if getattr(declaration, key)), WhenRule)(name, declaration)


class SetUpCheck(Middleware):
    """Stops a run whose declared rules are faulty before it starts. Rules for tools that it lacks cost it nothing."""

    name = "kit_set_up"

    def open(self, session: Session) -> None:
        if session.parent:
            return
        tools = [name for agent in session.agents for name in agent.tools]
        one_of_each = History([PastCall(name, {}) for name in tools])
        for rule in (rule for agent in session.agents for rule in agent.rules):
            if isinstance(rule, DeclaredRule) and (not rule.tools or any(map(rule.covers, tools))):
                rule.compile()
                for glob in rule.tools_read():
                    if not one_of_each.last(glob) and (near := near_miss(glob.strip("*"), tools)):
                        problem = f"looks for calls to {glob!r}, and there is no such tool"
                        raise SetupError(f"Rule {rule.name} {problem}. Did you mean {near!r}?")
