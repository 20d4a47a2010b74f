"""What the kit's commands share."""

import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

import click

from harness_host import Event, Rule, SessionClient, Store, Verifier, events
from harness_host.cli import Launch
from harness_plugin_kit.declared import DeclaredRule

T = TypeVar("T")

NOTHING_CHECKED = 5  # as pytest exits when it finds no test
_MANY = 20

rule_option = click.option(
    "--rule", "names", metavar="NAME", multiple=True, help="Apply only this rule, even if it is switched off."
)


def verifier_of(launch: Launch, names: Collection[str] = (), where: Callable[[Rule], bool] | None = None) -> Verifier:
    """The named rules, or else those that are switched on. What is faulty is refused: it would seem to have passed."""
    host = launch.host
    if launch.untrusted:
        raise launch.untrusted
    verifier = Verifier(host=host, workspace=launch.workspace, only=names, where=where)
    verifier.check_tables()
    for rule in verifier:
        if isinstance(rule, DeclaredRule):
            rule.compile()
    return verifier


async def family_of(store: Store, session: str) -> dict[str, list[Event]]:
    """The events of a session and of its descendants, by name. They may still be running."""
    return await _family(store, await SessionClient(store).aevents(session))


async def _family(store: Store, stored: list[Event]) -> dict[str, list[Event]]:
    family = {stored[0].session: stored}
    for name in dict.fromkeys(event.data["session"] for event in stored if events.CHILD.matches(event)):
        if child := await store.read(name):  # a fork outlives the children of its original
            family |= await _family(store, child)
    return family


@contextmanager
def progress_bar(label: str, length: int, *, hidden: bool = False) -> Iterator[Callable[[int], None]]:
    """Gives a function that moves a bar to a position. The bar is shown only on a terminal."""
    hidden = hidden or not sys.stderr.isatty()
    with click.progressbar(length=length, label=label, file=sys.stderr, hidden=hidden) as bar:
        yield lambda position: bar.update(position - bar.pos)


def clear_progress() -> None:
    """Wipe the bar's line, so that output does not run into it."""
    if sys.stderr.isatty():
        click.echo("\r\x1b[K", nl=False, err=True)


def with_progress(items: Sequence[T], label: str) -> Iterator[T]:
    """The items, with a bar if they are many."""
    hidden = len(items) < _MANY or not sys.stderr.isatty()
    with click.progressbar(items, label=label, show_pos=True, file=sys.stderr, hidden=hidden) as bar:
        yield from bar
