"""`harness add`, `update` and `remove`."""

import os
import tempfile
from dataclasses import asdict
from pathlib import Path

import click

from harness_host import SetupError
from harness_host.cli import Launch, at_terminal, json_option, place_options, print_json, print_table, say
from harness_plugin_add import applying, contents, sources
from harness_plugin_add.register import Addition, Register

SOURCES_FILE = "harness-sources.txt"

_yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask.")


@click.command()
@click.argument("given", metavar="[SOURCE]...", nargs=-1)
@_yes_option
@click.option("--editable", "-e", is_flag=True, help="Run a Python plugin from its folder, to work on it.")
@click.option("--save", is_flag=True, help=f"Also list it, pinned, in the workspace's {SOURCES_FILE}.")
@click.option("--list", "lists", is_flag=True, help="List what has been added.")
@json_option
@place_options
def add(
    launch: Launch, given: tuple[str, ...], yes: bool, editable: bool, save: bool, lists: bool, as_json: bool
) -> None:
    """Add a plugin, skills or rule files.

    SOURCE is the short name of an optional plugin, a package's name, a path, or a git URL with an optional @REVISION
    and #subdirectory=PATH. With none, add all that the workspace's harness-sources.txt lists.
    """
    register, listing = Register(launch.host.home), launch.workspace / SOURCES_FILE
    if lists:
        additions = list(register.all().values())
    elif given:
        known_sources = {*sources.OPTIONAL_PLUGINS, *(each.source for each in register.all().values())}
        for name in given:
            # A stranger's package may have the short name of one of the user's plugins.
            if name in launch.host.plugins and name not in known_sources and not Path(name).is_dir():
                raise SetupError(f"The plugin {name} is installed already. `harness plugins` lists it.")
        additions = [_add(register, source, Path.cwd(), yes, editable=editable) for source in given]
    elif listing.is_file():
        additions = [_add(register, source, launch.workspace, yes) for source in _sources_in(listing)]
    else:
        raise SetupError(f"Name a source, or list some in {listing}. Ours: {', '.join(sources.OPTIONAL_PLUGINS)}.")
    if save:
        _save(listing, additions)
    if as_json:
        print_json([asdict(each) for each in additions])
    elif lists:
        print_table(["name", "added from"], ((a.name, a.pinned) for a in additions), empty="Nothing has been added.")


@click.command()
@click.argument("names", metavar="[NAME]...", nargs=-1)
@_yes_option
@place_options
def update(launch: Launch, names: tuple[str, ...], yes: bool) -> None:
    """Fetch what was added again, or just these, from the same sources."""
    register = Register(launch.host.home)
    additions = [register.named(name) for name in names] or list(register.all().values())
    if not additions:
        say("Nothing has been added.", err=True)
    for addition in additions:
        _add(register, addition.source, Path.cwd(), yes, refresh=True)


@click.command()
@click.argument("names", metavar="NAME...", nargs=-1, required=True)
@place_options
def remove(launch: Launch, names: tuple[str, ...]) -> None:
    """Remove what `harness add` added."""
    register = Register(launch.host.home)
    for addition in [register.named(name) for name in names]:
        applying.take_away(register, addition)
        say(f"Removed {addition.name}.", err=True)


def _add(
    register: Register, source: str, base: Path, yes: bool, *, editable: bool = False, refresh: bool = False
) -> Addition:
    with tempfile.TemporaryDirectory() as scratch:
        fetched = sources.fetch(source, Path(scratch), base)
        found = contents.survey(fetched)
        if found.distribution:
            fetched.name = sources.short_name(found.distribution)
        if editable and not (found.distribution and fetched.folder and fetched.pinned == str(fetched.folder)):
            raise SetupError("--editable takes the path of a Python plugin's folder.")
        earlier = register.all().get(fetched.name)
        if earlier and applying.is_in_place(register, earlier) and _is_current(earlier, fetched, refresh):
            say(f"{fetched.name} is up to date.", err=True)
            return earlier
        is_another = earlier and _without_revision(earlier.pinned) != _without_revision(fetched.pinned)
        if earlier and is_another and not (earlier.distribution and found.distribution):
            raise SetupError(
                f"{earlier.name} was added from {earlier.source}. Run `harness remove {earlier.name}` first."
            )
        if refresh and found.distribution and applying.is_editable(found.distribution):
            editable = True
        replaces = [f"in place of {earlier.pinned}"] if earlier and earlier.pinned != fetched.pinned else []
        say("\n  ".join([f"{fetched.name}, from {fetched.pinned}", *replaces, *found.summary]), err=True)
        if not (yes or at_terminal()):
            raise SetupError("Nothing was added, since nobody is here to ask. To add it, give --yes.")
        if not yes:
            click.confirm("Add it?", abort=True, err=True)
        addition = applying.apply(register, fetched, found, editable=editable)
    say(f"{'Updated' if earlier else 'Added'} {addition.name}.", err=True)
    return addition


def _is_current(earlier: Addition, fetched: sources.Fetched, refresh: bool) -> bool:
    """A commit or an exact version cannot change. A folder can, and so can a package's newest version."""
    if fetched.pinned.startswith("git+") or "==" in fetched.pinned:
        return fetched.pinned == earlier.pinned
    return not (refresh or fetched.folder) and fetched.source == earlier.source


def _without_revision(source: str) -> str:
    url, _, inner = source.partition("#")
    return f"{url.rpartition('@')[0]}#{inner}" if source.startswith("git+") else source.partition("==")[0]


def _sources_in(listing: Path) -> list[str]:
    lines = (line.partition(" #")[0].strip() for line in listing.read_text(encoding="utf-8-sig").splitlines())
    return [line for line in lines if line and not line.startswith("#")]


def _save(listing: Path, additions: list[Addition]) -> None:
    lines = listing.read_text(encoding="utf-8-sig").splitlines() if listing.exists() else []
    for addition in additions:
        line = addition.source if addition.source in sources.OPTIONAL_PLUGINS else addition.pinned
        if Path(line).is_absolute():
            line = f"./{Path(os.path.relpath(line, listing.parent)).as_posix()}"
        lines = [*(old for old in lines if _without_revision(old.strip()) != _without_revision(line)), line]
    listing.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    say(f"Listed in {listing}.", err=True)
