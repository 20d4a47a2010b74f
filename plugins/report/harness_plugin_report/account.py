"""All that the page says of one session and its children, read from the journal alone."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from harness_host import Event, Finding, OrchestrationResult, ReplayedState, SetupError, Store, Usage
from harness_plugin_report.chart import Chart
from harness_plugin_report.corrections import Correction, Corrections
from harness_plugin_report.entries import Block, counted, pretty
from harness_plugin_report.timeline import STATUS_TONES, Timeline

_REASONS = {
    "explicit_abort": "The run was aborted.",
    "max_steps": "It reached its limit of steps.",
    "consecutive_failures": "Too many steps failed in a row.",
    "loop_detected": "It was going in circles.",
    "all_tools_exhausted": "Every tool had failed.",
    "budget": "Its budget ran out.",
    "verification_failed": "A rule failed, and that was not put right.",
    "tool_failed": "A tool failed.",
    "model_error": "The model failed.",
    "awaiting_human_decision": "A human must decide before it can go on.",
}


@dataclass
class FileChange:
    path: str
    diffs: list[Block] = field(default_factory=list)
    added: int = 0
    removed: int = 0
    kind: str = ""


class Story:
    def __init__(self, events: Sequence[Event], is_owned: bool, prefix: str) -> None:
        self.state = state = ReplayedState(events[0].session)
        self.prefix, self.timeline = prefix, Timeline(state, prefix)
        corrections = Corrections(state, self.timeline)
        for event in events:
            state.apply(event)
            self.timeline.add(event)
            corrections.add(event)
        if state.status == "running" and not is_owned:
            state.status = "interrupted"
        self.result = OrchestrationResult.of(state)
        self.tone = STATUS_TONES.get(state.status, "warn")
        self.started = datetime.fromtimestamp(events[0].time, UTC)
        self.corrections: list[Correction] = corrections.all
        self.chart = Chart(self.timeline.spending, self.timeline.entries)
        self.children: dict[str, Story] = {}

    @classmethod
    async def read(cls, store: Store, session: str, prefix: str = "e") -> Story:
        if not (events := await store.read(session)):
            raise SetupError(f"There is no session {session!r} in this store. `harness sessions` lists them.")
        story = cls(events, bool(await store.owner(session)), prefix)
        for number, child in enumerate(dict.fromkeys(each["session"] for each in story.facts("child")), 1):
            if events := await store.read(child):  # one that failed to start has none
                story.children[child] = await cls.read(store, child, f"{prefix}.{number}")
        return story

    def facts(self, type: str) -> list[dict[str, Any]]:
        return [event.data for event in self.state.events.get(type, ())]

    def family(self) -> Iterator[Story]:
        yield self
        for child in self.children.values():
            yield from child.family()

    @property
    def explanation(self) -> str:
        result = self.result
        if result.status == "interrupted":
            return "The run ended before it was done. It can be resumed."
        if result.status == "running":
            return "The run was still going when this page was written."
        if not result.success:
            return _REASONS.get(result.reason or "", (result.reason or "").replace("_", " ").capitalize())
        passed = {each.rule for each in result.verification if each.status == "pass"}
        mended = {(each.rule, each.subject) for each in result.verification if each.failed and each.on != "tool_call"}
        doubts = len({str(each) for each in result.verification if each.status in ("warn", "unchecked")})
        parts = [f"{counted(len(passed), 'rule')} passed" if passed else "no rule passed judgement on its work"]
        parts += [f"{counted(len(mended), 'failure')} put right on the way"] * bool(mended)
        parts += [f"{counted(doubts, 'finding')} to look at"] * bool(doubts)
        return f"The agent finished: {', '.join(parts)}."

    @property
    def answer(self) -> Block | None:
        """Only a model writes Markdown. A tool's text keeps its layout."""
        text, data = self.result.answer, self.result.data
        if not text:
            return None
        if isinstance(data, dict | list) and text.lstrip().startswith(("{", "[")):
            return Block("", pretty(data))
        return Block("", text, "markdown" if self.facts("stage_started")[-1]["model"] else "code")

    @property
    def agents(self) -> list[str]:
        return list(dict.fromkeys(each["agent"] for each in self.facts("stage_started")))

    @property
    def models(self) -> list[str]:
        return list(dict.fromkeys(each["model"] for each in self.facts("stage_started") if each["model"]))

    @property
    def usage(self) -> Usage:
        """Of all turns and all children, as are `steps` and `calls`."""
        return sum((Usage(**each["usage"]) for each in self.facts("model_replied") + self.facts("spent")), Usage())

    @property
    def steps(self) -> int:
        own = len(self.facts("model_replied")) + len(self.facts("calls_planned"))
        return own + sum(child.steps for child in self.children.values())

    @property
    def calls(self) -> int:
        return sum(len(story.state.all_calls) for story in self.family())

    @property
    def findings(self) -> list[Finding]:
        return [Finding(**finding) for each in self.facts("verified") for finding in each["findings"]]

    @property
    def doubts(self) -> list[Finding]:
        return list({str(each): each for each in self.findings if each.status in ("warn", "unchecked")}.values())

    @property
    def passes(self) -> Counter[str]:
        return Counter(each.rule for each in self.findings if each.status == "pass")

    @property
    def evidence(self) -> Block:
        """What the rules that passed say they checked."""
        said = dict.fromkeys(str(each) for each in self.findings if each.status == "pass" and each.message)
        return Block("", "\n".join(said), "prose")

    @property
    def todos(self) -> list[dict[str, str]]:
        updates = self.facts("todo.updated")
        dropped = {title: None for each in updates for title in each.get("dropped", ())}
        todos: list[dict[str, str]] = updates[-1]["todos"] if updates else []
        gone = [title for title in dropped if all(todo["title"] != title for todo in todos)]
        return [*todos, *({"title": title, "status": "dropped"} for title in gone)]

    @property
    def changes(self) -> list[FileChange]:
        """What the file tools did to each file, in order, whichever agent called them."""
        kinds = ("files.changed", "files.undone")
        events = [event for story in self.family() for kind in kinds for event in story.state.events.get(kind, ())]
        files: dict[str, FileChange] = {}
        for event in sorted(events, key=lambda event: event.time):
            data = event.data
            if event.type == "files.undone":
                for path in files.keys() & data["restored"]:
                    files[path].kind = "undone"
                continue
            change = files.setdefault(data["path"], FileChange(data["path"]))
            marks = Counter(mark for mark, _ in diff_lines(data["diff"]))
            change.added, change.removed = change.added + marks["added"], change.removed + marks["removed"]
            change.diffs.append(Block("", data["diff"], "diff"))
            if change.kind != "created" or data.get("kind") == "deleted":
                change.kind = data.get("kind", "changed")
        return list(files.values())


def diff_lines(diff: str) -> Iterator[tuple[str, str]]:
    """Each line with its class, without the two that name the file."""
    lines = diff.removesuffix("\n").split("\n")
    for line in lines[2:] if diff.startswith("--- ") else lines:
        yield {"+": "added", "-": "removed", "@": "hunk", "\\": "hunk"}.get(line[:1], "same"), line.removesuffix("\r")
