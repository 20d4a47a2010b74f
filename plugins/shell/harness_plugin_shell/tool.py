"""The `shell` tool."""

import math
from typing import Any

from harness_host import Action, Check, Fail, Rule, Session, Tool, ToolError, ToolResult
from harness_plugin_shell.executor import LocalExecutor
from harness_plugin_shell.provider import start_probe
from harness_plugin_shell.settings import Settings

_COMMAND_BYTES = 100_000  # Linux takes 128 KiB in one argument


class Shell(Tool):
    name = "shell"
    description = (
        "Run a command in a new shell, without stdin. Its background jobs end with it. "
        "timeout is in seconds. network=true needs approval."
    )
    effects = ("read", "write", "exec", "network")
    timeout = math.inf
    needs = ("executor",)

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def describe(self, arguments: dict[str, Any], session: Session) -> Action:
        from harness_plugin_shell.subjects import parse

        command, network = arguments["command"], arguments.get("network")
        self._check(command, arguments.get("timeout"))
        subjects, opaque, _ = parse(command)
        cautions = ["It asks for the network."] if network else []
        if isinstance(executor := session.executor, LocalExecutor) and executor.sandbox.caution:
            cautions.append(executor.sandbox.caution)
        return Action(
            effects=["read", "write", "exec", *(["network"] if network else [])],
            subjects=subjects,
            opaque=opaque,
            permissions=["network"] if network else [],
            preview=command,
            caution=" ".join(cautions),
        )

    async def execute(
        self, command: str, session: Session, timeout: float | None = None, network: bool | None = None
    ) -> ToolResult:
        assert session.executor
        start_probe(session)
        seconds = timeout or min(session.limits.tool_seconds, self._settings.max_seconds)
        result = await session.executor.run(command, timeout=seconds, network=bool(network))
        lines = [result.output.removesuffix("\n")]
        if result.exit_code is None:
            lines.append(f"[Timed out after {seconds:g} s, and was killed.]")
        elif result.exit_code:
            lines.append(f"[Exit code {result.exit_code}]")
            if isinstance(session.executor, LocalExecutor):
                lines.append(session.executor.hint(result.output, network=bool(network)))
        return ToolResult(data=vars(result), text="\n".join(filter(None, lines)) or "(no output)")

    def _check(self, command: str, timeout: float | None) -> None:
        if not command.strip() or "\0" in command:
            raise ToolError("The command must not be empty or hold a NUL character.")
        if len(command.encode()) > _COMMAND_BYTES:
            raise ToolError(f"The command is longer than {_COMMAND_BYTES:,} bytes. Put it in a file, and run that.")
        if timeout is not None and not 0 < timeout <= self._settings.max_seconds:
            raise ToolError(
                f"timeout is in seconds: more than 0, and at most {self._settings.max_seconds:g} (max_seconds)."
            )


class CommandSucceeded(Rule):
    """In a pipeline, a command exits 0. There is no model to read its output and act on a failure."""

    name, tools, live = "command_succeeded", ["shell"], True

    def fits(self, check: Check) -> bool:
        return bool(check.session and not check.session.has_model and isinstance(check.session.tools["shell"], Shell))

    async def check(self, check: Check) -> Fail | None:
        code, output = check.value["exit_code"], check.value["output"][-2000:].strip()
        how = "timed out" if code is None else f"exited with {code}"
        return None if code == 0 else Fail(f"The command {how}.\n{output}".strip())
