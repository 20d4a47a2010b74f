"""Pairs each failed rule with what put it right."""

from dataclasses import dataclass, field
from typing import Literal

from harness_host import Event, Finding, LoopState, events
from harness_plugin_report.entries import Entry
from harness_plugin_report.timeline import Timeline

Outcome = Literal["not put right", "put right", "did not run", "started afresh", "no longer applies"]


@dataclass
class Correction:
    """One rule failing on one subject, however many times in a row."""

    work: Entry | None  # what first failed; a task has no entry
    turn: int  # the last in which it stood
    outcome: Outcome
    findings: list[Finding] = field(default_factory=list)
    times: int = 0
    between: list[Entry] = field(default_factory=list)  # calls made on the way
    remedy: Entry | None = None

    @property
    def rule(self) -> str:
        return self.findings[0].rule

    @property
    def is_refusal(self) -> bool:
        """The call never ran, so there was nothing to put right; `remedy` is what the agent did instead."""
        return self.outcome == "did not run"

    @property
    def messages(self) -> list[str]:
        placed = (f"{each.place}: {each.message}" if each.place else each.message for each in self.findings)
        return list(dict.fromkeys(placed))


class Corrections:
    """Given each event after the state and the timeline. The state says which failures still stand."""

    def __init__(self, state: LoopState, timeline: Timeline) -> None:
        self.all: list[Correction] = []
        self._state, self._timeline = state, timeline
        self._open: dict[tuple[str, str | None], Correction] = {}
        self._refused_calls: list[tuple[Correction, str]] = []

    def add(self, event: Event) -> None:
        if events.TURN_STARTED.matches(event):
            self._close_cleared("not put right")
            self._open = {key: each for key, each in self._open.items() if not each.is_refusal}
            for correction in self._open.values():
                correction.turn = self._state.turn
                correction.outcome = "not put right" if self._is_binding(correction.rule) else "no longer applies"
        elif events.TURN_RESTARTED.matches(event):
            self._close_cleared("started afresh")
        elif events.VERIFIED.matches(event):
            self._on_verified(event)
        elif events.ANSWER_PROPOSED.matches(event):
            self._close_refusals(self._timeline.answer, self._state.steps + 1)
        elif events.CALL_FINISHED.matches(event):
            call, entry = self._state.all_calls[event.data["id"]], self._timeline.calls[event.data["id"]]
            # A refused call gets its entry only now, after the verdict.
            for correction, _ in (pair for pair in self._refused_calls if pair[1] == call.id):
                correction.work = correction.work or entry
            self._refused_calls = [pair for pair in self._refused_calls if pair[1] != call.id]
            if call.outcome == "ok":
                self._close_refusals(entry, call.step)
                for correction in self._open.values():
                    correction.between.append(entry)

    def _on_verified(self, event: Event[events.Verified]) -> None:
        data, timeline = event.data, self._timeline
        work = timeline.answer if data["on"] == "answer" else timeline.calls.get(data.get("id", ""))
        if data["clears"]:
            self._close_cleared("put right", work)
        findings = self._state.findings[len(self._state.findings) - len(data["findings"]) :]
        failing: dict[tuple[str, str | None], list[Finding]] = {}
        for finding in (each for each in findings if each.failed):
            failing.setdefault((finding.rule, finding.subject), []).append(finding)
        for key, failures in failing.items():
            if key not in self._open:
                is_refusal = data["on"] == "tool_call" and failures[0].status == "fail"
                self._open[key] = Correction(work, self._state.turn, "did not run" if is_refusal else "not put right")
                self.all.append(self._open[key])
            self._open[key].findings += failures
            self._open[key].times += 1
            if data["on"] == "tool_call":
                self._refused_calls.append((self._open[key], data["id"]))

    def _close_cleared(self, outcome: Outcome, remedy: Entry | None = None) -> None:
        standing = {(finding.rule, finding.subject) for finding in self._state.unresolved}
        for key, correction in list(self._open.items()):
            if key in standing or correction.is_refusal:
                continue
            del self._open[key]
            if correction.outcome == "not put right":
                correction.outcome, correction.remedy = outcome, remedy
                correction.between = [each for each in correction.between if each is not remedy]

    def _is_binding(self, rule: str) -> bool:
        return any(f"{term} ".startswith(f"{rule} ") for term in self._state.manifest["rules"])

    def _close_refusals(self, instead: Entry, step: int) -> None:
        for key, correction in list(self._open.items()):
            if correction.is_refusal and correction.findings[-1].step < step:
                correction.remedy, correction.between = instead, []
                del self._open[key]
