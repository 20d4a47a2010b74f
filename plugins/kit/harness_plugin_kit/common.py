"""What the kit's commands share."""

import sys
from collections.abc import Collection, Iterator, Sequence
from typing import TypeVar

import click

from harness_host import Host, Rule, SetupError, suggest
from harness_host.cli import Launch

T = TypeVar("T")

NOTHING_CHECKED = 5  # as pytest exits when it finds no test
_MANY = 20

rule_option = click.option(
    "--rule", "names", metavar="NAME", multiple=True, help="Apply only this rule, even if it is switched off."
)


def sound_host(launch: Launch) -> Host:
    """The host, unless a plugin or the workspace's file was left out: its rules would seem to have passed."""
    host = launch.host
    if launch.untrusted:
        raise launch.untrusted
    host.check()
    return host


def chosen_rules(host: Host, names: Collection[str]) -> list[Rule]:
    """The named rules, or else those that are switched on, as the settings have them."""
    for name in sorted({*names} - host.rules.keys()):
        raise SetupError(f"There is no rule {name!r}. {suggest(name, host.rules)}")
    for name in sorted(host.settings.rules.keys() - host.rules.keys()):
        if (hint := suggest(name, host.rules)).startswith("Did you"):  # any other may be a provider's rule
            raise SetupError(f"The settings have a table [rules.{name}], but there is no such rule. {hint}")
    rules = map(host.configured, host.rules.values())
    return [rule for rule in rules if (rule.name in names if names else rule.enabled)]


def with_progress(items: Sequence[T], label: str) -> Iterator[T]:
    hidden = len(items) < _MANY or not sys.stderr.isatty()
    with click.progressbar(items, label=label, show_pos=True, file=sys.stderr, hidden=hidden) as bar:
        yield from bar


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
