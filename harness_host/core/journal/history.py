"""The `History` of a session and its children, read from their states only when a rule asks."""

from collections.abc import Iterable, Sequence
from functools import cached_property

from harness_host.core.spec.calls import CallRecord, Outcome
from harness_host.core.spec.history import History, PastCall
from harness_host.core.spec.messages import Message
from harness_host.core.spec.state import LoopState

_SUCCEEDED = {None: None, Outcome.UNKNOWN: None, Outcome.OK: True, Outcome.REJECTED: True}


class SessionHistory(History):
    """The history that the rules of a stored or running session see.

    Args:
        root: The state of the root session.
        descendants: Those of its children, and of theirs.
        without: The call that is being judged.
    """

    def __init__(
        self, root: LoopState, descendants: Iterable[LoopState] = (), without: CallRecord | None = None
    ) -> None:
        self._root, self._descendants, self._without = root, descendants, without

    @property
    def messages(self) -> Sequence[Message]:
        said = sorted((each for state in self._states for each in state.transcript), key=lambda each: each.time)
        return [*self._root.earlier, *(each.message for each in said)]

    @property
    def last_user_message(self) -> str:
        return self._root.last_user_message  # a child's task is a model's text

    def _all_calls(self) -> Sequence[PastCall]:
        return self._past_calls

    @property
    def _states(self) -> list[LoopState]:
        return [self._root, *self._descendants]

    @cached_property
    def _past_calls(self) -> list[PastCall]:
        records = [call for state in self._states for call in list(state.all_calls.values())]
        ran = sorted((call for call in records if call.started and call is not self._without), key=_start)
        own = (PastCall(call.tool, call.arguments, call.data, _SUCCEEDED.get(call.outcome, False)) for call in ran)
        return [*History.from_messages(self._root.earlier).calls(), *own]


def _start(call: CallRecord) -> float:
    return call.started or 0.0
