"""The conditions that notice a run is getting nowhere."""

import re

from harness_host import CallRecord, LoopState, Outcome, Stop, TermReason, shorten, termination

_LONGEST_CYCLE = 12  # calls
_WAITING = re.compile("wait|sleep|poll")


@termination(priority=1)
def consecutive_failures(state: LoopState) -> Stop | None:
    """A step fails if none of its calls succeeds, or if the reply is of no use."""
    if state.consecutive_failures < state.config.consecutive_failures_limit:
        return None
    last = state.calls[-1].error if state.calls and state.calls[-1].step == state.steps else None
    detail = (
        f"{state.consecutive_failures} steps in a row failed. {shorten(last or 'The last reply was of no use.', 300)}"
    )
    return Stop(TermReason.CONSECUTIVE_FAILURES, detail)


@termination(priority=2)
def loop_detected(state: LoopState) -> Stop | None:
    """The same calls, over several steps, with the same results. Waiting and polling are no loop."""
    calls, repeats = state.stage.calls, state.config.loop_detection_threshold
    if not calls or calls[-1].position is not None:  # a pipeline or a plan repeats itself on purpose
        return None
    for length in range(1, min(_LONGEST_CYCLE, len(calls) // repeats) + 1):
        if not _same(calls[-1], calls[-1 - length]):
            continue
        span = length * repeats
        is_cycle = all(_same(calls[-back], calls[-back - length]) for back in range(2, span - length + 1))
        if is_cycle and calls[-span].step != calls[-1].step and not any(map(_waited, calls[-length:])):
            names = ", ".join(call.tool for call in calls[-length:])
            what = f"The same calls ({names}) gave the same results {repeats} times."
            return Stop(TermReason.LOOP_DETECTED, what, warning=f"{what} Do something else, or give your answer.")
    return None


def _waited(call: CallRecord) -> bool:
    """A tool says so in its result, or is named for it. A call that failed has not waited."""
    said_so = isinstance(call.data, dict) and call.data.get("waited") is True
    return call.outcome == Outcome.OK and (said_so or (call.latency_ms >= 1000 and bool(_WAITING.search(call.tool))))


def _same(one: CallRecord, other: CallRecord) -> bool:
    return one.same_as(other.tool, other.arguments) and (one.text, one.data) == (other.text, other.data)


@termination(priority=2)
def all_tools_exhausted(state: LoopState) -> Stop | None:
    """Every tool has failed for good since the last success, and one of them twice."""
    failed: list[CallRecord] = []
    for call in reversed(state.stage.calls):
        if call.outcome == Outcome.OK or call.position is not None:
            break
        if call.outcome in (Outcome.FAILED, Outcome.UNKNOWN):
            failed.append(call)
    tools = {call.tool for call in failed}
    if len(failed) > len(tools) and tools >= set(state.stage.tools):
        return Stop(TermReason.ALL_TOOLS_EXHAUSTED, f"Every tool has failed: {', '.join(sorted(tools))}.")
    return None
