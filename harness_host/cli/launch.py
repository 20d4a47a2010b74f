"""The `Profile` of a command line."""

import os
from collections.abc import Sequence
from importlib.metadata import EntryPoint
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import click

from harness_host.agents.profile import Profile
from harness_host.cli.display import Display, at_terminal
from harness_host.cli.output import say
from harness_host.core.plugins import settings
from harness_host.core.plugins.discovery import DISPLAYS, EXPORTS, discover, owner
from harness_host.core.plugins.trust import Trust
from harness_host.core.spec.errors import SetupError, describe


def exports() -> dict[str, EntryPoint]:
    """The installed forms of a session, by name. `Launch.load` gives each as `async (store, session) -> bytes`."""
    return {name: claims[0] for name, claims in discover(EXPORTS).items()}


class Launch(Profile):
    """A `Profile` that can ask at the terminal. Commands get one from `place_options` or `run_options`."""

    @classmethod
    def before_parsing(cls, arguments: Sequence[str]) -> Self:
        """Just what decides which plugins may be imported, from a command line that has not been parsed yet."""
        words = [part for word in arguments for part in (word.split("=", 1) if word.startswith("--") else [word])]

        def values(flag: str) -> list[str]:
            return [value for name, value in pairwise(words) if name == flag]

        launch = cls(flags={"disable": [name for value in values("--disable") for name in value.split(",")]})
        launch.workspace = Path([".", *values("--workspace")][-1]).resolve()
        launch.config = next((Path(value).resolve() for value in reversed(values("--config"))), None)  # as click does
        for file in values("--flow"):
            launch.read_flow(Path(file))
        return launch

    def offer_trust(self, file: Path) -> bool:
        if not at_terminal():
            return False
        say(f"{file} is not trusted yet. It can run commands and redirect keys. It says:\n", err=True)
        say(settings.read_limited(file).decode(errors="replace"), err=True)
        if agreed := click.confirm("Trust it?", err=True):
            Trust(settings.default_home(), self.workspace).grant([file], keep=True)
        return agreed

    def load(self, entry: EntryPoint) -> Any:
        """Import a plugin's command, export or display, unless the plugin is disabled."""
        plugin = owner(entry) or entry.module
        if plugin in self.settings.disable:
            raise SetupError(f"`{entry.name}` comes from the plugin {plugin}, which is disabled.")
        try:
            return entry.load()
        except Exception as error:
            raise SetupError(f"`{entry.name}` of plugin {plugin} failed to load: {describe(error)}.") from error

    def display(self) -> Display:
        """A plugin's display on a terminal, and otherwise plain lines."""
        if at_terminal() and os.environ.get("TERM") != "dumb":
            for entry, *_ in discover(DISPLAYS).values():
                if owner(entry) not in self.settings.disable:
                    display: Display = self.load(entry)()
                    return display
        return Display()
