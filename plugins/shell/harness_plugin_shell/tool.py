"""The `shell` tool."""

import math
import re
from typing import Any

from harness_host import Action, Check, CommandResult, Fail, OutcomeUnknown, Rule, Session, Tool, ToolError, ToolResult
from harness_plugin_shell.executor import LocalExecutor
from harness_plugin_shell.jobs import add_job, check_room
from harness_plugin_shell.provider import start_probe
from harness_plugin_shell.settings import Settings

_COMMAND_BYTES = 100_000  # Linux takes 128 KiB in one argument
_FIRST_OUTPUT_SECONDS = 0.5  # a job that fails at once is reported with its call
_OUTSIDE_PATH = re.compile(r"""(?<![^\s='"<])(?:/|~/|\.\./?)[^\s'";|&<>()*?]*""")
_HOME = re.compile(r'\$(HOME\b|\{HOME\})"?')
_SLEEPS = re.compile(r"(?:^|[;&|(\n]|\bdo\b)\s*sleep\s")
_ABOUT_PROCESSES = {"ps", "pgrep", "pidof", "pstree", "top", "lsof", "ss", "netstat"}  # a reader would see no job


class Shell(Tool):
    """Runs one command line."""

    name = "shell"
    description = (
        "Run a command in a new shell, without stdin. background=true or & starts a job. network needs approval."
    )
    effects = ("read", "write", "exec", "network")
    timeout = math.inf
    needs = ("executor",)
    incidental = advanced = ("timeout", "network", "background")

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def describe(self, arguments: dict[str, Any], session: Session) -> Action:
        from harness_plugin_shell.subjects import parse

        command, network, background = arguments["command"], arguments.get("network"), arguments.get("background")
        self._check(command, None if background else arguments.get("timeout"))  # a job has no timeout
        parsed = parse(command)
        effects, permissions, cautions, harmless = ["read", "write", "exec"], [], [], list[str]()
        if network:
            effects, permissions, cautions = [*effects, "network"], ["network"], ["It asks for the network."]
        if not isinstance(executor := session.executor, LocalExecutor):
            if background:
                raise ToolError("This executor has no background jobs. Call again without `background`.")
        elif not executor.sandbox.confines:
            cautions.append(executor.sandbox.caution)
            if self._settings.sandbox != "off":
                permissions.append("unconfined")
                cautions.append("To let --yes approve such commands, add --sandbox off.")
        elif not network and _suits_a_reader(command, parsed.subjects, executor):
            if parsed.only_reads and not background:
                effects = ["read"]
            else:
                harmless += parsed.harmless
        return Action(
            effects=effects,
            subjects=parsed.subjects,
            opaque=parsed.opaque,
            permissions=permissions,
            preview=command,
            caution=" ".join(cautions),
            harmless=harmless,
        )

    async def execute(
        self,
        command: str,
        session: Session,
        timeout: float | None = None,
        network: bool | None = None,
        background: bool | None = None,
    ) -> ToolResult:
        from harness_plugin_shell.refusals import explanation

        executor, network, notes, facts = session.executor, bool(network), [], dict[str, Any]()
        assert executor
        start_probe(session)
        seconds = timeout or self._settings.default_seconds(session)
        if not isinstance(executor, LocalExecutor):
            result = await executor.run(command, timeout=seconds, network=network)
        else:
            from harness_plugin_shell.process import happens_within

            # What was approved decides the sandbox.
            read_only = set(session.call.effects) == {"read"}
            if background:
                check_room(session)
            process = await executor.start(command, network=network, read_only=read_only, may_stay=not read_only)
            if not background or await happens_within(_FIRST_OUTPUT_SECONDS, process.returned):
                await executor.wait(process, seconds, executor.progress_of(command))
            is_job = not (process.ended.is_set() or process.was_stopped)
            job = add_job(session, command, process, network=network) if is_job else None
            result = CommandResult(process.exit_code, await executor.output_of(command, process))
            if job:
                facts["job"], job.first_output = job.id, result.output
                notes.append(f"[Running as job {job.id}.]")
            notes.append(explanation(command, result, executor.sandbox, network=network, read_only=read_only))

        if result.exit_code:
            notes.insert(0, f"[Exit code {result.exit_code}]")
        elif result.exit_code is None and "job" not in facts:
            notes.insert(0, f"[Timed out after {seconds:g} s, and was killed.]")
        text = "\n".join(filter(None, [result.output.removesuffix("\n"), *notes])) or "(no output)"
        if network and result.exit_code is None and "job" not in facts:
            raise OutcomeUnknown(f"{session.bounded(text)}\nIt had the network, so it may have taken effect.")
        if _SLEEPS.search(command):
            facts["waited"] = True
        return ToolResult(data=vars(result) | facts, text=text)

    def _check(self, command: str, timeout: float | None) -> None:
        if not command.strip() or "\0" in command:
            raise ToolError("The command must not be empty or hold a NUL character.")
        if len(command.encode()) > _COMMAND_BYTES:
            raise ToolError(f"The command is longer than {_COMMAND_BYTES:,} bytes. Put it in a file, and run that.")
        if timeout is not None and not 0 < timeout <= self._settings.max_seconds:
            raise ToolError(
                f"timeout is in seconds: more than 0, and at most {self._settings.max_seconds:g} (max_seconds)."
            )


def _suits_a_reader(command: str, subjects: list[str], executor: LocalExecutor) -> bool:
    """A command that looks at what the read-only sandbox leaves out would be misled there, so it needs approval."""
    if any(subject.partition(" ")[0] in _ABOUT_PROCESSES for subject in subjects):
        return False
    return not any(map(executor.planner.is_beyond_readers, set(_OUTSIDE_PATH.findall(_HOME.sub("~", command)))))


class CommandSucceeded(Rule):
    """In a pipeline, a command exits 0. There is no model to read its output and act on a failure."""

    name, tools, live = "command_succeeded", ["shell"], True

    def fits(self, check: Check) -> bool:
        return bool(check.session and not check.session.has_model and isinstance(check.session.tools["shell"], Shell))

    async def check(self, check: Check) -> Fail | None:
        code, output = check.value["exit_code"], check.value["output"][-2000:].strip()
        how = "timed out" if code is None else f"exited with {code}"
        return (
            None
            if code == 0 or (code is None and "job" in check.value)
            else Fail(f"The command {how}.\n{output}".strip())
        )
