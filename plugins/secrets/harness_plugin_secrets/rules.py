"""The rules on calls and on files."""

from harness_host import Check, Fail, Rule, Verdict, Warn, in_thread, to_json
from harness_plugin_secrets.calls import real_arguments
from harness_plugin_secrets.detector import PLACEHOLDER
from harness_plugin_secrets.settings import Settings
from harness_plugin_secrets.vault import Vault, text_of


class NoSecretsInCalls(Rule):
    """A credential is not written anywhere new, and a placeholder is never written in its place."""

    name, on, live = "no_secrets_in_calls", "tool_call", True

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def fits(self, check: Check) -> bool:
        """A call has been through the journal, so any credential in it has become a placeholder."""
        return bool(check.session and PLACEHOLDER.search(to_json(check.arguments)))

    async def check(self, check: Check) -> Verdict | None:
        session, action = check.session, check.action
        assert session and action and check.tool
        arguments = await real_arguments(session, self._settings, check.tool, check.arguments)
        left = {match[0] for match in PLACEHOLDER.finditer(to_json(arguments))}
        for path in action.paths if left else ():  # such text may be in a file already, as in a manual
            text = await in_thread(text_of, session, path)
            left = {each for each in left if each not in text}
        if not left:
            return None
        what = f"{min(left)} stands for a credential"
        if "write" in action.effects or "exec" in action.effects:
            return Fail(
                f"{what}, which may only stay in the file that holds it, through write_file or edit_file. "
                "Have the code read it from an environment variable, or ask the user to put it in."
            )
        if not session.has_model:
            return Fail(f"{what} that is not stored, and so was lost when the run paused. Pass credentials as `deps`.")
        if "network" in action.effects:
            return Warn(f"{what}, and {check.tool} gets only the placeholder. See pass_to under [plugins.secrets].")
        return None


_SHORT_BYTES = 20_000  # waking a thread would be much of the work on such a file
_EXAMPLE = "DB_PASSWORD=" + "q7Lm2" * 3


class NoSecretsInFiles(Rule):
    """The file holds no credential. For `harness check`: in a run, an agent is not blamed for what a file held."""

    name, on, verifies = "no_secrets_in_files", "file", False
    passes = [Check.of_file("settings.py", b'PASSWORD = os.environ["DB_PASSWORD"]')]
    fails = [Check.of_file("deploy.sh", _EXAMPLE.encode())]

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def fits(self, check: Check) -> bool:
        return check.session is None and b"\0" not in check.content[:8000]

    async def check(self, check: Check) -> list[Verdict]:
        return self._faults(check) if len(check.content) < _SHORT_BYTES else await in_thread(self._faults, check)

    def _faults(self, check: Check) -> list[Verdict]:
        text, line, position = check.value.replace("\r\n", "\n").replace("\r", "\n"), 1, 0
        found: dict[int, Verdict] = {}
        last = None
        for secret in Vault(self._settings).find(text):
            line, position = line + text.count("\n", position, secret.start), secret.start
            if not (secret.kind == "private-key" and last == (secret.kind, line - 1)):  # one key, line after line
                found[line] = Fail(f"This looks like a credential ({secret.kind}).", f"line {line}")
            last = secret.kind, line
        return list(found.values())
