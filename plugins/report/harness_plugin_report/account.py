"""All that a report says of one session and its children, read from the journal alone."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime

from harness_host import (
    Event,
    EventType,
    Finding,
    NoSuchSession,
    OrchestrationResult,
    ReplayedState,
    SessionClient,
    Store,
    Story,
    StoryEntry,
    Usage,
    counted,
    events,
)
from harness_plugin_report.chart import Chart
from harness_plugin_report.corrections import Correction, Corrections
from harness_plugin_report.entries import Block, pretty
from harness_plugin_report.timeline import Timeline

_STATUS_TONES = {"failed": "bad", "running": "plain", "new": "plain"}
_CHANGE_KINDS = {"created": "added", "changed": "modified"}  # from the words of a diff to those of a result
_REASONS = {
    "explicit_abort": "The run was aborted.",
    "max_steps": "It reached its limit of steps.",
    "consecutive_failures": "Too many steps failed in a row.",
    "loop_detected": "It was going in circles.",
    "all_tools_exhausted": "Every tool had failed.",
    "budget": "Its budget ran out.",
    "verification_failed": "A rule failed, and that was not put right.",
    "unverified": "It finished, but no rule verified the outcome, and one had to.",
    "gave_up": "The agent said that it could not do the task.",
    "tool_failed": "A tool failed.",
    "model_error": "The model failed.",
    "awaiting_human_decision": "A human must decide before it can go on.",
}


@dataclass
class FileChange:
    """What a session did to one file. A change by a command may have no diff."""

    path: str
    diffs: list[Block] = field(default_factory=list)
    added: int = 0
    removed: int = 0
    kind: str = ""


class Account:
    """One session, with its children. `prefix` starts the anchors of its entries."""

    def __init__(self, stored: Sequence[Event], is_owned: bool, prefix: str) -> None:
        self.state = state = ReplayedState(stored[0].session)
        self.prefix, self.timeline = prefix, Timeline(state, prefix)
        self._story: list[StoryEntry] = []
        story, corrections = Story(), Corrections(state, self.timeline)
        for event in stored:
            state.apply(event)
            self._story += (told := story.read(event))
            self.timeline.add(event, told)
            corrections.add(event)
        if state.status == "running" and not is_owned:
            state.status = "interrupted"
        self.result = OrchestrationResult.of(state)
        self.tone = "good" if self.result.verified else _STATUS_TONES.get(state.status, "warn")
        self.started = datetime.fromtimestamp(stored[0].time, UTC)
        self.corrections: list[Correction] = corrections.all
        self.chart = Chart(self.timeline.spending, self.timeline.entries)
        self.children: dict[str, Account] = {}

    @classmethod
    async def read(cls, store: Store, session: str, prefix: str = "e") -> Account:
        """Raises `NoSuchSession` if the store does not have it."""
        account = cls(await SessionClient(store).aevents(session), bool(await store.owner(session)), prefix)
        names = dict.fromkeys(each.child["session"] for each in account._story if each.child)
        for number, child in enumerate(names, 1):
            with suppress(NoSuchSession):  # it failed to start
                account.children[child] = await cls.read(store, child, f"{prefix}.{number}")
        return account

    def _facts(self, type: EventType[events.Data]) -> list[events.Data]:
        return [event.data for event in self.state.events.get(type.name, ())]

    def family(self) -> Iterator[Account]:
        """Itself, and then its descendants."""
        yield self
        for child in self.children.values():
            yield from child.family()

    @property
    def verdict(self) -> str:
        """The headline. A run that no rule has verified says so in it."""
        if self.result.success:
            return "Completed and verified" if self.result.verified else "Completed, not verified"
        return self.result.status.capitalize()

    @property
    def explanation(self) -> str:
        """One sentence under the headline. It has no text from a model or a tool."""
        result = self.result
        if result.status == "interrupted":
            return "The run ended before it was done. It can be resumed."
        if result.status == "running":
            return "The run was still going when this was written."
        if not result.success:
            return _REASONS.get(result.reason or "", (result.reason or "").replace("_", " ").capitalize())
        passed = {each.rule for each in result.verification if each.status == "pass"}
        mended = {(each.rule, each.subject) for each in result.verification if each.failed and each.on != "tool_call"}
        doubts = len({str(each) for each in result.verification if each.status in ("warn", "unchecked")})
        parts = [f"{counted(len(passed), 'rule')} passed"] if passed else []
        if not result.verified:
            is_unchecked = any(each.status == "unchecked" for each in result.verification)
            parts.append("a rule could not check the outcome" if is_unchecked else "no rule examined the outcome")
        if mended:
            parts.append(f"{counted(len(mended), 'failure')} put right on the way")
        if doubts:
            parts.append(f"{counted(doubts, 'finding')} to look at")
        return f"The agent finished: {', '.join(parts)}."

    @property
    def answer(self) -> Block | None:
        """Only a model writes Markdown. A tool's text keeps its layout."""
        text, data = self.result.answer, self.result.data
        if not text:
            return None
        if isinstance(data, dict | list) and text.lstrip().startswith(("{", "[")):
            return Block("", pretty(data))
        return Block("", text, "markdown" if self._facts(events.STAGE_STARTED)[-1]["model"] else "code")

    @property
    def agents(self) -> list[str]:
        return list(dict.fromkeys(each["agent"] for each in self._facts(events.STAGE_STARTED)))

    @property
    def models(self) -> list[str]:
        return list(dict.fromkeys(each["model"] for each in self._facts(events.STAGE_STARTED) if each["model"]))

    @property
    def usage(self) -> Usage:
        """Of all turns and all children, as are `steps` and `calls`."""
        spent = [each["usage"] for each in self._facts(events.SPENT)]
        spent += (each["usage"] for each in self._facts(events.MODEL_REPLIED))
        return sum((Usage(**each) for each in spent), Usage())

    @property
    def steps(self) -> int:
        own = len(self._facts(events.MODEL_REPLIED)) + len(self._facts(events.CALLS_PLANNED))
        return own + sum(child.steps for child in self.children.values())

    @property
    def calls(self) -> int:
        return sum(len(each.state.all_calls) for each in self.family())

    @property
    def findings(self) -> list[Finding]:
        return [each.finding for each in self._story if each.finding]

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
    def todos(self) -> list[Mapping[str, str]]:
        """The last list, and the items that were dropped on the way."""
        lists = [each.items for each in self._story if each.kind == "todos"]
        todos = [item for items in lists[-1:] for item in items if item["status"] != "dropped"]
        dropped = {item["title"]: item for items in lists for item in items if item["status"] == "dropped"}
        return todos + [item for title, item in dropped.items() if all(todo["title"] != title for todo in todos)]

    @property
    def changes(self) -> list[FileChange]:
        """What happened to each file, in order, whichever agent or command did it."""
        kinds, files = ("diff", "restored", "ended"), dict[str, FileChange]()
        story = [told for each in self.family() for told in each._story if told.kind in kinds]
        for told in sorted(story, key=lambda told: told.time):
            for path in files.keys() & told.paths:
                files[path].kind = "undone"
            news = [(each["path"], str(each["kind"])) for each in told.changes]
            for path, kind in [(told.path, _CHANGE_KINDS.get(told.status, told.status))] if told.path else news:
                change = files.setdefault(path, FileChange(path))
                if change.kind != "added" or kind == "deleted":
                    change.kind = kind
            if told.path:
                change, marks = files[told.path], Counter(mark for mark, _ in diff_lines(told.text))
                change.added, change.removed = change.added + marks["added"], change.removed + marks["removed"]
                change.diffs.append(Block("", told.text, "diff"))
        return list(files.values())


def diff_lines(diff: str) -> Iterator[tuple[str, str]]:
    """Each line with its class, without the two that name the file."""
    lines = diff.removesuffix("\n").split("\n")
    for line in lines[2:] if diff.startswith("--- ") else lines:
        yield {"+": "added", "-": "removed", "@": "hunk", "\\": "hunk"}.get(line[:1], "same"), line.removesuffix("\r")
