"""Lays a session's story out in time, as the entries of its timeline."""

from typing import Any

from harness_host import Event, LoopState, StoryEntry, Usage, as_text, events, shorten
from harness_plugin_report.entries import Block, Entry, argument_blocks, brief, duration, hunks, pretty

_MESSAGE_TITLES = {"feedback": "Sent back", "note": "Note"}
_REQUEST_TITLES = {"approval": "Approval", "question": "Question"}
# Only a turn that is running writes these. Others can be posted, or tidied up, long after its process has gone.
_OF_A_RUNNING_TURN = (
    *(events.STAGE_STARTED, events.MODEL_REPLIED, events.MODEL_FAILED, events.SPENT, events.ANSWER_PROPOSED),
    *(events.CALL_STARTED, events.ATTEMPT_FAILED, events.VERIFIED, events.REQUEST, events.TURN_ENDED),
)


class Timeline:
    """Given each event after `state` has applied it. A method `_on_KIND` lays out the story's entries of that kind."""

    def __init__(self, state: LoopState, prefix: str) -> None:
        self.entries: list[Entry] = []
        self.calls: dict[str, Entry] = {}
        self.spending: list[tuple[Entry, Usage]] = []  # the session's own model calls
        self.answer = Entry("model", "Answer")  # the latest one proposed
        self.clock = 0.0
        self._state, self._prefix, self._steps = state, prefix, 0
        self._time: float | None = None  # of the last event that moved the clock; none between runs
        self._waits: dict[str, tuple[Entry, float]] = {}
        self._children: dict[tuple[str, str], Entry] = {}  # by session and key

    def add(self, event: Event, told: list[StoryEntry]) -> None:
        """`told` is what the story makes of the event. A kind that has no method here is shown if it is news."""
        if events.TURN_STARTED.matches(event) or events.RESUMED.matches(event):
            self._time = event.time
        elif self._time is not None and _moves_the_clock(event):
            self.clock += max(event.time - self._time, 0)
            self._time = None if events.TURN_ENDED.matches(event) else max(event.time, self._time)
        if told and told[0].kind == "verdict":
            self._verdicts(told)
            return
        for each in told:
            if handler := getattr(self, f"_on_{each.kind}", None):
                handler(each)
            elif each.is_news:
                self._tell("message", each.label.capitalize(), each.text or each.summary, tone=each.tone)

    def _enter(self, kind: str, title: str, summary: str = "", **more: Any) -> Entry:
        entry = Entry(kind, title, shorten(summary, 200), start=self.clock, **more)
        entry.anchor = f"{self._prefix}-{len(self.entries) + 1}"
        self.entries.append(entry)
        return entry

    def _tell(self, kind: str, title: str, text: str, **more: Any) -> Entry:
        return self._enter(kind, title, text, blocks=_prose("", text), **more)

    def _on_turn(self, told: StoryEntry) -> None:
        entry = self._tell("turn", f"Turn {self._state.turn}" if told.status == "started" else "Resumed", told.text)
        entry.blocks += _prose("Attached", ", ".join(told.paths))

    def _on_ended(self, told: StoryEntry) -> None:
        entry = self._enter("turn", "Ended", told.text or told.summary, badge=told.status, tone=told.tone)
        changed = "\n".join(f"{each['kind']} {each['path']}" for each in told.changes)
        entry.blocks = _prose("", told.text) + _prose("Changes", changed)

    def _on_agent(self, told: StoryEntry) -> None:
        blocks = _prose("Tools", told.text) + _prose("Instructions", self._state.conversation.system)
        self._enter("note", "Agent", told.summary, blocks=blocks)

    def _on_reply(self, told: StoryEntry) -> None:
        if told.status == "aside":
            entry = self._enter("model", told.label.capitalize())
        else:
            self._steps += 1  # the state's count restarts each turn, and includes children
            entry = self._tell("model", f"Step {self._steps}", told.text, seconds=told.seconds, step=self._steps)
            entry.start = max(self.clock - (told.seconds or 0), 0)
            names = shorten(", ".join(call.tool for call in self._state.open_calls), 150)
            entry.summary = entry.summary or (f"calls {names}" if names else "an empty reply")
        if told.tone != "plain":
            entry.badge, entry.tone = "cut off" if told.status == "length" else told.status, told.tone
        usage = told.usage or Usage()
        tokens = f"{usage.input_tokens:,} in, of which {usage.cached_tokens:,} cached; {usage.output_tokens:,} out"
        entry.blocks += _prose(told.model or "Model", tokens if usage.total_tokens else "No usage was reported.")
        self.spending.append((entry, usage))

    def _on_answer(self, told: StoryEntry) -> None:
        if self.entries[-1].kind == "model":
            self.entries[-1].badge = "answer"
        self.answer = Entry("model", "Answer", told.summary, blocks=[Block("", told.text, "prose")])
        self.answer.anchor = self.entries[-1].anchor

    def _call(self, told: StoryEntry) -> Entry:
        assert told.call
        if (call := told.call).id not in self.calls:
            title, blocks = call.name or "(no name)", argument_blocks(call.arguments)
            self.calls[call.id] = self._enter("tool", title, brief(call.arguments), blocks=blocks, badge="no result")
        return self.calls[call.id]

    def _on_call(self, told: StoryEntry) -> None:
        """A call gets its entry when it starts or is refused, which is after any wait for a human."""

    def _on_started(self, told: StoryEntry) -> None:
        self._call(told)

    def _on_result(self, told: StoryEntry) -> None:
        assert told.call
        call, entry = self._state.all_calls[told.call.id], self._call(told)
        entry.badge, entry.tone = told.status, told.tone
        entry.seconds = self.clock - entry.start if told.seconds else None
        is_structured = isinstance(call.data, dict | list) and call.text == as_text(call.data)
        entry.blocks.append(Block("Result", pretty(call.data) if is_structured else call.text))
        entry.blocks += (Block("Image", image=image) for image in call.images)
        if call.strategy == "fallback":
            entry.summary = f"as a fallback: {entry.summary}".removesuffix(": ")

    def _on_diff(self, told: StoryEntry) -> None:
        if told.call and (entry := self.calls.get(told.call.id)):
            entry.blocks.append(Block(told.path, hunks(told.text), "diff"))

    def _on_retry(self, told: StoryEntry) -> None:
        title = "Model failed" if told.seconds is None else f"Retry {told.call.name if told.call else 'model'}"
        self._tell("retry", title, told.text, badge=told.status.replace("_", " "), tone=told.tone, seconds=told.seconds)

    def _verdicts(self, verdicts: list[StoryEntry]) -> None:
        """All that the rules said of one thing make one entry."""
        if doubts := [each for each in verdicts if each.status != "pass"]:
            first, text = doubts[0], "\n".join(each.text for each in doubts)
            failed = any(each.tone == "bad" for each in doubts)
            self._tell("rule", "Rule", text, badge="fail" if failed else first.status, tone="bad" if failed else "warn")
            if first.call and self._state.all_calls[first.call.id].outcome == "rejected":
                self._call(first).badge, self._call(first).tone = "rejected", "bad"
        elif not verdicts[0].call:
            text = "\n".join(dict.fromkeys(each.text for each in verdicts))
            self._tell("rule", "Rules", text, badge="pass", tone="good")

    def _on_request(self, told: StoryEntry) -> None:
        request = told.request
        assert request
        title = _REQUEST_TITLES.get(request.kind, "Human's help")
        entry = self._tell("wait", title, told.text, badge="waiting", tone=told.tone)
        if request.asker != told.session:
            entry.summary = f"for {request.agent}: {entry.summary}"
        entry.blocks += request_blocks(request.preview, request.arguments)
        self._waits[request.id] = entry, told.time

    def _on_decision(self, told: StoryEntry) -> None:
        if told.request:
            entry, asked = self._waits.pop(told.request.id)
            entry.badge, entry.tone, entry.seconds = told.status, told.tone, max(told.time - asked, 0)
            entry.blocks += _prose("Decision", f"{told.status}, after {duration(entry.seconds)}. {told.text}")

    def _on_message(self, told: StoryEntry) -> None:
        entry = self._tell(
            "message" if told.is_news else "note", _MESSAGE_TITLES.get(told.status, "Message"), told.text
        )
        entry.blocks += _prose("Attached", ", ".join(told.paths))

    def _on_compaction(self, told: StoryEntry) -> None:
        self._enter("compaction", "Compaction", told.summary, blocks=_prose("Summary", told.text))

    def _on_child(self, told: StoryEntry) -> None:
        child = told.child
        assert child
        if (key := (child["session"], child["key"])) not in self._children:
            self._children[key] = self._tell("agent", child["agent"], child["task"], child=child["session"])
        entry = self._children[key]
        entry.badge, entry.tone = told.status, told.tone
        entry.seconds = None if told.status == "running" else self.clock - entry.start
        entry.blocks[1:] = _prose("Answer" if child.get("answer") else "Error", told.text)

    def _on_plan(self, told: StoryEntry) -> None:
        self._tell("note", "Plan", "\n".join(f"{number}. {item['title']}" for number, item in enumerate(told.items, 1)))


def _moves_the_clock(event: Event) -> bool:
    if events.CALL_FINISHED.matches(event):
        return bool(event.data["latency_ms"])  # one that a kill cut short has none
    if events.CHILD.matches(event):
        return event.data["status"] != "interrupted"
    return any(type.matches(event) for type in _OF_A_RUNNING_TURN)


def _prose(label: str, text: str) -> list[Block]:
    return [Block(label, text, "prose")] if text else []


def request_blocks(preview: str, arguments: dict[str, Any] | None) -> list[Block]:
    """What a human is asked to approve."""
    if preview:
        return [Block("", preview, "diff" if preview.startswith("--- ") else "code")]
    return argument_blocks(arguments or {})
