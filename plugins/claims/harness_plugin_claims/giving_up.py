"""The two ways in which an agent says that it cannot do the task: by a tool, and in plain words."""

from harness_host import ContextProvider, Outcome, Session, TermReason, ToolError, shorten, tool
from harness_plugin_claims.record import is_planning, overlooks_its_tools
from harness_plugin_claims.wording import admits_defeat

_REASON_CHARACTERS = 1000


@tool(effects=[])
def give_up(reason: str, session: Session) -> str:
    """End the run as failed, if the task cannot be done."""
    if not reason.strip():
        raise ToolError("Say why the task cannot be done.")
    was_turned_back = any(call.tool == "give_up" and call.outcome == Outcome.OK for call in session.state.calls)
    if session.lean and not was_turned_back:  # a small model calls it to hand in its answer
        return "Nothing has ended yet. If you have the answer, reply with it in plain words. If not, go on working."
    session.fail(TermReason.GAVE_UP, reason.strip())
    return "The run has ended as failed."


class Admissions(ContextProvider):
    """Ends the turn as `give_up` would, when the answer plainly says that the task could not be done."""

    name, guards = "claims", True

    def before_answer(self, session: Session) -> None:
        answer = session.state.last_answer or ""
        is_admission = session.has_model and not session.state.inbox and admits_defeat(answer, session.state.task)
        # A plan may begin "I cannot edit files in this mode."
        if is_admission and not (is_planning(session.history) or overlooks_its_tools(session, answer)):
            session.fail(TermReason.GAVE_UP, shorten(answer, _REASON_CHARACTERS))
