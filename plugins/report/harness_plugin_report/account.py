"""All that a report says of one session and its children, read from the journal alone."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from itertools import takewhile

from harness_host import (
    Event,
    Finding,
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
from harness_plugin_report.changes import FileChange, file_changes
from harness_plugin_report.chart import Chart
from harness_plugin_report.corrections import Correction, Corrections
from harness_plugin_report.entries import Block, pretty
from harness_plugin_report.timeline import Timeline

_STATUS_TONES = {"failed": "bad", "running": "plain", "new": "plain"}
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
    async def read(cls, store: Store, session: str) -> Account:
        """Raises `NoSuchSession` if the store does not have it."""
        is_owned = bool(await store.owner(session))  # asked first, or a run that ends meanwhile would look killed
        account = cls(await SessionClient(store).aevents(session), is_owned, "e")
        await account._read_children(store)
        return account

    async def _read_children(self, store: Store) -> None:
        """Only the turns that this session gave them: a fork shares its children with the original, which goes on."""
        reports = [event.data for event in self.state.events_of(events.CHILD)]
        keys = {report["key"] for report in reports}

        def is_ours(event: Event) -> bool:
            return not events.TURN_STARTED.matches(event) or event.data["key"] in keys

        for number, name in enumerate(dict.fromkeys(report["session"] for report in reports), 1):
            is_owned = bool(await store.owner(name))
            if stored := list(takewhile(is_ours, await store.read(name))):  # none, if it failed to start
                self.children[name] = child = Account(stored, is_owned, f"{self.prefix}.{number}")
                await child._read_children(store)

    @property
    def _stages(self) -> list[events.StageStarted]:
        return [event.data for event in self.state.events_of(events.STAGE_STARTED)]

    @property
    def _replies(self) -> list[events.ModelReplied]:
        return [event.data for event in self.state.events_of(events.MODEL_REPLIED)]

    def family(self) -> Iterator[Account]:
        """Itself, and then its descendants."""
        yield self
        for child in self.children.values():
            yield from child.family()

    @property
    def last_corrections(self) -> list[Correction]:
        """Those of the last turn, and those that still stood when it began."""
        return [each for each in self.corrections if each.turn == self.state.turn]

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
        mended = [each for each in self.last_corrections if each.outcome == "put right"]
        doubts = len({str(each) for each in result.verification if each.status in ("warn", "unchecked")})
        parts = [f"{counted(len(passed), 'rule')} passed"] if passed else []
        if not result.verified:
            parts.append("nothing verified the outcome")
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
        return Block("", text, "markdown" if self._stages[-1]["model"] else "code")

    @property
    def agents(self) -> list[str]:
        return list(dict.fromkeys(each["agent"] for each in self._stages))

    @property
    def models(self) -> list[str]:
        """Those that replied, such as a fallback; if none did, those that were asked."""
        return list(dict.fromkeys(each["model"] for each in self._replies or self._stages if each["model"]))

    @property
    def usage(self) -> Usage:
        """Of all turns and all children, as are `steps` and `calls`."""
        spent = [event.data["usage"] for event in self.state.events_of(events.SPENT)]
        spent += (each["usage"] for each in self._replies)
        return sum((Usage(**each) for each in spent), Usage())

    @property
    def is_usage_estimated(self) -> bool:
        return any(reply.get("estimated") for each in self.family() for reply in each._replies)

    @property
    def steps(self) -> int:
        of_children = sum(event.data.get("steps", 0) for event in self.state.events_of(events.SPENT))
        return len(self._replies) + len(self.state.events_of(events.CALLS_PLANNED)) + of_children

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
        return file_changes((told for each in self.family() for told in each._story), self.state.session)
