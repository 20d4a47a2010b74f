"""Tells the model where its commands run."""

import asyncio
import os
import shlex
import shutil
from functools import cached_property
from pathlib import Path
from typing import TypedDict

from harness_host import ContextProvider, EventType, Key, Session, ToolError, shorten
from harness_plugin_shell.executor import LocalExecutor
from harness_plugin_shell.jobs import news_of_jobs, running_jobs
from harness_plugin_shell.settings import Settings


class Probed(TypedDict):
    """The versions of the programs that commands can run."""

    text: str


_PROBED = EventType[Probed]("shell.probed")
_PROBE = Key[asyncio.Task[str]]("shell.probe")
_PROBE_SECONDS = 10


def start_probe(session: Session) -> None:
    """Called with each command. The first starts the probe, to run beside it, if the agent has the provider."""
    # A small model takes a note after a result for a new request.
    if not (session.lean or _PROBE in session.local or session.events(_PROBED)):
        for provider in session.providers:
            if isinstance(provider, Environment) and provider.programs:
                session.local[_PROBE] = asyncio.create_task(provider.probe(session))


class Environment(ContextProvider):
    """The instructions hold what is known at once. Versions take time to learn, so they follow the first command."""

    name = "shell"

    def __init__(self, settings: Settings) -> None:
        self.programs, self._settings = settings.probe, settings
        self._on_this_machine: str | None = None

    @cached_property
    def _found(self) -> str:
        return ", ".join(filter(shutil.which, self.programs))

    def instructions(self, session: Session) -> str | None:
        if "shell" not in session.tools or not isinstance(executor := session.executor, LocalExecutor):
            return None
        found = self._found
        place = "the workspace" if session.lean else session.workspace  # a small model would spell it out in each call
        return (
            f"Shell: {Path(executor.shell).name} on {os.uname().sysname}{f' with {found}' if found else ''}, "
            f"in {place}.{'' if self._settings.sandbox == 'off' else ' Write only there and in $TMPDIR.'} "
            f"Default timeout: {self._settings.default_seconds(session):g} s."
        )

    async def note(self, session: Session) -> dict[str, str]:
        if probe := session.local.pop(_PROBE, None):
            session.append(_PROBED, Probed(text=await probe))
        versions = probed[-1].data["text"] if (probed := session.events(_PROBED)) else ""
        return ({"versions": versions} if versions else {}) | news_of_jobs(session)

    def status(self, session: Session) -> str | None:
        return f"jobs: {len(running)}" if (running := running_jobs(session)) else None

    async def close(self, session: Session) -> None:
        if probe := session.local.pop(_PROBE, None):
            probe.cancel()
            await asyncio.gather(probe, return_exceptions=True)
        await asyncio.gather(*(job.process.stop() for job in running_jobs(session)))

    async def probe(self, session: Session) -> str:
        """Ask each program for its version."""
        # Outside the workspace, no file of the project's can choose what a version manager's shim runs.
        script = (
            f"cd /; for name in {shlex.join(self.programs)}; do "
            '{ version=$("$name" --version 2>&1) || version=missing; echo "$name: $version" | head -n 1; } & '
            "done | sort"
        )
        executor = session.executor
        assert executor
        try:
            if not isinstance(executor, LocalExecutor):  # a caller's own executor may run anywhere
                script = f'echo "$0 on $(uname -sm), in $PWD"; {script}'
                return _summary((await executor.run(script, timeout=_PROBE_SECONDS)).output)
            if self._on_this_machine is None:  # nobody has approved this command, so it may not write
                result = await executor.run(script, timeout=_PROBE_SECONDS, read_only=True)
                self._on_this_machine = _summary(result.output)
            return self._on_this_machine
        except (ToolError, OSError):  # the command itself has shown what is wrong
            return ""


def _summary(output: str) -> str:
    return output and "In the shell: " + "; ".join(shorten(line, 100) for line in output.splitlines()[:50])
