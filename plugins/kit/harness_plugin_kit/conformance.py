"""The checks of `harness conform` that look at a plugin's records."""

import inspect
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import cache
from importlib.metadata import entry_points
from typing import Any

from harness_host import (
    Fail,
    Flag,
    HarnessAgent,
    Host,
    MemoryStore,
    Model,
    Pass,
    Plugin,
    Rule,
    Session,
    SetupError,
    Tool,
    Unchecked,
    Verdict,
    Verifier,
    counted,
    shorten,
    to_json,
    tool,
)
from harness_host.cli import Launch
from harness_plugin_kit.declared import DeclaredRule
from harness_plugin_kit.examples import check_of
from harness_plugin_kit.policy_rules import JudgeRule


@asynccontextmanager
async def scratch_session(launch: Launch, model: Model | None = None) -> AsyncIterator[Session]:
    """Providers show their tools and rules only to a session. This one takes no turn, and is not stored."""
    async with HarnessAgent(
        model or Model(), host=launch.host, workspace=launch.workspace, store=MemoryStore()
    ).open() as opened:
        yield opened.session


def _provided(plugin: Plugin, session: Session | None, kind: str) -> list[Any]:
    providers = plugin.records.get("harness_context_providers", ()) if session else ()
    return [record for provider in providers for record in getattr(provider, kind)(session)]


def tools_of(plugin: Plugin, session: Session | None) -> list[Tool]:
    provided = (each() if isinstance(each, type) else each for each in _provided(plugin, session, "tools"))
    return [*plugin.records.get("harness_tools", ()), *(t if isinstance(t, Tool) else tool(t) for t in provided)]


def _rules_of(plugin: Plugin, session: Session | None) -> list[Rule]:
    provided = (each() if isinstance(each, type) else each for each in _provided(plugin, session, "rules"))
    return [*plugin.records.get("harness_verifier_rules", ()), *provided]


def _verdict(faults: Iterable[str], otherwise: str) -> Verdict:
    return Fail(said) if (said := " ".join(faults)) else Pass(otherwise)


def hooks(plugin: Plugin) -> Verdict:
    """The loader has checked the signatures of what is marked as a hook. This finds what was meant to be."""
    unmarked = (
        f"{name} looks like a hook, but lacks @hookimpl."
        for name, function in inspect.getmembers(plugin.module, inspect.isroutine)
        if name.startswith("harness_") and not hasattr(function, "harness_host_impl")
    )
    return _verdict(unmarked, counted(len(plugin.records), "hook"))


def settings(plugin: Plugin) -> Verdict:
    fields = plugin.settings_model.model_fields
    bare = (f"Give the setting {key} a description." for key, info in fields.items() if not info.description)
    return _verdict(bare, counted(len(fields), "setting"))


def schemas(plugin: Plugin, session: Session | None) -> Verdict:
    from jsonschema import Draft202012Validator, SchemaError, validators

    faults, tools = [], tools_of(plugin, session)
    for each in tools:
        try:
            validators.validator_for(each.spec.parameters, Draft202012Validator).check_schema(each.spec.parameters)
        except (SetupError, SchemaError) as error:
            faults.append(f"{each.name} has no valid schema: {getattr(error, 'message', error)}.")
        else:
            if not each.spec.description:
                faults.append(f"Give {each.name} a docstring: it is all that the model knows.")
    return _verdict(faults, counted(len(tools), "tool"))


def effects(plugin: Plugin, session: Session | None) -> Verdict:
    tools = tools_of(plugin, session)
    undeclared = (
        f"Give {each.name} `effects=[...]`, or it counts as having all."
        for each in tools
        if each.effects is None and getattr(each.describe, "__func__", None) is Tool.describe  # not even call by call
    )
    return _verdict(undeclared, counted(len(tools), "tool"))


def names(plugin: Plugin, installed: Iterable[Plugin], session: Session | None) -> Verdict:
    own = _claims(plugin, session)
    clashes = [f"It has the {claim} twice." for claim in dict.fromkeys(own) if own.count(claim) > 1]
    for other in installed:
        if other is not plugin and other.status == "loaded":
            clashes += (f"{other.name} has the {claim} too." for claim in _claims(other, session) if claim in own)
    return _verdict(clashes, counted(len(own), "name"))


def _claims(plugin: Plugin, session: Session | None) -> list[str]:
    named: dict[str, Iterable[Any]] = {
        "tool": tools_of(plugin, session),
        "rule": _rules_of(plugin, session),
        "slash command": _provided(plugin, session, "commands"),
        "provider": plugin.records.get("harness_context_providers", ()),
        "model prefix": plugin.records.get("harness_models", ()),
        "store": plugin.records.get("harness_stores", ()),
        "service": plugin.records.get("harness_services", ()),
        "flag": (m for info in plugin.settings_model.model_fields.values() for m in info.metadata if type(m) is Flag),
        "command": (each for each in _commands() if _package(each.module) == _package(plugin.claims[0].module)),
    }
    return [f"{kind} {record.name}" for kind, records in named.items() for record in records]


@cache
def _commands() -> list[Any]:
    # A set, since a standard plugin's commands are declared by its own distribution and by the host's.
    return sorted({*entry_points(group="harness_host.commands")}, key=lambda entry: entry.name)


def _package(module: str) -> str:
    return module.partition(".")[0]


async def examples(
    plugin: Plugin, session: Session | None, launch: Launch, with_judge: bool
) -> AsyncIterator[tuple[str, Verdict]]:
    """Each rule's name, with whether it judges its own examples as they say."""
    try:
        sourced = [
            rule for each in plugin.records.get("harness_rule_sources", ()) for rule in each.load(launch.workspace)
        ]
    except SetupError as error:
        yield "files", Fail(str(error))
        return
    for rule in (*_rules_of(plugin, session), *sourced):
        name = rule.name or type(rule).__name__
        try:
            yield name, await _tried(rule, session, launch, with_judge)
        except SetupError as error:
            yield name, Fail(str(error))


async def _tried(rule: Rule, session: Session | None, launch: Launch, with_judge: bool) -> Verdict:
    if isinstance(rule, DeclaredRule):
        rule.compile()
    if rule.live and not (rule.passes or rule.fails):
        return Unchecked("It needs a run, so only the plugin's tests can try it.")
    if not (rule.passes and rule.fails):
        return Fail("Give it examples in both `passes` and `fails`; or `live=True`, if it needs a run.")
    if isinstance(rule, JudgeRule) and not with_judge:
        return Unchecked("It calls a model. To run its examples, add --judge.")
    # No settings and no other plugin: an example is about the rule as its author wrote it.
    verifier = Verifier([rule], host=Host(only=(), home=launch.host.home), only=[rule.name or type(rule).__name__])
    cases = [(each, True) for each in rule.passes] + [(each, False) for each in rule.fails]
    faults = [fault for each, good in cases if (fault := await _misjudged(verifier, rule, each, good, session))]
    return _verdict(faults, counted(len(cases), "example"))


async def _misjudged(
    verifier: Verifier, rule: Rule, example: Any, should_pass: bool, session: Session | None
) -> str | None:
    check = check_of(rule, example)
    findings = await verifier.check(replace(check, session=session) if rule.needs_session else check)
    shown = shorten(to_json(check.value), 60)
    objections = [each for each in findings if each.status in ("fail", "ask", "warn")]
    if broken := [each for each in findings if each.status == "error"]:
        return f"On {shown}: {broken[0].message}."
    if should_pass:
        return f"{shown} should pass, but: {objections[0].message}" if objections else None
    return None if objections else f"{shown} should fail, but {'does not' if findings else 'is out of its scope'}."
