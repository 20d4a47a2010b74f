"""Makes a small model call a tool, when its reply was sent back and the work is not done."""

from collections.abc import Awaitable, Callable
from dataclasses import replace

from harness_host import Middleware, ModelError, ModelReply, ModelRequest, Session, events
from harness_plugin_claims import wording

_MENDED_ONLY_BY_A_CALL = ("work_finished", "tests_pass", "unresolved")
_BAD_REQUEST_STATUSES = (400, 404, 422)


class Insistence(Middleware):
    """Forces the call, since a small model would only explain the change again. It can still call `give_up`."""

    name = "claims_insistence"

    async def model(
        self, session: Session, request: ModelRequest, call_next: Callable[[ModelRequest], Awaitable[ModelReply]]
    ) -> ModelReply:
        if session.lean and request.purpose == "step" and request.tools and _owes_a_call(session, request):
            options = request.options.model_copy(update={"tool_choice": "required"})
            try:
                return await call_next(replace(request, options=options))
            except ModelError as error:
                if error.failure.status not in _BAD_REQUEST_STATUSES:  # not every service can force a call
                    raise
        return await call_next(request)


def _owes_a_call(session: Session, request: ModelRequest) -> bool:
    last = next((message for message in reversed(request.messages) if message.source != "note"), None)
    if not last or last.source != "feedback" or request.options.tool_choice == "none":
        return False
    replies = session.events(events.MODEL_REPLIED)
    stop = replies[-1].data["stop"] if replies else None
    if stop == "length":  # it kept repeating what it was going to do
        return wording.orders_change(session.state.task, wording.ANY_WRITING) and not session.state.written
    return stop == "unreadable" or any(each.rule in _MENDED_ONLY_BY_A_CALL for each in session.state.unresolved)
