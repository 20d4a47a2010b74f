"""Tells the model where its commands run."""

import asyncio
import os
import shlex
from pathlib import Path

from harness_host import ContextProvider, Session, shorten
from harness_plugin_shell.executor import LocalExecutor
from harness_plugin_shell.settings import Settings

_DELAY_SECONDS = 1  # so that the probe does not compete with the first request, and a brief run never pays for it
_PROBE_SECONDS = 20
_DUE, _TASK = "shell.probe_due", "shell.probe_task"


def start_probe(session: Session) -> None:
    """Cut the probe's delay short."""
    if due := session.local.get(_DUE):
        due.set()


class Environment(ContextProvider):
    """The instructions hold what is known at once. The programs' versions follow as a note, when they are ready."""

    name = "shell"

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._on_this_machine: str | None = None  # "" while one of the sessions is probing

    def open(self, session: Session) -> None:
        if isinstance(executor := session.executor, LocalExecutor):
            executor.check_settings()

    def instructions(self, session: Session) -> str | None:
        if "shell" not in session.tools or not isinstance(executor := session.executor, LocalExecutor):
            return None
        text = f"Shell: {Path(executor.shell).name} on {os.uname().sysname}, in {session.workspace}."
        return text if self._settings.sandbox == "off" else f"{text} Write only there and in $TMPDIR."

    def note(self, session: Session) -> str | None:
        if "shell" not in session.tools or not self._settings.probe:
            return None
        if probed := session.events("shell.probed"):
            return str(probed[-1].data["text"])
        if not (task := session.local.get(_TASK)):
            session.local[_DUE] = due = asyncio.Event()
            asyncio.get_running_loop().call_later(_DELAY_SECONDS, due.set)
            session.local[_TASK] = asyncio.create_task(self._probe(session, due))
        elif task.done() and not task.exception():  # if it failed, the first command will show why
            session.append("shell.probed", {"text": task.result()})
            return str(task.result())
        return None

    async def close(self, session: Session) -> None:
        if task := session.local.pop(_TASK, None):
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)
        if not session.parent and isinstance(session.executor, LocalExecutor):
            await session.executor.close()

    async def _probe(self, session: Session, due: asyncio.Event) -> str:
        await due.wait()
        if not isinstance(session.executor, LocalExecutor):
            return await self._ask(session)
        # Many sessions may start at once, on several event loops. One probes for all.
        while self._on_this_machine == "":
            await asyncio.sleep(0.1)
        if self._on_this_machine is None:
            self._on_this_machine, text = "", None
            try:
                text = await self._ask(session)
            finally:
                self._on_this_machine = text
        return self._on_this_machine or ""

    async def _ask(self, session: Session) -> str:
        # Outside the workspace, no file of the project's can choose what a version manager's shim runs.
        script = (
            f"cd /; for name in {shlex.join(self._settings.probe)}; do "
            'version=$("$name" --version 2>/dev/null) || version=missing; echo "$name: $version" | head -n 1; done'
        )
        if isinstance(executor := session.executor, LocalExecutor):
            result = await executor.run(script, timeout=_PROBE_SECONDS, read_only=True)  # nobody has approved it
        else:  # a caller's own executor may run anywhere
            assert executor
            result = await executor.run(f'echo "$0 on $(uname -sm), in $PWD"; {script}', timeout=_PROBE_SECONDS)
        return "In the shell: " + "; ".join(shorten(line, 100) for line in result.output.splitlines())
