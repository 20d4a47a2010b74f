"""The `History` of a session and its children, read from their states only when a rule asks."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property

from harness_host.core.spec import events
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
        of_children = ((time, _as_a_childs(each)) for state in self._descendants for time, each in state.transcript)
        said = sorted([*self._root.transcript, *of_children], key=lambda each: each[0])
        return [*self._root.earlier, *(message for _, message in said)]

    @property
    def user_messages(self) -> Sequence[str]:
        root = self._root
        said = [(each.time, each.data["task"]) for each in root.events_of(events.TURN_STARTED)]
        for queued in root.events_of(events.MESSAGE_QUEUED):
            data = queued.data
            if data["from"] == "user" and not data.get("by_plugin") and data["id"] not in root.inbox:
                said.append((queued.time, data["text"]))
        for decided in root.events_of(events.DECISION):
            request = root.requests.get(decided.data["id"])
            if request and request.kind == "question" and decided.data["choice"] == "approve":
                said.append((decided.time, decided.data["note"]))
        return [*History(messages=root.earlier).user_messages, *(text for _, text in sorted(said))]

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


def _as_a_childs(message: Message) -> Message:
    return replace(message, source="child") if message.source in ("task", "sent") else message


def _start(call: CallRecord) -> float:
    return call.started or 0.0
