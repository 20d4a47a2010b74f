"""Refuses rules and grants that would silently do nothing."""

import logging
import re
from collections.abc import Awaitable, Callable, Collection, Sequence
from typing import Any

from harness_host import EFFECTS, Middleware, OrchestrationResult, Session, SetupError, near_miss
from harness_plugin_approval import paths
from harness_plugin_approval.grants import pattern_in
from harness_plugin_approval.patterns import PROTECTED, SECRET, Pattern

log = logging.getLogger("harness_host")

_FILE_TOOLS = ("read_file", "write_file", "edit_file", "delete_file", "list_files", "search_files")
# These may be named by options that also serve runs without them.
_STANDARD = {*_FILE_TOOLS, "shell", "web_fetch", "private_network", "unconfined"}
_OTHER_AGENTS_NAMES = {"bash": "shell", "sh": "shell", "edit": "write", "webfetch": "web_fetch", "grep": "search_files"}
_NEED_A_TOOL = {
    "exec": "Name the tool, as in 'shell(git push *)'.",
    "network": "A command's connections cannot be limited by host. Write 'web_fetch(HOST)', or 'network' for all.",
}


def checked_rule(text: str) -> str:
    """The rule in its usual spelling. Raises `ValueError` if it is malformed or could not be enforced."""
    pattern = Pattern.parse(text)
    if pattern.glob and pattern.name in _NEED_A_TOOL:
        raise ValueError(f"'{pattern}' cannot be enforced. {_NEED_A_TOOL[pattern.name]}")
    if pattern.glob and any(map(pattern.names, ("read", "write", *_FILE_TOOLS))):
        paths.compiled(pattern.glob, ignore_case=True)
    if pattern.glob and pattern.name == "web_fetch" and "/" in pattern.glob:
        raise ValueError(f"'{pattern}' would match nothing. Give only the host, as in 'web_fetch(example.com)'")
    if pattern.glob and pattern.name == "shell" and {"|", "&&", "||", ";"} & {*pattern.glob.split()}:
        raise ValueError(f"'{pattern}' would match nothing: each command of a line is matched alone. Name one")
    return str(pattern)


class CoversCheck(Middleware):
    """Refuses an `always` with a malformed pattern before it is stored, so that the request stays open.

    At a prompt, an error would end the turn. There the answer approves only the call, with a warning.
    """

    name = "approval_covers"

    def __init__(self) -> None:
        self._running = set[str]()

    async def run(
        self, session: Session, call_next: Callable[[], Awaitable[OrchestrationResult]]
    ) -> OrchestrationResult:
        self._running.add(session.id)
        try:
            return await call_next()
        finally:
            self._running.discard(session.id)

    def record(self, session: Session | None, type: str, data: dict[str, Any]) -> dict[str, Any]:
        if type != "decision" or data["choice"] != "always" or (request := data["request"])["rule"] != "approval":
            return data
        if (glob := pattern_in(data["covers"], tool := request["tool"])) is None:
            return data
        try:
            if re.match(r"[\w*-]+\(", glob):
                raise ValueError(f"Write PATTERN or {tool}(PATTERN)")
            checked_rule(f"{tool}({glob})")
            if request["action"]["paths"]:
                paths.compiled(glob, ignore_case=False)
                # As a glob that is valid, and would mean a name with a bracket in it.
                if any(glob.count(opening) != glob.count(closing) for opening, closing in ("{}", "[]")):
                    raise ValueError("A bracket has no partner")
        except ValueError as error:
            problem = f"A grant cannot cover {data['covers']!r}: {str(error).rstrip('.')}."
            if request["session"] not in self._running:
                raise SetupError(problem) from None
            log.warning("%s Only this call is approved.", problem)
            return data | {"choice": "approve"}
        return data


class NameCheck(Middleware):
    """Checks each rule's name against the run's tools. As middleware, it also sees runs without the provider."""

    name = "approval"

    def __init__(self, allowed: Sequence[Pattern], denied: Sequence[Pattern]) -> None:
        self._allowed, self._denied = allowed, denied

    def open(self, session: Session) -> None:
        if session.parent:
            return
        known = {*_STANDARD, *EFFECTS, SECRET, PROTECTED, *session.host.tools}
        known.update(name for agent in session.agents for name in agent.tools)
        for pattern in (*self._denied, *self._allowed):
            if not any(map(pattern.names, known)) and not any(map(pattern.names, _held_back(session))):
                self._report(pattern, known, session)

    def _report(self, pattern: Pattern, known: Collection[str], session: Session) -> None:
        problem = f"The rule '{pattern}' names no tool of this run."
        is_plain = "*" not in pattern.name
        if is_plain and (near := _OTHER_AGENTS_NAMES.get(pattern.name.lower()) or near_miss(pattern.name, known)):
            raise SetupError(f"{problem} Did you mean {near!r}?")
        if pattern not in self._denied:
            return  # it may name a permission, and at worst a human is asked
        if is_plain and not _is_from_file(pattern, session):
            raise SetupError(f"{problem} Remove it, or write '{pattern.name}*' for a tool that only some runs have.")
        log.warning("%s", problem)


def _held_back(session: Session) -> list[str]:
    """The providers' tools, of which a lean agent or a resumed session is offered only some."""
    return [tool.name for agent in session.agents for each in agent.providers for tool in each.tools(session)]


def _is_from_file(pattern: Pattern, session: Session) -> bool:
    """A settings file serves many runs, which may have other tools."""
    tables = (layer.values.get("plugins", {}).get("approval", {}) for layer in session.host.layers if layer.is_file)
    return any(Pattern.parse(text) == pattern for table in tables for text in table.get("deny", ()))
