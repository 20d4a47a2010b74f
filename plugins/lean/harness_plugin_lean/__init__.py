"""Changes what a small model is sent, and mends its replies, where such models are known to go wrong."""

from collections.abc import Awaitable, Callable
from dataclasses import replace

from harness_host import Key, Middleware, ModelReply, ModelRequest, Session, hookimpl
from harness_plugin_lean.labels import LabelledHistory

_HISTORY = Key[LabelledHistory]("lean.history")


class Lean(Middleware):
    """It is next to the model, so other middleware sees the history as it is stored, and the reply as mended."""

    name, priority = "lean", 1000

    async def model(
        self, session: Session, request: ModelRequest, call_next: Callable[[ModelRequest], Awaitable[ModelReply]]
    ) -> ModelReply:
        if not (session.lean and request.purpose == "step" and request.tools):
            return await call_next(request)
        from harness_plugin_lean.replies import with_cut_texts_refused, with_only_leading_reads

        reply = await call_next(_for_an_open_model(session, request) if request.model.parameters else request)
        if request.options.tool_choice == "required":
            reply = with_cut_texts_refused(reply)
        return with_only_leading_reads(session, reply)


def _for_an_open_model(session: Session, request: ModelRequest) -> ModelRequest:
    options = request.options
    if options.parallel_calls is None:  # allowed several calls in a reply, it may write them until it is cut off
        options = options.model_copy(update={"parallel_calls": False})
    history = session.local.setdefault(_HISTORY, LabelledHistory())
    return replace(request, options=options, messages=history.of(request.messages))


@hookimpl
def harness_middleware() -> list[Middleware]:
    return [Lean()]
