"""Nests the middleware of a run around the parts that it wraps."""

from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import Any

from harness_host.core.spec.extensions import Middleware
from harness_host.core.spec.session import Session

_Handler = Callable[..., Awaitable[Any]]
_PARTS = ("open", "run", "model", "describe", "tool", "rule", "try_again", "record")


class MiddlewareStack:
    def __init__(self, middleware: Iterable[Middleware]) -> None:
        self.all = sorted(middleware, key=lambda each: each.priority)
        # Only the methods that were overridden, so that the others cost nothing.
        self.methods = {
            part: [
                getattr(each, part) for each in self.all if getattr(type(each), part) is not getattr(Middleware, part)
            ]
            for part in _PARTS
        }

    def around(self, session: Session, part: str, innermost: _Handler) -> _Handler:
        for method in reversed(self.methods[part]):
            innermost = partial(_through, method, session, innermost)
        return innermost

    def record(self, session: Session | None, type: str, data: dict[str, Any]) -> dict[str, Any]:
        for method in self.methods["record"]:
            data = method(session, type, data)
        return data


def _through(method: Any, session: Session, call_next: _Handler, *subject: Any) -> Any:
    return method(session, *subject, call_next)
