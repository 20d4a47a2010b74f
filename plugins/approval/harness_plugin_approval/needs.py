"""What a call needs beyond its ordinary effects. `--yes` approves none of this."""

from pathlib import Path, PurePath
from typing import NamedTuple

from harness_host import Action, Session, is_secret_file
from harness_plugin_approval.patterns import PROTECTED, SECRET

CLAUDE_SETTINGS = (".claude/settings.json", ".claude/settings.local.json")


class Need(NamedTuple):
    """One permission that a call needs, perhaps for one path."""

    permission: str  # what `--allow` names to grant it
    path: str | None = None

    def __str__(self) -> str:
        if self.permission == SECRET:
            return f"{self.path or 'What it reads'} usually holds secrets."
        if self.permission == PROTECTED:
            return f"{self.path} controls what the harness or git runs."
        return f"It needs the permission {self.permission}."


def needs_of(action: Action, session: Session | None) -> list[Need]:
    """The action's own permissions, and those that its paths call for."""
    needs = [Need(name) for name in action.permissions if name != SECRET]
    secret: list[str | None] = [path for path in action.paths if is_secret_file(path)]
    if SECRET in action.permissions and not secret:
        secret = [*action.paths] or [None]
    needs += (Need(SECRET, path) for path in secret)
    if "write" in action.effects:
        needs += (Need(PROTECTED, path) for path in action.paths if _is_protected(path, session))
    return needs


def _is_protected(path: str, session: Session | None) -> bool:
    parts = PurePath(path.lower()).parts
    if ".git" in parts or parts[-1:] == ("harness.toml",) or "/".join(parts[-2:]) in CLAUDE_SETTINGS:
        return True
    if not (session and (workspace := session.workspace)):
        return False
    # Either name may be a link, and a file given as --config or --flow is obeyed on resume with no check of trust.
    named = (Path(layer.source) for layer in session.host.layers if layer.is_file)
    guarded = (*(workspace / name for name in (".git", "harness.toml", *CLAUDE_SETTINGS)), *named)
    target = PurePath(str(workspace / path).lower())
    return any(target.is_relative_to(str(each.resolve()).lower()) for each in guarded)
