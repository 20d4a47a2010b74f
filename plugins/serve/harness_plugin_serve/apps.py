"""The ASGI applications: the AG-UI endpoint alone, and all that `harness serve` serves."""

from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager
from importlib.resources import files
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route

from harness_host import HarnessError, Profile, Runner, SetupError
from harness_plugin_serve.console import Console
from harness_plugin_serve.endpoint import Endpoint, Identify
from harness_plugin_serve.guard import LOOPBACK, Guard, checked_origin, error_response

_ERRORS: dict[Any, Any] = {HTTPException: error_response, HarnessError: error_response}
_FILES = {
    "/": ("index.html", "text/html"),
    "/console.css": ("console.css", "text/css"),
    "/console.js": ("console.js", "text/javascript"),
    "/parts.js": ("parts.js", "text/javascript"),
}
_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
}


def ag_ui_app(
    runner: Runner[Any],
    *,
    token: str | None,
    hosts: Sequence[str] = LOOPBACK,
    origins: Iterable[str] = (),
    user: Identify | None = None,
) -> Starlette:
    """An AG-UI endpoint, to mount in an ASGI application.

    Args:
        runner: A `HarnessAgent`, an `Orchestrator` or any other `Runner`.
        token: Requests must carry it as a bearer token. `None` leaves authentication to the application.
        hosts: The names that the server is reached by.
        origins: Other sites whose pages may call it.
        user: Given the request, returns who it is from, or raises an `HTTPException`. Each user has their own threads.
    """
    return Starlette(routes=[_ag_ui_route("/", runner, token, hosts, origins, user)], exception_handlers=_ERRORS)


def _ag_ui_route(
    path: str,
    runner: Runner[Any],
    token: str | None,
    hosts: Sequence[str],
    origins: Iterable[str],
    user: Identify | None = None,
) -> Route:
    if token is not None and not token.strip():
        raise SetupError("The token is empty. Give one, or `token=None` if your application authenticates requests.")
    allowed = list(map(checked_origin, origins))
    middleware = [
        Middleware(CORSMiddleware, allow_origins=allowed, allow_methods=["POST"], allow_headers=["*"]),
        Middleware(Guard, token=token, hosts=hosts, origins=allowed),
    ]
    return Route(path, Endpoint(runner, user).respond, methods=["POST", "OPTIONS"], middleware=middleware)


def whole_app(profile: Profile, *, token: str, hosts: Sequence[str], origins: Iterable[str] = ()) -> Starlette:
    """The console at `/`, and the profile's agent at `/ag-ui`. Only the console's fixed files need no token."""
    console = Console(profile)

    @asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        yield
        await console.runs.interrupt_all()

    async def file(request: Request) -> Response:
        name, media_type = _FILES[request.scope["path"]]
        return Response((files(__package__) / "static" / name).read_bytes(), 200, _PAGE_HEADERS, media_type)

    routes = [
        _ag_ui_route("/ag-ui", profile.runner(), token, hosts, origins),
        Mount("/api", routes=console.routes(), middleware=[Middleware(Guard, token=token, hosts=hosts)]),
        *(Route(path, file, middleware=[Middleware(Guard, token=None, hosts=hosts)]) for path in _FILES),
    ]
    return Starlette(routes=routes, lifespan=lifespan, exception_handlers=_ERRORS)
