"""The service "executor": commands on this machine, in the best sandbox that it has."""

from __future__ import annotations

import asyncio
import os
import shutil
import stat
import threading
import weakref
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness_host import CommandResult, LoopState, Session, SetupError, ToolError, in_thread, own_secrets
from harness_plugin_shell.settings import Settings

if TYPE_CHECKING:
    from harness_plugin_shell.masking import Masker
    from harness_plugin_shell.policy import Planner, Policy
    from harness_plugin_shell.process import Process
    from harness_plugin_shell.sandbox import Orders, Sandbox


class LocalExecutor:
    """Every session with a workspace has one, so it does nothing until the first command."""

    def __init__(self, session: Session, workspace: Path, settings: Settings) -> None:
        self._session, self._workspace, self._settings = session, workspace, settings
        self._running: dict[Process, Policy | None] = {}
        self._sandbox: Sandbox | None = None
        self._preparing = threading.RLock()
        self._remove_folder: Any = None

    @property
    def sandbox(self) -> Sandbox:
        """The mechanism in use. The first use blocks, and raises `SetupError` if the one named does not work."""
        from harness_plugin_shell.choice import choose

        with self._preparing:
            self._sandbox = self._sandbox or choose(self._settings.sandbox, self._workspace)
            return self._sandbox

    @cached_property
    def shell(self) -> str:
        """The path of the shell."""
        return find_shell(self._settings)

    @cached_property
    def planner(self) -> Planner:
        """Knows what commands may read and write."""
        from harness_plugin_shell.policy import Planner

        return Planner(self._settings, self._workspace, self._session)

    @cached_property
    def _masker(self) -> Masker:
        from harness_plugin_shell.masking import Masker

        return Masker(self.planner)

    async def run(
        self, command: str, *, timeout: float, network: bool = False, read_only: bool = False
    ) -> CommandResult:
        """Run a command to its end. Nothing that it starts outlives it."""
        process = await self.start(command, network=network, read_only=read_only)
        await self.wait(process, timeout)
        return CommandResult(process.exit_code, process.output.take())

    async def start(
        self, command: str, *, network: bool = False, read_only: bool = False, may_stay: bool = False
    ) -> Process:
        """Start a command. With `may_stay`, what it leaves running goes on until it is stopped or the session ends."""
        from harness_plugin_shell.process import Process

        orders, policy = await in_thread(self._prepare, command, network, read_only, list(self._session.readable))
        process = await Process.start(orders | {"may_stay": may_stay}, self._settings.output_bytes)
        self._running[process] = policy
        return process

    async def wait(self, process: Process, timeout: float, on_progress: Callable[[str], None] | None = None) -> None:
        """Wait for a command's shell to end. The command is stopped if the time runs out or the wait is cancelled."""
        from harness_plugin_shell.process import happens_within

        process.on_progress = on_progress
        try:
            await happens_within(timeout, process.returned)
        finally:
            process.on_progress = None
            if not process.returned.is_set():
                await process.stop()
        await self.settle(process)

    async def settle(self, process: Process) -> None:
        """Take away what a command has made under a denied name. Raises `ToolError` if it never began."""
        policy = self._running.pop(process, None) if process.ended.is_set() else self._running[process]
        if process.problem:
            raise ToolError(f"The command could not be started: {process.problem}. See `harness doctor`.")
        if policy and self.planner.has_limits:
            process.output.add(os.fsencode(await in_thread(self._remove_denied, policy)))

    async def output_of(self, command: str, process: Process) -> str:
        """The command's new output, without the text of hidden files."""
        output = process.output.take()
        return await in_thread(self._masker.masked, output, command) if output and self.sandbox.confines else output

    def progress_of(self, command: str) -> Callable[[str], None] | None:
        """What shows a command's output as it comes. Masking git's takes too long for that, so it is not shown."""
        from harness_plugin_shell.masking import may_print_history

        if not self.sandbox.confines:
            return self._session.progress
        return None if may_print_history(command) else lambda text: self._session.progress(self._masker.masked(text))

    async def close(self) -> None:
        """Stop every command, and remove the sandbox."""
        await asyncio.gather(*(process.stop() for process in self._running))
        if self._sandbox:
            await in_thread(self._clean_up, self._sandbox)

    def _clean_up(self, sandbox: Sandbox) -> None:
        with self._preparing:
            for policy in filter(None, self._running.values()):
                self._remove_denied(policy)
            sandbox.close()
            if self._remove_folder:
                self._remove_folder()

    def _remove_denied(self, policy: Policy) -> str:
        from harness_plugin_shell.inside.guard import new_folder_in

        notices = []
        with self._preparing:
            for path in self.planner.newly_denied(policy):
                kept = shutil.move(path, new_folder_in(self._undone))
                notices.append(f"\n[The user has denied writing {path}, so the sandbox moved it to {kept}.]\n")
        return "".join(notices)

    @property
    def _undone(self) -> str:
        return str(self._session.host.home / "undone")

    def _prepare(
        self, command: str, network: bool, read_only: bool, shared: list[Path]
    ) -> tuple[Orders, Policy | None]:
        from harness_plugin_shell.places import trusted_program
        from harness_plugin_shell.sandbox import Unavailable
        from harness_plugin_shell.stand_ins import stand_ins_for
        from harness_plugin_shell.variables import environment

        with self._preparing:
            sandbox, folder = self.sandbox, self._folder()
            policy = self.planner.policy(shared, read_only=read_only) if sandbox.confines else None
            if policy and sandbox.has_referee and not network:
                policy.stand_ins = stand_ins_for(self.planner.configs_to_replace(policy), folder)
            try:
                orders = sandbox.orders(policy, folder, network=network) if policy else {}
            except Unavailable as error:
                raise ToolError(f"The command could not be started: {error}. See `harness doctor`.") from None
            keys = own_secrets(self._session.host.layers)
            env = environment(self._settings, self._workspace, folder / "tmp", sandbox, policy, command, keys)
        # A new harness.toml counts only after `harness trust`, and is the user's own unless the command names it.
        new_settings = self._workspace / "harness.toml"
        spared = None if new_settings.name in command or os.path.lexists(new_settings) else str(new_settings)
        guard = {
            "paths": [path for path in orders.pop("undone", []) if path != spared],
            "git_configs": orders.pop("git_configs", []),
            "git": trusted_program("git", self._workspace),
            "keep_in": self._undone,
            "stand_ins": policy.stand_ins if policy else {},
        }
        argv = [self.shell, "-c", "--", command]
        return orders | {"argv": argv, "env": env, "folder": str(self._workspace), "guard": guard}, policy

    def _folder(self) -> Path:
        """Named for the session, so that a resume finds what earlier commands left."""
        import tempfile

        folder = Path(tempfile.gettempdir()).resolve() / f"harness-{self._session.uid}"
        folder.mkdir(mode=0o700, exist_ok=True)
        if folder.is_symlink() or folder.stat().st_uid != os.geteuid():
            raise ToolError(f"{folder} is a link, or another user's. Remove it: it is this session's temp folder.")
        (folder / "tmp").mkdir(exist_ok=True)
        self._remove_folder = self._remove_folder or weakref.finalize(self, _remove, folder, self._session.state)
        return folder


def find_shell(settings: Settings) -> str:
    """The path of the shell. Raises `SetupError` if the one that the user named is not there."""
    if not (found := shutil.which(settings.shell or "bash") or (not settings.shell and "/bin/sh")):
        raise SetupError(f"The shell {settings.shell!r} was not found. Change `shell` under [plugins.shell].")
    return str(Path(found).absolute())


def _remove(folder: Path, state: LoopState) -> None:
    if state.status in ("waiting", "interrupted") and any(folder.glob("tmp/*")):
        return
    for parent, names, _ in os.walk(folder):  # Go, for one, leaves read-only folders
        for inner in (Path(parent, name) for name in names):
            if not inner.is_symlink() and not os.access(inner, os.R_OK | os.W_OK | os.X_OK):
                inner.chmod(stat.S_IRWXU)
    shutil.rmtree(folder, ignore_errors=True)
