"""What the readers of the three protocols' streams have in common."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

from harness_host import ErrorCategory, Failure, ModelError, ModelReply, ModelRequest, ToolCall, shorten
from harness_plugin_models import failures
from harness_plugin_models.endpoint import Endpoint

Stop = Literal["end", "length", "pause", "refusal", "unreadable"]

LOST_CALL = "Your tool call was malformed, so nothing was run. Make the call again."

_ENDS_IN_CALLS = ("tool_calls", "tool_call", "function_call", "tool_use")
_LONGEST_ID = 40  # the host replaces longer ones, which other services refuse


class TooLarge(Exception):
    """A reply has passed `limits.reply_bytes`."""


class Reader:
    """Builds one reply from a stream's events."""

    def __init__(self, request: ModelRequest, endpoint: Endpoint, origin: dict[str, Any]) -> None:
        self.request, self.endpoint = request, endpoint
        self.origin = origin  # goes with whatever only this model can read back
        self.finish: str | None = None  # the service's word for how the reply ended
        self.id: str | None = None
        self.model: str | None = None
        self.usage: dict[str, Any] = {}
        self.searches = 0
        self._sources: dict[str, dict[str, str]] = {}
        self._size = 0

    def take(self, event: Any) -> bool:
        """Whether the reply is now whole."""
        if isinstance(event, list) or event.get("error") or "error" in (event.get("type"), event.get("object")):
            raise failures.reported(self.endpoint, event)
        return self.read(event)

    def read(self, event: dict[str, Any]) -> bool:
        raise NotImplementedError

    def reply(self) -> ModelReply:
        raise NotImplementedError

    def stop(self, known: Mapping[str, Stop]) -> Stop:
        """How the reply ended. A reason that is not known may mean any failure, so the reply is not used."""
        if stop := known.get(str(self.finish).lower()):
            return stop
        message = f"The service ended its reply with the reason {shorten(self.endpoint.scrub(str(self.finish)))!r}."
        raise ModelError(Failure(self.endpoint.provider, message=message), ErrorCategory.UNKNOWN)

    def has_lost_its_call(self, calls: Sequence[ToolCall]) -> bool:
        """A server that cannot parse a call may drop it. The text before it is then no answer."""
        finish = str(self.finish).lower()
        return "malformed_function_call" in finish or (finish in _ENDS_IN_CALLS and not calls)

    def call(self, name: str, arguments: Any, id: str, extra: Any = None) -> ToolCall:
        """A call, with what must go back to this model along with it. A long id may hold a signature."""
        kept = ({"extra": extra} if extra else {}) | ({"id": id} if len(id) > _LONGEST_ID else {})
        return ToolCall.parse(name, arguments, id, {"model": self.origin["model"], **kept} if kept else None)

    def keep(self, text: str, show_as: Literal["text", "reasoning"] | None = None) -> str:
        self._size += len(text) if text.isascii() else len(text.encode(errors="replace"))
        if self._size > self.request.limits.reply_bytes:
            raise TooLarge
        if text and (show_as == "text" or (show_as and self.request.options.reasoning_output != "none")):
            self.request.on_delta(show_as, text)
        return text

    def cite(self, pages: Iterable[dict[str, Any]] | None) -> None:
        for page in pages or ():
            if isinstance(url := page.get("url"), str) and (page.get("title") or url not in self._sources):
                self._sources[url] = {"url": self.keep(url), "title": self.keep(page.get("title") or "")}

    @property
    def sources(self) -> list[dict[str, str]]:
        return list(self._sources.values())

    def reached_cap(self, output_tokens: int) -> bool:
        """Some servers label a reply that was cut off as one that ended in calls."""
        return 0 < (self.request.options.max_output_tokens or 0) <= output_tokens


def joined(pieces: Iterable[str]) -> str:
    """A server may cut a character's surrogate pair between two events."""
    text = "".join(pieces)
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def count(usage: Any, *path: str) -> int:
    for key in path:
        usage = usage.get(key) if isinstance(usage, dict) else None
    return max(int(usage), 0) if isinstance(usage, int | float) else 0
