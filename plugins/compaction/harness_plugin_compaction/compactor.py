"""Decides when a history is compacted, and what stays of it."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from pydantic import Field

from harness_host import (
    ErrorCategory,
    Failure,
    Message,
    Middleware,
    ModelError,
    ModelReply,
    ModelRequest,
    Options,
    Session,
)
from harness_plugin_compaction.meter import Meter, text_units, total, units

_OVERFLOW_RETRIES = 4
_LEAST_ROOM = 400  # units
_LONGEST_SUMMARY = 3000  # units


class Settings(Options):
    """The `[plugins.compaction]` table."""

    threshold: float = Field(
        default=0.8, ge=0.1, le=0.95, description="Compact when a request would fill this share of the window."
    )
    keep: float = Field(
        default=0.25,
        ge=0.05,
        le=0.4,
        description="The share of the room for history that recent messages keep, word for word. "
        "What is older shrinks to the same share.",
    )
    instructions: str = Field(default="", description="Added to the request for a summary: what it must hold.")


class Compactor(Middleware):
    """Compacts before a request that would be too large, and after one that was refused as too large."""

    name = "compaction"
    priority = -1000  # outermost: the others must see the request that is really sent

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    async def model(
        self, session: Session, request: ModelRequest, call_next: Callable[[ModelRequest], Awaitable[ModelReply]]
    ) -> ModelReply:
        if request.purpose != "step":
            return await call_next(request)
        meter, retries = Meter.of(session), _OVERFLOW_RETRIES
        if meter.tokens > self._limit(session, meter) and await self._make_room(session, "threshold"):
            request = replace(request, messages=list(session.state.history))
        while True:
            try:
                reply = await call_next(request)
            except ModelError as error:
                if error.category != ErrorCategory.CONTEXT_OVERFLOW or not retries:
                    raise
                meter.overflowed(error.failure)
                if not await self._make_room(session, "overflow"):
                    raise
                request, retries = replace(request, messages=list(session.state.history)), retries - 1
            else:
                meter.report(reply.usage.input_tokens)
                return reply

    async def compact(self, session: Session, trigger: str, focus: str = "") -> bool:
        """Shrink the history, and say whether there was anything to gain. A manual compaction always summarises."""
        from harness_plugin_compaction.cuts import cleared, split, squeezed

        meter, manual, pageable = Meter.of(session), trigger == "manual", "read_result" in session.tools
        task, history = meter.task, session.state.history
        fixed = _fixed_units(session, meter)
        room = max(self._limit(session, meter) / meter.rate - fixed, _LEAST_ROOM)
        share = room * self._settings.keep

        def size(messages: Sequence[Message]) -> int:
            return total(each for each in messages if each is not task)

        # Notes go, since their providers state them again.
        old, recent = split([each for each in history if each.source != "note"], 0 if manual else share, task)
        head = [cleared(each, pageable) for each in old]
        left = room * 0.95 - min(size(head), share)
        tail = squeezed(recent, left, task, pageable)
        if size(tail) > left:  # the last reply's own arguments, or the sheer number of its results
            old, head, tail = old + recent, head + recent, []
        summarised = size(head) > (0 if manual else share)
        if summarised:
            head = await self._summarised(session, meter, old, share, focus)
        # A service may sign a reply's reasoning together with all that came before it, which has now changed.
        messages = [replace(each, provider_data=None) if each.provider_data else each for each in (*head, *tail)]
        after = fixed + size(messages)
        if after > meter.units * 0.98 and (manual or not summarised):
            return False
        sizes = {"tokens_before": meter.tokens, "tokens_after": int(meter.tokens * after / meter.units)}
        await session.compact(messages, trigger=trigger, summarised=summarised, **sizes, **meter.facts())
        return True

    async def _make_room(self, session: Session, trigger: str) -> bool:
        meter = Meter.of(session)
        if (fixed := _fixed_units(session, meter)) > session.context_window:
            message = (
                f"The task, the instructions and the tools alone take about {fixed:,} tokens, and the model's window "
                f"is {session.context_window:,}. Put long text in a file and name the file, or use a model with a "
                "larger window. If this model has one, give its size with --context-window."
            )
            raise ModelError(Failure(message=message), ErrorCategory.CONTEXT_OVERFLOW)
        changed = await self.compact(session, trigger)
        if changed and Meter.of(session).tokens > self._limit(session, meter):  # the restated notes have grown
            await self.compact(session, trigger)
            Meter.of(session)
        return changed

    def _limit(self, session: Session, meter: Meter) -> float:
        """The size of request, in tokens, that sets off a compaction."""
        reply = (session.agent.model_options or session.host.settings.model_options).max_output_tokens or 0
        uncut = (meter.prompt + (units(meter.task) if meter.task else 0)) * meter.rate
        window, model = meter.window, session.model
        # A window that the user has set is used in full, whatever it costs.
        if session.context_window == model.context_window and uncut * 2 < (model.price_rises_above or 0):
            window = min(window, model.price_rises_above or window)
        usable = min(window, meter.window - min(reply, meter.window / 2))
        # What cannot be cut may be near the threshold by itself. Half of what it leaves is then used.
        return min(usable, max(window * self._settings.threshold, (uncut + usable) / 2))

    async def _summarised(
        self, session: Session, meter: Meter, old: list[Message], share: float, focus: str
    ) -> list[Message]:
        """The task, as many of the messages sent since as fit, and a summary of everything."""
        from harness_plugin_compaction.summary import summarise

        size = int(min(share * 0.7, _LONGEST_SUMMARY))
        start = next((index for index, each in enumerate(old) if each is meter.task), len(old))
        kept, left = {id(meter.task)}, share - size
        for message in sorted((each for each in old[start:] if each.source == "sent"), key=units):
            if (left := left - units(message)) >= 0:
                kept.add(id(message))
        summary = await summarise(session, meter, old, size, f"{self._settings.instructions}\n{focus}".strip())
        return [*(each for each in old if id(each) in kept), summary]


def _fixed_units(session: Session, meter: Meter) -> int:
    """What every request carries: the instructions, the tools, the task and the latest note on each topic."""
    size, topics = meter.prompt + (units(meter.task) if meter.task else 0), set(session.state.conversation.notes)
    for event in reversed(session.events("message")):
        if not topics:
            break
        if event.data.get("topic") in topics:
            topics.remove(event.data["topic"])
            size += text_units(event.data["text"])
    return size
