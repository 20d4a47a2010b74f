"""How a turn ends."""

from harness_host.records.conditions import TermReason


class Halt(BaseException):
    """Unwinds the turn. It is no `Exception`, so that a tool's or a plugin's handler does not swallow it."""

    def __init__(self, status: str, reason: str, error: str | None = None) -> None:
        super().__init__(error)
        self.status, self.reason, self.error = status, reason, error


class Waiting(Halt):
    """A human must decide, and none is at hand. Open calls stay open."""

    def __init__(self, error: str | None = None) -> None:
        super().__init__("waiting", TermReason.AWAITING_HUMAN_DECISION, error)
