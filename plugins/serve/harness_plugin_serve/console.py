"""The JSON that the console's page reads, and the decisions that it sends."""

import json
from collections.abc import AsyncIterator, Mapping
from dataclasses import asdict
from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError
from sse_starlette import EventSourceResponse
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from harness_host import HITLRequest, Outcome, Profile, SessionInfo, SetupError, Story, StoryEntry, printable, shorten
from harness_plugin_serve.guard import body_of, first_problem
from harness_plugin_serve.runs import Runs
from harness_plugin_serve.translation import caution_of

_PAGE = 50
_UNFINISHED = ("running", "waiting", "interrupted")
_UNSHOWN = ("started", "switch", "answer")  # other entries tell of these


class _Search(BaseModel):
    text: str = ""
    status: str = ""
    page: int = Field(default=0, ge=0, le=10**6)


class _Named(BaseModel):
    session: str


class _Choice(BaseModel):
    id: str
    choice: str
    note: str = ""
    covers: Literal["call", "tool"] = "call"


class Console:
    """Names go in queries and bodies, since a session's may hold any character."""

    def __init__(self, profile: Profile) -> None:
        self._client, self.runs = profile.sessions, Runs(profile)
        self._largest_body = 2 * profile.settings.limits.message_bytes

    def routes(self) -> list[Route]:
        return [
            Route("/sessions", self._sessions),
            Route("/session", self._session),
            Route("/follow", self._follow),
            Route("/inbox", self._inbox),
            Route("/decide", self._decide, methods=["POST"]),
            Route("/dead-letter", self._dead_letter, methods=["POST"]),
            Route("/continue", self._continue, methods=["POST"]),
            Route("/stop", self._stop, methods=["POST"]),
        ]

    async def _sessions(self, request: Request) -> Response:
        """One page of root sessions. No more of the store is read than it takes to fill it."""
        try:
            search = _Search.model_validate(dict(request.query_params))
        except ValidationError as error:
            raise HTTPException(422, first_problem(error)) from None
        end = (search.page + 1) * _PAGE
        limit, words = 2 * end, search.text.casefold().split()

        def fits(row: SessionInfo) -> bool:
            text = f"{row.session} {row.task}".casefold()
            return not row.parent and search.status in ("", row.status) and all(word in text for word in words)

        while True:
            rows = await self._client.asessions(limit)
            found = list(filter(fits, rows))
            if len(found) > end or len(rows) < limit:
                break
            limit *= 16
        page = [asdict(row) | {"task": printable(row.task)} for row in found[end - _PAGE : end]]
        return _json({"sessions": page, "has_more": len(found) > end})

    async def _session(self, request: Request) -> Response:
        result = await self._client.aresult(request.query_params.get("session", ""))
        shown = {key: getattr(result, key) for key in ("task", "status", "reason", "answer", "error", "verified")}
        shown |= {
            "unverified_answer": result.unverified_answer if result.status in ("failed", "stopped") else None,
            "changes": result.changes,
            "steps": result.total_steps,
            "tokens": result.usage.total_tokens,
            "cost": result.usage.cost,
            "problem": self.runs.problems.get(result.session) if result.status in _UNFINISHED else None,
        }
        return _json(_readable(shown) | {"parent": result.state.header["parent"]})

    async def _follow(self, request: Request) -> Response:
        session = request.query_params.get("session", "")
        await self._client.aevents(session)

        async def entries() -> AsyncIterator[str]:
            story = Story()
            async for event in self._client.follow(session, forever=True):
                for entry in story.read(event):
                    if entry.kind not in _UNSHOWN:
                        yield json.dumps(_entry(entry))

        return EventSourceResponse(entries(), sep="\n")

    async def _inbox(self, request: Request) -> Response:
        session = request.query_params.get("session")
        requests = await self._client.apending(session)
        # A child's letter is in its ancestors' journals too. Those of unknown outcome matter most.
        by_id = {letter.id: letter for letter in reversed(await self._client.adead_letters(session))}
        letters = sorted(by_id.values(), key=lambda letter: letter.outcome != "unknown")
        return _json(
            {
                "requests": list(map(_request, requests[:_PAGE])),
                "letters": [_readable(asdict(letter)) for letter in letters[:_PAGE]],
                "total": len(requests) + len(letters),
            }
        )

    async def _decide(self, request: Request) -> Response:
        given = await body_of(request, _Choice, self._largest_body)
        decided = await self._client.adecide(given.id, given.choice, given.note, covers=given.covers)
        return _message(f"Recorded. {await self.runs.go_on(decided.session)}")

    async def _dead_letter(self, request: Request) -> Response:
        given = await body_of(request, _Choice, self._largest_body)
        if given.choice == "close":
            await self._client.aclose_dead_letter(given.id, given.note)
            return _message("Closed.")
        if given.choice != "retry":
            raise SetupError(f"A dead letter takes retry or close, and not {given.choice!r}.")
        root = await self._client.root_of((await self._client.adead_letter(given.id)).session)
        call = await self.runs.retry(given.id)
        if call.outcome != Outcome.OK:
            raise SetupError(f"The retry ended as {call.outcome}: {shorten(call.error or '', 300)}")
        is_cut_short = (await self._client.aresult(root)).status == "interrupted"
        return _message(f"The retry succeeded. {await self.runs.go_on(root) if is_cut_short else ''}")

    async def _continue(self, request: Request) -> Response:
        return _message(await self.runs.go_on(await self._unfinished(request)))

    async def _stop(self, request: Request) -> Response:
        session = await self._unfinished(request)
        await self._client.aabort(session, "It was stopped from the console.")
        await self.runs.go_on(session)  # a turn that waits must be taken up in order to end
        return _message("The run has been told to stop.")

    async def _unfinished(self, request: Request) -> str:
        session = (await body_of(request, _Named, self._largest_body)).session
        if (status := (await self._client.aresult(session)).status) not in _UNFINISHED:
            raise SetupError(f"Session {session} has no unfinished turn: its last one is {status}.")
        return session


def _entry(entry: StoryEntry) -> dict[str, Any]:
    names = ("kind", "label", "summary", "text", "tone", "status", "is_news", "session", "seconds", "path", "items")
    shown = {name: getattr(entry, name) for name in names}
    shown |= {"call": entry.call.id, "tool": entry.call.name} if entry.call else {}
    shown |= {"arguments": entry.call.arguments} if entry.call and entry.kind == "call" else {}
    shown |= {"rule": entry.finding.rule} if entry.finding else {}
    shown |= {"child": entry.child["session"]} if entry.child else {}
    return dict(_readable(shown))


def _request(request: HITLRequest) -> Any:
    names = ("id", "session", "asker", "kind", "message", "choices", "tool", "arguments", "preview", "workspace")
    return _readable({name: getattr(request, name) for name in (*names, "deadline")} | {"caution": caution_of(request)})


def _readable(value: Any) -> Any:
    """With control characters spelled out, so that none can hide or reorder what a person approves."""
    if isinstance(value, Mapping):
        return {printable(key): _readable(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_readable, value))
    return printable(value) if isinstance(value, str) else value


def _message(sentence: str) -> Response:
    return _json({"message": sentence.strip()})


def _json(data: object) -> Response:
    return Response(json.dumps(data), headers={"Cache-Control": "no-store"}, media_type="application/json")
