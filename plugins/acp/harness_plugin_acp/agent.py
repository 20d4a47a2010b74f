"""The methods that an ACP client calls."""

import asyncio
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any, cast

import acp
from acp import RequestError, schema
from acp.connection import StreamEvent

from harness_host import HarnessError, Layer, NoSuchSession, Profile, SessionClient, SetupError, ToolError
from harness_plugin_acp.conversation import Conversation
from harness_plugin_acp.prompts import content_of

_LONGEST_LINE = 64 * 2**20
_SEARCHED_FOR_A_PAGE = 200
_INVALID_PARAMS, _INTERNAL_ERROR, _NOT_FOUND = -32602, -32603, -32002


async def serve(profile: Profile) -> None:
    """Serve one client on stdin and stdout, until it leaves."""
    reader, writer = await acp.stdio_streams(_LONGEST_LINE)
    if os.name == "posix":  # the writer has a descriptor of its own, so what a plugin prints can go to the log
        os.dup2(2, 1)
    agent = EditorAgent(profile)
    try:
        await acp.run_agent(cast(acp.Agent, agent), writer, reader, observers=[agent.after_message])
    finally:
        await asyncio.gather(*(each.close() for each in agent.conversations.values()))


@contextmanager
def _errors_for_client() -> Iterator[None]:
    """Editors show an error's message, and few show its data."""
    try:
        yield
    except NoSuchSession as error:
        raise RequestError(_NOT_FOUND, str(error)) from None
    except (HarnessError, ToolError) as error:
        raise RequestError(_INVALID_PARAMS if isinstance(error, SetupError) else _INTERNAL_ERROR, str(error)) from None


class EditorAgent:
    """Serves any number of sessions, each in the folder that the client names."""

    def __init__(self, profile: Profile) -> None:
        self._profile = profile
        self.conversations: dict[str, Conversation] = {}

    @cached_property
    def _reader(self) -> Profile:
        """For reading the store. The folder that the editor started this process in need not be trusted."""
        return replace(self._profile, runs_agents=False)

    def on_connect(self, conn: acp.Client) -> None:
        self._client = conn

    def after_message(self, event: StreamEvent) -> None:
        """A client drops updates of a session that it has yet to hear of, so the commands follow the response."""
        match event.message:
            case {"result": {"sessionId": str(id)}} if id in self.conversations:
                self.conversations[id].offer_commands()

    async def initialize(self, protocol_version: int, **_: Any) -> schema.InitializeResponse:
        return schema.InitializeResponse(
            protocol_version=acp.PROTOCOL_VERSION,
            agent_info=schema.Implementation(name="harness", version=version("harness-plugin-acp")),
            auth_methods=[],
            agent_capabilities=schema.AgentCapabilities(
                load_session=True,
                prompt_capabilities=schema.PromptCapabilities(image=True, embedded_context=True),
                mcp_capabilities=schema.McpCapabilities(http=True, sse=True),
                session_capabilities=schema.SessionCapabilities(
                    list=schema.SessionListCapabilities(),
                    resume=schema.SessionResumeCapabilities(),
                    close=schema.SessionCloseCapabilities(),
                ),
            ),
        )

    async def new_session(self, cwd: str, mcp_servers: Sequence[Any] = (), **_: Any) -> schema.NewSessionResponse:
        with _errors_for_client():
            conversation = await self._open(replace(self._profile, workspace=_folder(cwd)), None, mcp_servers)
        return schema.NewSessionResponse(session_id=conversation.id, modes=conversation.modes())

    async def load_session(
        self, cwd: str, session_id: str, mcp_servers: Sequence[Any] = (), **_: Any
    ) -> schema.LoadSessionResponse:
        with _errors_for_client():
            conversation = await self._take_up(session_id, cwd, mcp_servers)
            await conversation.replay()
        return schema.LoadSessionResponse(modes=conversation.modes())

    async def resume_session(
        self, session_id: str, cwd: str, mcp_servers: Sequence[Any] = (), **_: Any
    ) -> schema.ResumeSessionResponse:
        with _errors_for_client():
            conversation = await self._take_up(session_id, cwd, mcp_servers)
        return schema.ResumeSessionResponse(modes=conversation.modes())

    async def list_sessions(
        self, cwd: str | None = None, cursor: str | None = None, **_: Any
    ) -> schema.ListSessionsResponse:
        found: list[schema.SessionInfo] = []
        with _errors_for_client():
            if cursor and not cursor.isdecimal():
                raise SetupError("That cursor is not one that this agent gave.")
            start, folder = int(cursor or 0), _folder(cwd) if cwd else None
            end = start + _SEARCHED_FOR_A_PAGE
            rows = await SessionClient(self._reader.store).asessions(end + 1)
            for row in (row for row in rows[start:end] if not row.parent):
                with suppress(SetupError):  # it was built in code
                    workspace = (await self._reader.resumed(row.session)).workspace
                    if folder in (None, workspace):
                        updated = datetime.fromtimestamp(row.updated, UTC).isoformat()
                        found.append(
                            schema.SessionInfo(
                                session_id=row.session, cwd=str(workspace), title=row.task, updated_at=updated
                            )
                        )
        return schema.ListSessionsResponse(sessions=found, next_cursor=str(end) if rows[end:] else None)

    async def prompt(self, session_id: str, prompt: Sequence[Any], **_: Any) -> schema.PromptResponse:
        with _errors_for_client():
            conversation = self._conversation(session_id)
            return await conversation.prompt(content_of(prompt))

    async def cancel(self, session_id: str, **_: Any) -> None:
        if conversation := self.conversations.get(session_id):
            conversation.cancel()

    async def set_session_mode(self, session_id: str, mode_id: str, **_: Any) -> schema.SetSessionModeResponse:
        with _errors_for_client():
            await self._conversation(session_id).set_mode(mode_id)
        return schema.SetSessionModeResponse()

    async def close_session(self, session_id: str, **_: Any) -> schema.CloseSessionResponse:
        if conversation := self.conversations.pop(session_id, None):
            await conversation.close()
        return schema.CloseSessionResponse()

    def _conversation(self, id: str) -> Conversation:
        if id not in self.conversations:
            raise RequestError(_NOT_FOUND, f"Session {id!r} is not open. Load it, or start a new one.")
        return self.conversations[id]

    async def _take_up(self, id: str, cwd: str, servers: Sequence[Any]) -> Conversation:
        if not (conversation := self.conversations.get(id)):
            profile = await replace(self._reader, workspace=_folder(cwd)).resumed(id)
            if profile.workspace != _folder(cwd):
                raise SetupError(f"Session {id} works in {profile.workspace}. Open that folder to go on with it.")
            conversation = await self._open(profile, id, servers)
        conversation.offer_commands()
        return conversation

    async def _open(self, profile: Profile, id: str | None, servers: Sequence[Any]) -> Conversation:
        if servers:  # as a layer and not as flags, which are stored: their variables and headers may hold keys
            tables = {server.name: _settings_of(server) for server in servers}
            if "mcp" in replace(profile).host.plugins:
                profile.layers.append(Layer("the editor", {"plugins": {"mcp": {"servers": tables}}}))
        conversation = Conversation(self._client, profile)
        await conversation.open(id)
        if servers and "mcp" not in profile.host.plugins:
            conversation.first_words = "The editor's MCP servers are not used. They need: harness add mcp"
        self.conversations[conversation.id] = conversation
        return conversation


def _folder(cwd: str) -> Path:
    if not (Path(cwd).is_absolute() and Path(cwd).is_dir()):
        raise SetupError(f"The session's cwd must be the absolute path of a folder, and {cwd!r} is not.")
    return Path(cwd).resolve()


def _settings_of(server: Any) -> dict[str, Any]:
    match server:
        case schema.McpServerStdio():
            return {"command": server.command, "args": server.args, "env": {e.name: e.value for e in server.env}}
        case schema.HttpMcpServer() | schema.SseMcpServer():
            return {"type": server.type, "url": server.url, "headers": {h.name: h.value for h in server.headers}}
    raise SetupError(f"The MCP server {server.name} must use stdio, HTTP or SSE.")
