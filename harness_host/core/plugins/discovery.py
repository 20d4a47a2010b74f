"""Entry points, found without importing anything. `harness --help` runs this, so it stays light."""

import sys
from collections.abc import Sequence
from functools import lru_cache
from importlib.metadata import Distribution, EntryPoint, entry_points

PLUGINS = "harness_host"
COMMANDS = "harness_host.commands"
EXPORTS = "harness_host.exports"
DISPLAYS = "harness_host.displays"
_PYTEST = "pytest11"


@lru_cache(maxsize=1)
def _installed(path: tuple[str, ...]) -> dict[str, Sequence[EntryPoint]]:
    found = entry_points()
    return {group: found.select(group=group) for group in (PLUGINS, COMMANDS, EXPORTS, DISPLAYS, _PYTEST)}


@lru_cache(maxsize=1)
def _hosts(path: tuple[str, ...]) -> list[Distribution | None]:
    # The pytest plugin marks the host's own distribution, and is far cheaper to read than its name.
    return [entry.dist for entry in _installed(path)[_PYTEST] if entry.value == "harness_host.testing"]


def discover(group: str) -> dict[str, list[EntryPoint]]:
    """The claims on each name, sorted by name. A separately installed copy displaces a bundled one."""
    claims: dict[str, list[EntryPoint]] = {}
    for entry in _installed(tuple(sys.path))[group]:
        claims.setdefault(entry.name, []).append(entry)
    return {
        name: entries if len(entries) == 1 else [entry for entry in entries if not is_bundled(entry)]
        for name, entries in sorted(claims.items())
    }


def is_bundled(entry: EntryPoint) -> bool:
    return entry.dist in _hosts(tuple(sys.path))


def hides_bundled(entry: EntryPoint) -> bool:
    """Whether it is a separately installed copy of a package that the host carries too."""
    return any(is_bundled(each) and each.module == entry.module for each in _installed(tuple(sys.path))[entry.group])


def owner(entry: EntryPoint) -> str | None:
    """The plugin whose package holds a command, an export or a display."""
    package = entry.module.partition(".")[0]
    return next(
        (n for n, (plugin, *_) in discover(PLUGINS).items() if plugin.module.partition(".")[0] == package), None
    )
