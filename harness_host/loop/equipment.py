"""Assembles an agent for one session: its model, providers, tools and rules."""

from __future__ import annotations

import copy
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AsyncExitStack, contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeVar

from harness_host.loop.agent import BaseAgent, installed
from harness_host.loop.rules import RuleEngine
from harness_host.records.calling import resolved
from harness_host.records.errors import HarnessError, SetupError, describe, suggest
from harness_host.records.extensions import Command, ContextProvider
from harness_host.records.messages import Model
from harness_host.records.rules import Rule, as_rule
from harness_host.records.tools import Tool, as_tool

if TYPE_CHECKING:
    from harness_host.loop.session import Session

T = TypeVar("T")

log = logging.getLogger("harness_host")

_DEFAULT_WINDOW = 128_000
_LEAN_WINDOW = 16_000


@dataclass
class Equipment:
    agent: BaseAgent
    model: Model | None = None
    context_window: int = _DEFAULT_WINDOW
    lean: bool = False
    providers: list[ContextProvider] = field(default_factory=list)
    tools: dict[str, Tool] = field(default_factory=dict)
    rules: RuleEngine = field(default_factory=RuleEngine)
    owners: dict[str, str] = field(default_factory=dict)  # the plugin of each tool

    def commands(self, session: Session) -> dict[str, Command]:
        return {command.name: command for provider in self.providers for command in provider.commands(session)}

    async def instructions(self, session: Session) -> list[tuple[str, str]]:
        """The parts of the system prompt, each with the name of its source."""
        parts = [(self.agent.name, self.agent.instructions(session))]
        for provider in self.providers:
            text: str | None = await resolved(provider.instructions(session))
            parts.append((provider.name, text or ""))
        return [(source, text.strip()) for source, text in parts if text.strip()]


async def equip(session: Session, agents: Sequence[BaseAgent], resources: AsyncExitStack) -> list[Equipment]:
    """Equip every agent before any runs, so that a fault in the last one's set-up costs nothing."""
    team, known_rules = [], set(session.host.rules)
    opened: list[ContextProvider] = []
    for agent in agents:
        session.equipment = equipment = Equipment(agent)
        await _fit_model(session, equipment, resources)
        equipment.providers = agent.choose_providers(session)
        for provider in equipment.providers:
            if provider not in opened:
                opened.append(provider)
                with _blamed_on(provider):
                    await resolved(provider.open(session))
                resources.push_async_callback(_close, provider, session)
        _fit_tools(session, equipment)
        known_rules |= _fit_rules(session, equipment, is_last=agent is agents[-1])
        team.append(equipment)
    # A provider's rules are known only where the provider is in use; elsewhere only a near miss is a sure mistake.
    all_known = agents[0].has_everything and not session.host.settings.disable
    for name in session.host.settings.rules.keys() - known_rules if not session.parent else ():
        if (hint := suggest(name, known_rules)).startswith("Did you") or all_known:
            raise SetupError(f"The settings have a table [rules.{name}], but there is no such rule. {hint}")
    if not session.parent:
        _warn_of_misspelt_scopes(team)
    return team


async def _close(provider: ContextProvider, session: Session) -> None:
    try:
        await resolved(provider.close(session))
    except Exception as error:  # the run's result must still reach the caller
        log.warning("Provider %s failed to close: %r", provider.name, error)


@contextmanager
def _blamed_on(provider: ContextProvider) -> Iterator[None]:
    try:
        yield
    except HarnessError:
        raise
    except Exception as error:
        remedy = f" To go on without it, use --disable {provider.plugin}." if provider.plugin else ""
        name = provider.name or type(provider).__name__
        raise SetupError(f"Provider {name} failed to start: {describe(error)}.{remedy}") from error


def _offered(session: Session, offer: Callable[[ContextProvider], Iterable[T]]) -> Iterator[tuple[T, str]]:
    """What each of the agent's providers offers, with its plugin."""
    for provider in session.equipment.providers:
        with _blamed_on(provider):
            records = list(offer(provider))
        yield from ((record, provider.plugin) for record in records)


def _warn_of_misspelt_scopes(team: list[Equipment]) -> None:
    """A rule may be meant for tools that this run lacks, so this is no error."""
    tools = {name for each in team for name in each.tools}
    for rule in {rule for each in team for rule in each.rules if rule.tools and not rule.plugin}:
        if not any(map(rule.covers, tools)):
            hint = suggest(next(iter(rule.tools or ())), tools)
            log.warning("Rule %s checks nothing: this run has none of its tools. %s", rule.name, hint)


async def _fit_model(session: Session, equipment: Equipment, resources: AsyncExitStack) -> None:
    agent, settings = equipment.agent, session.host.settings
    if model := agent.choose_model(session.host):
        await resources.enter_async_context(model)
        window = agent.context_window or settings.context_window or model.context_window or _DEFAULT_WINDOW
        equipment.model, equipment.context_window = model, window
        if begun := session.state.conversations.get(agent.name):
            equipment.lean = begun.lean
        else:
            equipment.lean = window <= _LEAN_WINDOW if settings.lean is None else settings.lean


def _fit_tools(session: Session, equipment: Equipment) -> None:
    offers = [(tool, tool.plugin) for tool in equipment.agent.choose_tools(session)]
    offers += _offered(session, lambda provider: map(as_tool, provider.tools(session)))
    for tool, plugin in offers:
        if (rival := equipment.tools.get(tool.name)) and rival is not tool:
            owners = equipment.owners[tool.name], plugin
            preferred = session.host.settings.prefer.get(tool.name)
            if not any(owners):
                raise SetupError(f"Agent {equipment.agent.name} has two tools named {tool.name}. Rename one.")
            if all(owners) and preferred not in owners:
                raise SetupError(
                    f"Plugins {owners[0]} and {plugin} both provide the tool {tool.name}. "
                    f'Pick one in harness.toml: prefer = {{ {tool.name} = "{plugin}" }}.'
                )
            if not owners[0] or (plugin and plugin != preferred):  # the caller's own tool replaces a plugin's
                continue
        _check_needs(session, f"Tool {tool.name}", tool.needs)
        _ = tool.spec  # a schema that cannot be built is a set-up fault
        equipment.tools[tool.name], equipment.owners[tool.name] = tool, plugin
    if begun := session.state.conversations.get(equipment.agent.name):
        offered = {spec.name for spec in begun.tools}
        equipment.tools = {name: tool for name, tool in equipment.tools.items() if name in offered}


def _fit_rules(session: Session, equipment: Equipment, is_last: bool) -> set[str]:
    host = session.host
    # The run's answer is the last agent's; an agent's own rules judge its own.
    shared = [*host.rules.values(), *session.runtime.rules]
    rules = [rule for rule in shared if is_last or rule.on != "answer"]
    rules += (_changed(installed("rule", each, host.rules), enabled=True) for each in equipment.agent.rules)
    provided = _offered(session, lambda provider: map(as_rule, provider.rules(session)))
    rules += (_changed(rule, plugin=plugin) for rule, plugin in provided)
    active: Iterable[Rule] = (rule for rule in map(host.configured, rules) if rule.enabled)
    if session.parent:
        inherited = [rule for rule in session.parent.equipment.rules if rule.on not in ("task", "answer")]
        active = (rule for rule in (*inherited, *active) if not rule.root_only)
    equipment.rules = RuleEngine(active, timeout=session.limits.tool_seconds)
    for rule in equipment.rules:
        _check_needs(session, f"Rule {rule.name}", rule.needs)
    return {rule.name for rule in (*shared, *rules)}


def _check_needs(session: Session, user: str, services: Iterable[str]) -> None:
    for service in services:
        if session.service(service) is None:
            raise SetupError(f"{user} needs the service {service!r}. Give a workspace, and enable the plugin for it.")


def _changed(rule: Rule, **attributes: object) -> Rule:
    if all(getattr(rule, key) == value for key, value in attributes.items()):
        return rule
    changed = copy.copy(rule)
    vars(changed).update(attributes)
    return changed
