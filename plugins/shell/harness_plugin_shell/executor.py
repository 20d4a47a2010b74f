"""The service "executor": commands on this machine, in the best sandbox that it has."""

from __future__ import annotations

import os
import re
import shutil
import stat
import weakref
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness_host import CommandResult, LoopState, Session, SetupError, ToolError, in_thread
from harness_plugin_shell.settings import Settings

if TYPE_CHECKING:
    from harness_plugin_shell.policy import Planner
    from harness_plugin_shell.sandbox import Sandbox

_FILE_REFUSED = r"Permission denied|Read-only file system|resource busy|EACCES|EROFS"
_NO_NETWORK = r"name resolution|resolve host|unreachable|Conn(ection )?refused|not permitted|EAI_AGAIN|dns error"


class LocalExecutor:
    """Every session with a workspace has one, so it does nothing until the first command."""

    def __init__(self, session: Session, workspace: Path, settings: Settings) -> None:
        self._session, self._workspace, self._settings = session, workspace, settings
        self._remove_temp: Any = None

    @cached_property
    def sandbox(self) -> Sandbox:
        from harness_plugin_shell.sandbox import choose

        return choose(self._settings.sandbox, self._workspace)

    @cached_property
    def shell(self) -> str:
        return find_shell(self._settings)

    def check_settings(self) -> None:
        """Raises `SetupError` if the shell or the sandbox that the user named is not there."""
        if self._settings.shell:
            _ = self.shell
        if self._settings.sandbox != "auto":
            _ = self.sandbox

    async def run(
        self, command: str, *, timeout: float, network: bool = False, read_only: bool = False
    ) -> CommandResult:
        from harness_plugin_shell.process import supervise

        for _ in range(3):  # a file that was to be hidden may have vanished, which stops bubblewrap before the command
            job, env = await in_thread(self._prepare, command, network, read_only, list(self._session.readable))
            result, report = await supervise(job, env, timeout, self._settings.output_bytes)
            if not self.sandbox.failed_to_start(result.exit_code, report):
                return result
        raise ToolError(f"The command could not be started: {(result.output or report).strip()}. See `harness doctor`.")

    def hint(self, output: str, *, network: bool) -> str:
        """Tells the model of the sandbox, if that may be why a command failed."""
        if not self.sandbox.confines:
            return ""
        if not network and re.search(_NO_NETWORK, output, re.IGNORECASE):
            return "[The sandbox has no network. If the command needs it, call again with network=true.]"
        if re.search(_FILE_REFUSED, output):
            return (
                "[The sandbox lets commands write only in the workspace and $TMPDIR, hides secret files, and guards "
                f"harness.toml and git's config and hooks.{self.sandbox.hint()}]"
            )
        return ""

    async def close(self) -> None:
        if self._remove_temp:
            await in_thread(self._remove_temp)

    @cached_property
    def _planner(self) -> Planner:
        from harness_plugin_shell.policy import Planner

        journal = getattr(self._session.store, "path", None)
        return Planner(self._settings, self._workspace, self._session.host, journal)

    def _prepare(
        self, command: str, network: bool, read_only: bool, shared: list[Path]
    ) -> tuple[dict[str, Any], dict[str, str]]:
        from harness_plugin_shell.variables import environment

        temp, argv = self._temp(), [self.shell, "-c", "--", command]
        job: dict[str, Any] = {
            "argv": argv,
            "folder": str(self._workspace),
            "keep_in": str(self._session.host.home / "undone"),
        }
        if self.sandbox.confines:
            job |= self.sandbox.job(argv, self._planner.policy(temp, shared, read_only=read_only), network=network)
        return job, environment(self._settings, self._workspace, temp, confined=self.sandbox.confines)

    def _temp(self) -> Path:
        """Named for the session, so that a resume finds what earlier commands left."""
        import tempfile

        folder = Path(tempfile.gettempdir()).resolve() / f"harness-{self._session.uid}"
        folder.mkdir(mode=0o700, exist_ok=True)
        if folder.is_symlink() or folder.stat().st_uid != os.geteuid():
            raise ToolError(f"{folder} is a link, or another user's. Remove it: it is this session's temp folder.")
        self._remove_temp = self._remove_temp or weakref.finalize(self, _remove, folder, self._session.state)
        return folder


def find_shell(settings: Settings) -> str:
    if not (found := shutil.which(settings.shell or "bash") or (not settings.shell and "/bin/sh")):
        raise SetupError(f"The shell {settings.shell!r} was not found. Change `shell` under [plugins.shell].")
    return str(Path(found).absolute())


def _remove(folder: Path, state: LoopState) -> None:
    if state.status in ("waiting", "interrupted") and any(folder.glob("*")):
        return
    for parent, names, _ in os.walk(folder):  # Go, for one, leaves read-only folders
        for inner in (Path(parent, name) for name in names):
            if not inner.is_symlink() and not os.access(inner, os.R_OK | os.W_OK | os.X_OK):
                inner.chmod(stat.S_IRWXU)
    shutil.rmtree(folder, ignore_errors=True)
