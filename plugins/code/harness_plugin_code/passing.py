"""The rule that the project's tests have passed since the last edit."""

import json
import re
import shutil
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from harness_host import (
    Fail,
    Middleware,
    Pass,
    Session,
    ToolCall,
    ToolResult,
    Unchecked,
    Verdict,
    in_thread,
)
from harness_plugin_code.baseline import WorkspaceRule, baseline_of, record, since_completion, tree_now
from harness_plugin_code.tree import LANGUAGES, TooManyFiles, Tree

# The ways to run a whole suite so that the exit code is the suite's own: no filter, no pipe, no `|| true`.
_WHOLE_SUITE = re.compile(
    r"(?:(?:(?:uv|poetry|pdm) run )?(?:\.?venv/bin/)?(?:python[\d.]* -m )?(?P<pytest>pytest)"
    r"|(?:npm|pnpm|yarn)(?: run)? (?P<npm>test)|(?P<cargo>cargo) test|(?P<go>go) test \./\.\.\.|(?P<make>make) test)"
    r"(?: (?:-[qvxs]+|--quiet|--silent|--tb=\w+|2>&1))*"
)
_NO_RUNNER = re.compile(r".*(No module named pytest|: (command )?not found)")
_NO_TESTS_COLLECTED = 5
_SHOWN_CHARACTERS = 4000
_MARGIN_SECONDS = 120


def _suite_of(command: str, configured: str | None) -> str | None:
    command = " ".join(command.split())
    if configured:
        return command if command == " ".join(configured.split()) else None
    return match.lastgroup if (match := _WHOLE_SUITE.fullmatch(command)) else None


def _command_for(language: str, tree: Tree, tests: list[str]) -> str | None:
    if language == "python" and any(path.endswith(".py") for path in tests):
        return f"{_pytest(tree.root)} -q"
    if language == "javascript":
        with suppress(ValueError, LookupError, TypeError):
            if "no test specified" not in json.loads(tree.text("package.json"))["scripts"]["test"]:
                return "npm test"
    if language == "rust" and "Cargo.toml" in tree.files:
        return "cargo test"
    if language == "go" and "go.mod" in tree.files:
        return "go test ./..."
    return "make test" if re.search(r"^test\s*:", tree.text("Makefile"), re.MULTILINE) else None


def _pytest(root: Path) -> str:
    for folder in (".venv", "venv"):
        if (root / folder / "pyvenv.cfg").exists():
            return f"{folder}/bin/python -m pytest"
    if not (pytest := shutil.which("pytest")):
        return "python3 -m pytest"
    # Through Python, the project's own folder can be imported from.
    return "python -m pytest" if Path(shutil.which("python") or "").parent == Path(pytest).parent else "pytest"


class TestRuns(Middleware):
    """Notes when the agent's own run of the whole suite passes."""

    name = "code_test_runs"

    def __init__(self, configured: str | None) -> None:
        self._configured = configured

    async def tool(
        self, session: Session, call: ToolCall, call_next: Callable[[ToolCall], Awaitable[ToolResult]]
    ) -> ToolResult:
        result = await call_next(call)
        has_passed = call.name == "shell" and isinstance(result.data, dict) and result.data.get("exit_code") == 0
        suite = has_passed and _suite_of(str(call.arguments.get("command")), self._configured)
        if suite and (baseline := baseline_of(session)):
            with suppress(TooManyFiles):
                tree = await tree_now(session, baseline)
                await record(session, "code.tests_passed", {"suite": suite, "files": tree.fingerprint()})
        return result


class TestsPass(WorkspaceRule):
    """If source files have changed, the project's tests have passed on the files as they now are."""

    name = "tests_pass"

    def __init__(self, configured: str | None, seconds: float) -> None:
        self._configured, self._seconds = configured, seconds
        self.timeout = seconds * len(LANGUAGES) + _MARGIN_SECONDS

    async def judge(self, session: Session, baseline: dict[str, Any], tree: Tree) -> Verdict | list[Verdict]:
        from harness_plugin_code import inventory

        now = await in_thread(tree.fingerprints_by_language)
        if not (changed := [language for language in now if now[language] != baseline["languages"][language]]):
            return Pass()
        if self._configured:
            return await self._verify(session, self._configured, tree)
        tests = list((await in_thread(inventory.take, tree))["tests"])
        commands = filter(None, dict.fromkeys(_command_for(language, tree, tests) for language in changed))
        verdicts = [await self._verify(session, command, tree) for command in commands]
        return verdicts or Unchecked("Source files changed, but no tests were found. Set test_command, if there are.")

    async def _verify(self, session: Session, command: str, tree: Tree) -> Verdict:
        passes = [(data["suite"], data["files"]) for data in since_completion(session, "code.tests_passed")]
        if (_suite_of(command, self._configured), tree.fingerprint()) in passes:
            return Pass(f"`{command}` has passed since the last edit.")
        if not session.executor:
            return Unchecked(f"`{command}` was not run: this run cannot run commands.")
        if not self._configured and (obstacle := await _obstacle(session, command)):
            return obstacle
        result = await session.executor.run(command, timeout=self._seconds)
        if result.exit_code == 0:
            return Pass(f"`{command}` passed.")
        if not self._configured and _NO_RUNNER.fullmatch(result.output.strip()):
            return Unchecked(f"`{command}` cannot run here ({result.output.strip()}). Set test_command.")
        if not self._configured and "pytest" in command and result.exit_code == _NO_TESTS_COLLECTED:
            return Unchecked(f"`{command}` found no tests.")
        how = f"took more than {self._seconds:g} s" if result.exit_code is None else f"exited with {result.exit_code}"
        return Fail(f"`{command}` {how}.\n{result.output[-_SHOWN_CHARACTERS:]}".strip())


async def _obstacle(session: Session, command: str) -> Verdict | None:
    """Tests are code that the agent may have written, so they run unasked only if it could run them unasked itself."""
    if "shell" not in session.tools:
        return Unchecked(f"`{command}` was not run: the agent may not run commands. Set test_command to allow it.")
    findings = await session.objections("shell", {"command": command})
    statuses = {finding.status for finding in findings}
    if "fail" in statuses:
        return Unchecked(f"`{command}` was not run: a rule forbids it.")
    if statuses & {"ask", "error"}:
        return Fail(f"The tests have not passed since the last edit. Run `{command}`, with nothing added.")
    return None
