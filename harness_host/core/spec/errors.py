"""Exceptions, and the wording that they share."""

from collections.abc import Collection, Iterable

from harness_host.core.util.spelling import suggest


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


class NoSuchSession(SetupError):
    """The store has no session of that name."""

    def __init__(self, session: str) -> None:
        super().__init__(f"There is no session {session!r} in this store. `harness sessions` lists them.")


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


class OutcomeUnknown(Exception):
    """Raised by a tool that cannot tell whether it took effect. The call is repeated only if a human agrees."""


def describe(error: BaseException) -> str:
    """An exception as one line for a user or a model. Our own messages need no type in front."""
    if isinstance(error, HarnessError | ToolError | TransientError | OutcomeUnknown):
        return str(error)
    return f"{type(error).__name__}: {error}".removesuffix(": ")


def refuse_unknown(lead: str, given: Iterable[str], known: Collection[str]) -> None:
    """Raise a `SetupError` for the first name that is not known, as in "LEAD 'nmae'. Did you mean 'name'?"."""
    if unknown := sorted(name for name in given if name not in known):
        raise SetupError(f"{lead} {unknown[0]!r}. {suggest(unknown[0], known)}")
