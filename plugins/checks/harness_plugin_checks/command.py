"""`--check COMMAND`."""

from harness_host import Check, Fail, Pass, Rule, Session, SetupError, Verdict

_FEEDBACK_CHARACTERS = 6000
_CLEAN_UP_SECONDS = 30


class CommandRule(Rule):
    """The command exits 0. It runs on each proposed answer, when every call and child has ended."""

    on, root_only, live, needs = "answer", True, True, ["executor"]

    def __init__(self, command: str, timeout: float = 600) -> None:
        # The command is part of the name, so that a resume notices if it was dropped or changed.
        self.name, self._command, self._seconds = f"check `{command}`", command, timeout
        self.timeout = timeout + _CLEAN_UP_SECONDS
        if not command.strip():
            raise SetupError("--check needs a command: an empty one would always pass.")

    async def check(self, check: Check, session: Session) -> Verdict:
        assert session.executor
        result = await session.executor.run(self._command, timeout=self._seconds)
        if result.exit_code == 0:
            return Pass("It exited with 0.")
        how = f"timed out after {self._seconds:g} s" if result.exit_code is None else f"exited with {result.exit_code}"
        return Fail(f"It {how}.\n{_ends(result.output.strip())}".strip())


def _ends(output: str) -> str:
    """Compilers put the cause first, and test runners last."""
    if len(output) <= _FEEDBACK_CHARACTERS:
        return output
    head, tail = _FEEDBACK_CHARACTERS // 3, _FEEDBACK_CHARACTERS * 2 // 3
    return f"{output[:head]}\n[{len(output) - head - tail:,} characters left out]\n{output[-tail:]}"
