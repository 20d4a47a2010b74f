"""Stops a run at set-up if its commands could not be confined as the user asked."""

from harness_host import PATH_LIMITS, Middleware, Session, SetupError, in_thread
from harness_plugin_shell.executor import LocalExecutor, find_shell
from harness_plugin_shell.settings import Settings
from harness_plugin_shell.tool import Shell


class SetupCheck(Middleware):
    """Checks that the named shell and sandbox exist, and that denied paths can bind commands."""

    name = "shell"

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    async def open(self, session: Session) -> None:
        if not any(isinstance(bound.tools.get("shell"), Shell) for bound in session.agents):
            return
        executor, limits = session.executor, session.service(PATH_LIMITS)
        denied = [*limits.globs("read"), *limits.globs("write")] if limits else []
        if self._settings.shell:
            find_shell(self._settings)
        if not denied and self._settings.sandbox in ("auto", "off"):
            return
        is_confined = isinstance(executor, LocalExecutor) and await in_thread(lambda: executor.sandbox.confines)
        if denied and not is_confined:
            raise SetupError(
                f"The path {denied[0]!r} is denied, but commands run without a sandbox here, so they could reach it. "
                "Use a sandbox (see `harness doctor`), disable the shell plugin, or remove the denial."
            )
