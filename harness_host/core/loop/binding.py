"""Binds each agent to a session: its model, providers, tools and rules. What cannot be enforced is refused here."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, contextmanager
from fnmatch import fnmatchcase
from typing import TypeVar

from harness_host.core.loop.run import Run
from harness_host.core.spec import events
from harness_host.core.spec.errors import HarnessError, SetupError, describe
from harness_host.core.spec.rules import Rule, as_rule
from harness_host.core.spec.session import BaseAgent, BoundAgent, ContextProvider, installed
from harness_host.core.spec.tools import Tool, as_tool
from harness_host.core.util.calling import resolved
from harness_host.core.util.globs import name_matches
from harness_host.core.util.importing import importing
from harness_host.core.util.spelling import near_miss, suggest
from harness_host.core.util.text import plain
from harness_host.core.verifier import Verifier, judge, with_attributes

T = TypeVar("T")

log = logging.getLogger("harness_host")

_LEAN_WINDOW = 16_000
_LEAN_PARAMETERS = 5e9


async def bind_agents(run: Run, agents: Sequence[BaseAgent], resources: AsyncExitStack) -> None:
    """Bind every agent before any runs, so that a fault in the last one's set-up costs nothing."""
    opened: list[ContextProvider] = []
    for agent in agents:
        run.bound = bound = BoundAgent(agent)
        run.agents.append(bound)
        await _bind_model(run, bound, resources)
        bound.providers = agent.choose_providers(run.session)
        for provider in bound.providers:
            if provider not in opened:
                opened.append(provider)
                with _blamed_on(provider):
                    await resolved(provider.open(run.session))
                resources.push_async_callback(_close, provider, run)
        with importing():  # the first schemas load parts of pydantic
            _bind_tools(run, bound)
        _bind_rules(run, bound, is_last=agent is agents[-1])
    if not run.parent:
        known = [name for verifier in run.verifiers.values() for name in verifier.known_names]
        run.verifier.check_tables(known, complete=agents[0].has_everything and not run.host.settings.disable)
        _check_scopes(run)
    run.bound = run.agents[min(max(len(run.state.stages), 1), len(agents)) - 1]


def refresh_rules(run: Run) -> None:
    if run.host.rule_sources and any([verifier.refresh() for verifier in run.verifiers.values()]):  # noqa: C419
        for rule in run.verifier:
            _check_needs(run, f"Rule {rule.name}", rule.needs)
        if not run.parent:
            _check_scopes(run)


async def instructions(run: Run) -> list[tuple[str, str]]:
    """The parts of the running agent's system prompt, each with the name of its source."""
    parts = [(run.bound.agent.name, run.bound.agent.instructions(run.session))]
    for provider in run.bound.providers:
        text: str | None = await resolved(provider.instructions(run.session))
        parts.append((provider.name, text or ""))
    return [(source, text.strip()) for source, text in parts if text.strip()]


async def fix_prompt(run: Run) -> None:
    """Store the system prompt and the tools at an agent's first turn. Only tools that are for one run change later."""
    bound, begun = run.bound, run.state.conversations.get(run.bound.agent.name)
    for_turn = [name for name in bound.agent.for_turn if name in bound.tools]
    if begun and list(begun.for_turn) == for_turn:
        return
    system = begun.system if begun else "\n\n".join(text for _, text in await instructions(run))
    specs = plain([tool.lean_spec if bound.lean else tool.spec for tool in bound.tools.values()])
    fixed = events.PromptFixed(agent=bound.agent.name, system=system, tools=specs, lean=bound.lean)
    if for_turn:
        fixed["for_turn"] = for_turn
    run.journal.add(events.PROMPT_FIXED, fixed)


async def _close(provider: ContextProvider, run: Run) -> None:
    try:
        await resolved(provider.close(run.session))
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


def _offered(bound: BoundAgent, offer: Callable[[ContextProvider], Iterable[T]]) -> Iterator[tuple[T, str]]:
    """What each of the agent's providers offers, with its plugin."""
    for provider in bound.providers:
        with _blamed_on(provider):
            records = list(offer(provider))
        yield from ((record, provider.plugin) for record in records)


async def _bind_model(run: Run, bound: BoundAgent, resources: AsyncExitStack) -> None:
    agent, settings = bound.agent, run.host.settings
    if not (model := agent.choose_model(run.host)):
        return
    await resources.enter_async_context(model)
    bound.model = model
    bound.context_window = (
        agent.context_window or settings.context_window or model.context_window or bound.context_window
    )
    if begun := run.state.conversations.get(agent.name):
        bound.lean = begun.lean
    else:
        is_small = bound.context_window <= _LEAN_WINDOW or 0 < (model.parameters or 0) <= _LEAN_PARAMETERS
        bound.lean = is_small if settings.lean is None else settings.lean


def _bind_tools(run: Run, bound: BoundAgent) -> None:
    agent = bound.agent
    offers = [(tool, tool.plugin) for tool in agent.choose_tools(run.session)]
    offers += _offered(bound, lambda provider: map(as_tool, provider.tools(run.session)))
    for tool, plugin in offers:
        is_asked_for = tool in agent.tools or tool.name in agent.tools
        if (bound.lean and not tool.lean and not is_asked_for) or _loses_clash(run, bound, tool, plugin):
            continue
        _check_needs(run, f"Tool {tool.name}", tool.needs)
        _ = tool.spec  # a schema that cannot be built is a set-up fault
        bound.tools[tool.name], bound.owners[tool.name] = tool, plugin
    if begun := run.state.conversations.get(agent.name):
        offered = {*(spec.name for spec in begun.tools), *agent.for_turn}
        bound.tools = {name: tool for name, tool in bound.tools.items() if name in offered}


def _loses_clash(run: Run, bound: BoundAgent, tool: Tool, plugin: str) -> bool:
    """Whether another tool of that name keeps it. The caller's own tool replaces a plugin's."""
    if bound.tools.get(tool.name, tool) is tool:
        return False
    rival, preferred = bound.owners[tool.name], run.host.settings.prefer.get(tool.name)
    if not (rival or plugin):
        raise SetupError(f"Agent {bound.agent.name} has two tools named {tool.name}. Rename one.")
    if rival and plugin and preferred not in (rival, plugin):
        raise SetupError(
            f"Plugins {rival} and {plugin} both provide the tool {tool.name}. "
            f'Pick one in harness.toml: prefer = {{ {tool.name} = "{plugin}" }}.'
        )
    return not rival or bool(plugin and plugin != preferred)


def _bind_rules(run: Run, bound: BoundAgent, is_last: bool) -> None:
    named = (installed("rule", each, run.host.rules) for each in bound.agent.rules)
    own = [with_attributes(rule, enabled=True) for rule in named]
    provided = _offered(bound, lambda provider: map(as_rule, provider.rules(run.session)))
    own += (with_attributes(rule, plugin=plugin) for rule, plugin in provided)
    inherited = [rule for rule in run.parent.verifier if rule.on not in ("task", "answer")] if run.parent else []
    own_names = {rule.name for rule in own}

    def applies(rule: Rule) -> bool:
        if run.parent and rule.root_only:
            return False
        return is_last or rule.on != "answer" or rule.name in own_names  # the run's answer is the last agent's

    shared = (rule for rule in run.setup.rules if not run.parent or rule.on in ("task", "answer"))
    verifier = Verifier([*inherited, *shared, *own], host=run.host, workspace=run.setup.workspace, where=applies)
    verifier.judge = run.wrapped("rule", judge)
    run.verifiers[bound.agent.name] = bound.rules = verifier
    for rule in verifier:
        _check_needs(run, f"Rule {rule.name}", rule.needs)


def _check_needs(run: Run, user: str, services: Iterable[str]) -> None:
    for service in services:
        if run.session.service(service) is None:
            raise SetupError(f"{user} needs the service {service!r}. Give a workspace, and enable the plugin for it.")


def _check_scopes(run: Run) -> None:
    """A rule that is aimed at a misspelt tool or argument would pass everything."""
    tools = {name: tool for bound in run.agents for name, tool in bound.tools.items()}
    for rule in {rule for verifier in run.verifiers.values() for rule in verifier if rule.tools or rule.fields}:
        check_scope(rule, tools, run.host.tools)
        if rule.tools and not rule.plugin and not any(map(rule.covers, tools)):
            hint = suggest(next(iter(rule.tools)), tools)
            log.warning("Rule %s checks nothing: this run has none of its tools. %s", rule.name, hint)


def check_scope(rule: Rule, tools: Mapping[str, Tool], others: Iterable[str]) -> None:
    """A rule may be meant for tools that this run lacks, so only a near miss of a tool's name is refused."""
    known = {*tools, *others}
    uncovered = [name for name in tools if not rule.covers(name)]
    for glob in rule.tools or ():
        if not any(name_matches(name, glob) for name in known) and (near := _meant(glob, uncovered)):
            raise SetupError(f"Rule {rule.name} is for the tool {glob!r}, and there is none. Did you mean {near!r}?")
    covered = [tool for name, tool in tools.items() if rule.covers(name)]
    for field in rule.fields if covered and rule.on == "tool_call" else ():
        if not any(tool.parameters.accepts(field) for tool in covered):
            parameters = {name for tool in covered for name in tool.spec.parameters["properties"]}
            raise SetupError(
                f"Rule {rule.name} reads the argument {field!r}, which none of its tools has. "
                + suggest(field, parameters)
            )


def _meant(glob: str, names: Sequence[str]) -> str | None:
    if "*" not in glob:
        return near_miss(glob, names)
    return next((name for name in names if fnmatchcase(name.lower(), glob.lower().replace("-", "_"))), None)
