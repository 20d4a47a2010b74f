"""Puts an approval, or a failed step, to the person at the editor."""

from pathlib import Path
from typing import Literal

import acp
from acp import schema

from harness_host import Decision, HITLRequest, shorten, to_json
from harness_plugin_acp.content import changes, literal, quoted
from harness_plugin_acp.updates import call_id, title_of

_OPTIONS: dict[str, tuple[str, Literal["allow_once", "allow_always", "reject_once"], Decision]] = {
    "approve": ("Allow", "allow_once", Decision("approve")),
    "always": ("Allow this call for the session", "allow_always", Decision("always")),
    "always_tool": ("Allow this tool for the session", "allow_always", Decision("always", covers="tool")),
    "retry": ("Retry", "allow_once", Decision("retry")),
    "deny": ("Deny", "reject_once", Decision("deny")),
    "skip": ("Skip", "reject_once", Decision("skip")),
    "abort": ("Stop the run", "reject_once", Decision("abort")),
}


def shown(request: HITLRequest) -> schema.ToolCallUpdate:
    """All that the decision covers. A request that is about no call stands as a call of its own."""
    action = request.action or {}
    preview = request.preview or (f"{request.tool} {to_json(request.arguments)}" if request.tool else "")
    paths = action.get("paths", ())
    is_edit = len(paths) == 1 and set(action["effects"]) <= {"read", "write"}
    details = changes(preview, Path(request.workspace or "") / paths[0]) if is_edit else literal(preview)
    content = [*literal(request.message), *details, *literal(action.get("caution", ""))]
    if request.call:  # with its title, since a client that has loaded the session knows no child's calls
        id, title = call_id(request.asker, request.call), title_of(request.tool or "", request.arguments or {})
        return schema.ToolCallUpdate(tool_call_id=id, title=title, content=content, raw_input=request.arguments)
    return schema.ToolCallUpdate(tool_call_id=request.id, title=quoted(shorten(request.message)), content=content)


async def ask(client: acp.Client, session: str, request: HITLRequest) -> Decision | None:
    """The decision, or `None` if the client cancelled or chose an option that it was not offered."""
    offered = {id: option for id, option in _OPTIONS.items() if option[2].choice in request.choices}
    options = [schema.PermissionOption(option_id=id, name=name, kind=kind) for id, (name, kind, _) in offered.items()]
    outcome = (await client.request_permission(session_id=session, tool_call=shown(request), options=options)).outcome
    chosen = offered.get(outcome.option_id) if isinstance(outcome, schema.AllowedOutcome) else None
    return chosen[2] if chosen else None
