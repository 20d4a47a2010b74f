"""Mends the calls in a small model's reply."""

import re
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from pathlib import Path, PurePosixPath

from harness_host import ModelReply, Session, ToolCall

_FILE_READERS = ("read_file", "list_files", "search_files")
_NEW_TEXT = {"write_file": "content", "edit_file": "new"}  # each tool's parameter
_BEFORE_A_QUOTE = r"(?:[(\[{]\s*|[ =])f?\Z"  # as in `print(`, `{`, `name = ` and `return f`
_CUT_AT_A_QUOTE = 'The text stops where a quote should follow, so nothing was written. Write each " in it as \\".'


def with_only_leading_reads(session: Session, reply: ModelReply) -> ModelReply:
    """If the reply starts with reads, drop its other calls: the model made them before it knew what the files hold."""
    readers = {name for name, tool in session.tools.items() if tool.declared_effects == {"read"}}
    reads = takewhile(lambda call: call.name in readers, reply.message.calls)
    calls = tuple(_in_the_workspace(call, session.workspace) for call in reads)
    if calls and len(calls) < len(reply.message.calls) and reply.stop == "length":
        reply = replace(reply, stop="end")  # the call that was cut off is gone, and the reads are whole
    return _with_calls(reply, calls) if calls else reply


def _in_the_workspace(call: ToolCall, workspace: Path | None) -> ToolCall:
    """The model makes up a folder, as in /path/to/a.txt, and does not recover from the error."""
    path = call.arguments.get("path") if call.name in _FILE_READERS else None
    with suppress(OSError, ValueError):  # the tool says what is wrong with the path
        if workspace and isinstance(path, str) and path.startswith("/") and not Path(path).exists():
            parts = PurePosixPath(path).parts[1:]
            for ending in ("/".join(parts[start:]) for start in range(len(parts))):
                if (workspace / ending).exists():
                    return replace(call, arguments=call.arguments | {"path": ending})
    return call


def with_cut_texts_refused(reply: ModelReply) -> ModelReply:
    """A server keeps a forced call valid JSON, so a quote that the model does not escape silently ends the text."""
    calls = (replace(call, problem=_CUT_AT_A_QUOTE) if _is_cut(call) else call for call in reply.message.calls)
    return _with_calls(reply, tuple(calls))


def _is_cut(call: ToolCall) -> bool:
    if call.name not in _NEW_TEXT:
        return False
    new, old = (str(call.arguments.get(key, "")) for key in (_NEW_TEXT[call.name], "old"))
    # An edit may replace a fragment such as `print(` with another.
    return bool(re.search(_BEFORE_A_QUOTE, new)) and not re.search(_BEFORE_A_QUOTE, old)


def _with_calls(reply: ModelReply, calls: tuple[ToolCall, ...]) -> ModelReply:
    if calls == reply.message.calls:
        return reply
    return replace(reply, message=replace(reply.message, calls=calls, provider_data=None))  # that had the old calls
