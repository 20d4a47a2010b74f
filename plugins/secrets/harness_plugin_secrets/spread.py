"""Notices a credential that a command has put into a file. A command's arguments do not show what it writes."""

from collections import Counter
from contextlib import suppress

from harness_host import CHANGES, Check, Fail, Rule, Session, Unchecked, Verdict, Warn, events, is_secret_file
from harness_plugin_secrets.settings import Settings
from harness_plugin_secrets.vault import Vault

_LARGEST_FILE = 2_000_000


class NoSecretsCopied(Rule):
    """No command has copied a credential into a file that is not meant for secrets. It reads only changed files."""

    name, on, live, root_only, verifies = "no_secrets_copied", "answer", True, True, False

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def fits(self, check: Check) -> bool:
        if not (session := check.session):
            return False
        may_have_run = bool(session.state.children) or any(
            "exec" in event.data["effects"] for event in session.events(events.CALL_STARTED)
        )
        return may_have_run and bool(check.changes or (session.workspace and session.service(CHANGES) is None))

    def check(self, check: Check, session: Session) -> Verdict | list[Verdict]:
        if not check.changes:
            return Unchecked("No plugin records which files have changed. Enable the plugin snapshots.")
        vault, budget = Vault.of(session, self._settings), self._settings.max_bytes
        had, has = Counter[str](), Counter[str]()  # how many of the changed files hold each credential, by tag
        gained: dict[str, set[str]] = {}
        for change in check.changes:
            if (budget := budget - len(change.old or b"") - len(change.new or b"")) < 0:
                return Unchecked(f"The changed files hold more than {self._settings.max_bytes:,} bytes (max_bytes).")
            old, new = _tags(vault, change.old), _tags(vault, change.new)
            had.update(old)
            has.update(new)
            is_comparable = change.kind == "added" or change.old is not None
            if new - old and is_comparable and not is_secret_file(change.path):
                gained[change.path] = new - old
        spread = {tag for tags in gained.values() for tag in tags if has[tag] > had[tag]}  # and not just moved
        copied = {tag for tag in spread if had[tag] or tag in vault.from_environment}
        copied |= self._in_unchanged_files(session, {tag: vault.values[tag] for tag in spread - copied}, check)
        return [
            Fail(f"A credential was copied into {path}. Take it out.", subject=path)
            if tags & copied
            else Warn(f"{path} now holds what looks like a credential.", subject=path)  # such as a clone's test key
            for path, tags in gained.items()
            if tags & spread
        ]

    def _in_unchanged_files(self, session: Session, values: dict[str, str | None], check: Check) -> set[str]:
        """The tags of those values that the workspace had before. Only a new credential costs this search."""
        sought = {tag: value.encode() for tag, value in values.items() if value}
        changed, budget, found = {change.path for change in check.changes}, self._settings.max_bytes, set[str]()
        if not (sought and session.files and session.workspace):
            return found
        for path in (path for path in session.files.walk() if path not in changed):
            with suppress(OSError):
                if (size := (session.workspace / path).stat().st_size) <= _LARGEST_FILE:
                    content, budget = session.files.read(path), budget - size
                    found.update(tag for tag, value in sought.items() if value in content)
            if budget < 0 or len(found) == len(sought):
                break
        return found


def _tags(vault: Vault, content: bytes | None) -> set[str]:
    if not content or len(content) > _LARGEST_FILE or b"\0" in content[:8000]:
        return set()
    return set(vault.held_in(content.decode("utf-8-sig", "replace")))
