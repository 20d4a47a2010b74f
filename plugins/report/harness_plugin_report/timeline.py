"""Turns a session's events into the entries of its timeline."""

from typing import Any

from harness_host import Event, Finding, LoopState, Usage, shorten
from harness_plugin_report.entries import Block, Entry, Tone, argument_blocks, brief, counted, duration, pretty

Data = dict[str, Any]

STATUS_TONES: dict[str, Tone] = {"completed": "good", "failed": "bad", "running": "plain", "new": "plain"}
_OUTCOME_TONES: dict[str, Tone] = {"ok": "good", "interrupted": "warn", "unknown": "warn", "denied": "warn"}
_MESSAGE_TITLES = {"feedback": "Sent back", "sent": "Message", "note": "Note"}
# These can be posted long after the run's process has gone.
_OFF_THE_CLOCK = ("decision", "message_queued", "abort_requested", "dead_letter_closed")


class Timeline:
    """Given each event after `state` has applied it. A method `_on_TYPE` handles the events of that type."""

    def __init__(self, state: LoopState, prefix: str) -> None:
        self.entries: list[Entry] = []
        self.calls: dict[str, Entry] = {}
        self.spending: list[tuple[Entry, Usage]] = []  # the session's own model calls
        self.answer = Entry("model", "Answer")  # the latest one proposed
        self.clock = 0.0
        self._state, self._prefix = state, prefix
        self._time: float | None = None  # of the last event that moved the clock; none between runs
        self._waits: dict[str, tuple[Entry, float]] = {}
        self._children: dict[str, Entry] = {}

    def add(self, event: Event) -> None:
        if event.type in ("turn_started", "resumed"):
            self._time = event.time
        elif self._time is not None and event.type not in _OFF_THE_CLOCK:
            self.clock += max(event.time - self._time, 0)
            self._time = None if event.type == "turn_ended" else max(event.time, self._time)
        if handler := getattr(self, f"_on_{event.type.replace('.', '_')}", None):
            handler(event.data, event)

    def _enter(self, kind: str, title: str, summary: str = "", **more: Any) -> Entry:
        entry = Entry(kind, title, shorten(summary, 200), start=self.clock, **more)
        entry.anchor = f"{self._prefix}-{len(self.entries) + 1}"
        self.entries.append(entry)
        return entry

    def _tell(self, kind: str, title: str, text: str, **more: Any) -> Entry:
        return self._enter(kind, title, text, blocks=[Block("", text, "prose")] * bool(text), **more)

    def _on_turn_started(self, data: Data, event: Event) -> None:
        self._tell("turn", f"Turn {self._state.turn}", data["task"])

    def _on_resumed(self, data: Data, event: Event) -> None:
        self._enter("turn", "Resumed")

    def _on_turn_ended(self, data: Data, event: Event) -> None:
        tone = STATUS_TONES.get(data["status"], "warn")
        self._tell("turn", "Ended", data["error"] or "", badge=data["status"], tone=tone)

    def _on_stage_started(self, data: Data, event: Event) -> None:
        conversation, tools = self._state.conversation, Block("Tools", ", ".join(data["tools"]), "prose")
        blocks = [each for each in (tools, Block("Instructions", conversation.system, "prose")) if each.text]
        self._enter("note", "Agent", data["agent"] + (f" on {data['model']}" if data["model"] else ""), blocks=blocks)

    def _on_model_replied(self, data: Data, event: Event) -> None:
        message, usage = data["message"], Usage(**data["usage"])
        text, names = message.get("text", ""), [call.get("name", "") for call in message.get("calls", ())]
        step = len(self._state.events["model_replied"])  # the state's count restarts each turn, and includes children
        entry = self._tell("model", f"Step {step}", text, seconds=data["latency_ms"] / 1000, step=step)
        entry.start = max(self.clock - data["latency_ms"] / 1000, 0)
        entry.summary = entry.summary or (f"calls {shorten(', '.join(names), 150)}" if names else "an empty reply")
        if data["stop"] != "end":
            entry.badge, entry.tone = "cut off" if data["stop"] == "length" else data["stop"], "warn"
        self._spend(entry, usage, data["model"])

    def _on_spent(self, data: Data, event: Event) -> None:
        if "purpose" in data:
            self._spend(self._enter("model", data["purpose"].capitalize()), Usage(**data["usage"]), "Model")

    def _spend(self, entry: Entry, usage: Usage, model: str) -> None:
        tokens = f"{usage.input_tokens:,} in, of which {usage.cached_tokens:,} cached; {usage.output_tokens:,} out"
        entry.blocks.append(Block(model, tokens if usage.total_tokens else "No usage was reported.", "prose"))
        self.spending.append((entry, usage))

    def _on_answer_proposed(self, data: Data, event: Event) -> None:
        if self.entries[-1].kind == "model":
            self.entries[-1].badge = "answer"
        blocks = [Block("", data["answer"], "prose")]
        self.answer = Entry("model", "Answer", shorten(data["answer"], 200), blocks=blocks)
        self.answer.anchor = self.entries[-1].anchor

    def _call(self, id: str) -> Entry:
        if id not in self.calls:
            call = self._state.all_calls[id]
            blocks = argument_blocks(call.arguments)
            title = call.tool or "(no name)"
            self.calls[id] = self._enter("tool", title, brief(call.arguments), blocks=blocks, badge="no result")
        return self.calls[id]

    def _on_call_started(self, data: Data, event: Event) -> None:
        self._call(data["id"])

    def _on_call_finished(self, data: Data, event: Event) -> None:
        call, entry = self._state.all_calls[data["id"]], self._call(data["id"])
        entry.badge, entry.tone = data["outcome"], _OUTCOME_TONES.get(data["outcome"], "bad")
        entry.seconds = self.clock - entry.start if call.attempts else None
        is_structured = isinstance(call.data, dict | list) and "text" not in data
        entry.blocks.append(Block("Result", pretty(call.data) if is_structured else call.text))
        entry.blocks += (Block("Image", image=image) for image in call.images)
        if call.strategy == "fallback":
            entry.summary = f"as a fallback: {entry.summary}".removesuffix(": ")

    def _on_files_changed(self, data: Data, event: Event) -> None:
        if entry := self.calls.get(data.get("call", "")):
            entry.blocks.append(Block(data["path"], data["diff"], "diff"))

    def _on_attempt_failed(self, data: Data, event: Event) -> None:
        self._tell("retry", f"Retry {data['tool']}", data["error"], **_retry(data))

    def _on_model_failed(self, data: Data, event: Event) -> None:
        self._tell("retry", "Model failed" if data["delay"] is None else "Retry model", data["error"], **_retry(data))

    def _on_models_fallback(self, data: Data, event: Event) -> None:
        self._tell("retry", "Fallback model", data["notice"], tone="warn")

    def _on_verified(self, data: Data, event: Event) -> None:
        findings = [Finding(**each) for each in data["findings"]]
        if news := [each for each in findings if each.status != "pass"]:
            failed = any(each.failed for each in news)
            text, tone = "\n".join(map(str, news)), "bad" if failed else "warn"
            self._tell("rule", "Rule", text, badge="fail" if failed else news[0].status, tone=tone)
            if "id" in data and self._state.all_calls[data["id"]].outcome == "rejected":
                self._call(data["id"]).badge, self._call(data["id"]).tone = "rejected", "bad"
        elif findings and data["on"] in ("task", "answer"):
            self._tell("rule", "Rules", "\n".join(dict.fromkeys(map(str, findings))), badge="pass", tone="good")

    def _on_request(self, data: Data, event: Event) -> None:
        title = {"approval": "Approval", "question": "Question"}.get(data["kind"], "Human's help")
        entry = self._tell("wait", title, data["message"], badge="waiting", tone="warn")
        if data["asker"] != event.session:
            entry.summary = f"for {data['agent']}: {entry.summary}"
        entry.blocks += request_blocks(data["preview"], data["arguments"])
        self._waits[data["id"]] = entry, event.time

    def _on_decision(self, data: Data, event: Event) -> None:
        entry, asked = self._waits[data["id"]]
        entry.badge, entry.seconds = data["choice"], max(event.time - asked, 0)
        entry.tone = "good" if data["choice"] in ("approve", "always") else "warn"
        said = f"{data['choice']}, after {duration(entry.seconds)}. {data['note']}"
        entry.blocks.append(Block("Decision", said, "prose"))

    def _on_message(self, data: Data, event: Event) -> None:
        if title := _MESSAGE_TITLES.get(data["source"]):
            self._tell("note" if data["source"] == "note" else "message", title, data["text"])

    def _on_compacted(self, data: Data, event: Event) -> None:
        text = f"to {counted(len(data['messages']), 'message')}"
        if "tokens_before" in data:
            text = f"from about {data['tokens_before']:,} tokens to about {data['tokens_after']:,}"
        new = (each for each in data["messages"] if isinstance(each, dict) and each.get("source") == "summary")
        self._enter("compaction", "Compaction", text, blocks=[Block("Summary", each["text"], "prose") for each in new])

    def _on_child(self, data: Data, event: Event) -> None:
        if data["key"] not in self._children:
            self._children[data["key"]] = self._tell("agent", data["agent"], data["task"], child=data["session"])
        entry = self._children[data["key"]]
        entry.badge, entry.tone = data["status"], STATUS_TONES.get(data["status"], "warn")
        entry.seconds = None if data["status"] == "running" else self.clock - entry.start
        outcome = data.get("answer") or data.get("error")
        entry.blocks[1:] = [Block("Answer" if data.get("answer") else "Error", outcome, "prose")] if outcome else []

    def _on_plan_made(self, data: Data, event: Event) -> None:
        steps = (f"{each['step']}. {each['tool_name']} {each['purpose']}".strip() for each in data["steps"])
        self._tell("note", "Plan", "\n".join(steps))

    def _on_mode_changed(self, data: Data, event: Event) -> None:
        self._enter("note", "Mode", data["mode"])

    def _on_files_undone(self, data: Data, event: Event) -> None:
        self._tell("message", "Undo", ", ".join(data["restored"]))


def request_blocks(preview: str, arguments: Data | None) -> list[Block]:
    if preview:
        return [Block("", preview, "diff" if preview.startswith("--- ") else "code")]
    return argument_blocks(arguments or {})


def _retry(data: Data) -> Data:
    tone = "bad" if data["delay"] is None else "warn"
    return {"badge": data["category"].replace("_", " "), "tone": tone, "seconds": data["delay"]}
