"""Exceptions, and the wording that they share."""

from collections.abc import Iterable


class HarnessError(Exception):
    """A fault whose message names the cause and the remedy. The CLI prints it without a traceback."""


class SetupError(HarnessError):
    """Bad usage or configuration: nothing has run."""


class SessionBusy(SetupError):
    """Another run owns the session."""

    def __init__(self, session: str, owner: str) -> None:
        super().__init__(f"Session {session} is in use by {owner}. Wait for it to end, or use `harness send`.")
        self.owner = owner


class SessionWaiting(SetupError):
    """The session cannot take a new task until a human has answered it."""


class StoreError(HarnessError):
    """The journal cannot be read or written. What was committed is safe, and the session resumes from there."""


class StaleOwner(StoreError):
    """The session was taken over, so this run may no longer write to it."""

    def __init__(self, session: str) -> None:
        super().__init__(f"Session {session} was taken over by another process, which continues it.")


class ToolError(Exception):
    """Raised by a tool to refuse a call that is wrong. The model reads the message; nothing is retried."""


class TransientError(Exception):
    """Raised by a tool that did nothing and may be tried again, even if it is unsafe to repeat."""

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


def suggest(name: str, valid: Iterable[str]) -> str:
    """A sentence with the valid name nearest to `name`, or with all of them if none is near."""
    from difflib import get_close_matches

    names = sorted(valid)
    if nearest := get_close_matches(name.lower(), names, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {', '.join(names)}." if names else "There are none to choose from."


def describe(error: BaseException) -> str:
    if isinstance(error, HarnessError | ToolError | TransientError):
        return str(error)
    return f"{type(error).__name__}: {error}".removesuffix(": ")
