"""What every request must pass: its host, its origin, its token and its size."""

import re
import secrets
from collections.abc import Iterable
from typing import TypeVar

from pydantic import BaseModel, ValidationError
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from harness_host import NoSuchSession, SetupError, shorten

Body = TypeVar("Body", bound=BaseModel)

LOOPBACK = ("localhost", "127.0.0.1", "::1")


class Guard:
    """ASGI middleware. The host is checked so that a page cannot reach the server under a name of its own."""

    def __init__(self, app: ASGIApp, *, token: str | None, hosts: Iterable[str], origins: Iterable[str] = ()) -> None:
        self._app, self._token = app, token
        self._hosts, self._origins = set(map(_host_name, hosts)), set(origins)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(Headers(scope=scope)) if scope["type"] != "lifespan" else None
        await (refusal or self._app)(scope, receive, send)

    def _refusal(self, headers: Headers) -> Response | None:
        host, origin = headers.get("host", "").lower(), headers.get("origin")
        if _host_name(host) not in self._hosts:
            return _error(403, "This server does not answer to that name. Allow it with --allow-host, or `hosts=`.")
        if origin is not None and origin not in {f"http://{host}", f"https://{host}", *self._origins}:
            return _error(403, "That origin is not allowed. For AG-UI, allow it with --allow-origin, or `origins=`.")
        scheme, _, given = headers.get("authorization", "").partition(" ")
        if self._token is None or (
            scheme.lower() == "bearer" and secrets.compare_digest(given.strip().encode(), self._token.encode())
        ):
            return None
        return _error(401, "Send the token, as `Authorization: Bearer TOKEN`.", {"WWW-Authenticate": "Bearer"})


def _host_name(host: str) -> str:
    """Without its port, or the brackets of an IPv6 address."""
    match = re.fullmatch(r"\[(.*)\](?::\d+)?|([^:]*):\d+", host)
    return ((match[1] or match[2] or "") if match else host).lower()


def checked_origin(origin: str) -> str:
    """The origin as a browser sends it."""
    if not re.fullmatch(r"[a-z][\w+.-]*://[^/*\s]+/?", origin, re.I):
        raise SetupError(f"An origin is like https://app.example.com, with no path or wildcard, and not {origin!r}.")
    return origin.removesuffix("/").lower()


async def body_of(request: Request, model: type[Body], most_bytes: int) -> Body:
    """The request's JSON. A form cannot send that type, so a page of another site cannot either without CORS."""
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise HTTPException(415, "Send JSON, with `Content-Type: application/json`.")
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > most_bytes:
            raise HTTPException(413, f"The request is larger than {most_bytes:,} bytes.")
    try:
        return model.model_validate_json(body)
    except ValidationError as error:
        raise HTTPException(422, first_problem(error)) from None


def first_problem(error: ValidationError) -> str:
    problem = error.errors()[0]
    return shorten(f"{'.'.join(map(str, problem['loc'])) or 'The JSON'}: {problem['msg']}.", 300)


def error_response(request: Request, error: Exception) -> Response:
    """An `HTTPException` or a `HarnessError`, as JSON."""
    if isinstance(error, HTTPException):
        return _error(error.status_code, error.detail)
    return _error(
        404 if isinstance(error, NoSuchSession) else 409 if isinstance(error, SetupError) else 503, str(error)
    )


def _error(status: int, message: str, headers: dict[str, str] | None = None) -> Response:
    return JSONResponse({"error": message}, status, headers)
