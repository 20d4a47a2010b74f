"""What need not be asked again. A session's grants are in its journal, and a workspace's are in the user's home."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

from harness_host import Event, EventType, LoopState, digest, shorten, to_json
from harness_plugin_approval.needs import Need
from harness_plugin_approval.patterns import SECRET, Pattern


class Revoked(TypedDict):
    """The user took back a grant of the session."""

    id: str


REVOKED = EventType[Revoked]("approval.revoked")


def call_id(tool: str, arguments: Mapping[str, Any], paths: Sequence[str]) -> str:
    """The same for two calls with the same tool, arguments and resolved paths."""
    return sha256(json.dumps([tool, arguments, list(paths)], sort_keys=True).encode()).hexdigest()


def pattern_in(covers: str, tool: str) -> str | None:
    """The pattern that a decision covers, if it names one. It may be written bare, or as a rule for the tool."""
    if (covers := covers.strip()).lower() in ("", "call", "tool", tool.lower()):
        return None
    return covers[len(tool) + 1 : -1] if covers.startswith(f"{tool}(") and covers.endswith(")") else covers


class Grant(NamedTuple):
    """Calls that need no approval."""

    id: str
    scope: str
    tool: str  # a name or a glob
    pattern: str | None = None
    call: str | None = None  # if set, the one call that it covers
    example: str = ""  # that call's arguments, for a listing
    # Beyond ordinary effects it covers only what the human was shown, or spelt out.
    permissions: Sequence[str] = ()
    paths: Sequence[str] = ()

    @classmethod
    def of(cls, decision: Event) -> Grant | None:
        """The grant that a decision makes, if it is an `always` to this plugin's own request."""
        data = decision.data
        if data["choice"] != "always" or (request := data["request"])["rule"] != "approval":
            return None
        tool, action, covers = request["tool"], request["action"], data["covers"].strip()
        extent: dict[str, Any] = {}
        if covers.lower() in ("call", ""):
            extent["call"] = call_id(tool, request["arguments"], action["paths"])
            extent["example"] = shorten(to_json(request["arguments"]), 80)
        else:
            extent["pattern"] = pattern_in(covers, tool)
        scope = data["scope"] if request["workspace"] else "session"
        return cls(data["id"], scope, tool, permissions=action["permissions"], paths=action["paths"], **extent)

    def meets(self, need: Need) -> bool:
        """Whether it extends to that permission or that secret or protected file."""
        return need.permission in self.permissions if need.path is None else need.path in self.paths

    def __str__(self) -> str:
        what = f"{self.tool} {self.example}" if self.call else str(Pattern(self.tool, self.pattern))
        extras = (f"the secret {', '.join(self.paths)}" if each == SECRET else each for each in self.permissions)
        return what + "".join(f", with {extra}" for extra in extras)


def in_session(state: LoopState) -> list[Grant]:
    """The session's own grants that have not been revoked."""
    revoked = {event.data["id"] for event in state.events.get(REVOKED.name, ())}
    decided = (Grant.of(event) for event in state.events.get("decision", ()))
    grants = [*(grant for grant in decided if grant and grant.scope == "session"), *_from_plugins(state)]
    return [grant for grant in grants if grant.id not in revoked]


def _from_plugins(state: LoopState) -> Iterator[Grant]:
    for event in state.events.get("granted", ()):
        with suppress(ValueError):  # a malformed rule grants nothing
            rule = Pattern.parse(event.data["rule"])
            yield Grant(digest(state.header["uid"], str(rule)), "session", rule.name, rule.glob)


class WorkspaceGrants:
    """The grants that hold for every session in a workspace. Each is one file, so that processes need no lock."""

    def __init__(self, home: Path, workspace: Path | str | None) -> None:
        self._folder = home / "grants" / digest(str(workspace)) if workspace else None
        self._workspace = str(workspace)

    def all(self) -> list[Grant]:
        """Every grant that can be read."""
        grants = []
        for file in sorted(self._folder.glob("*.json")) if self._folder else ():
            with suppress(OSError, ValueError, TypeError, KeyError):  # a damaged file grants nothing
                record = json.loads(file.read_bytes())
                if record["workspace"] == self._workspace:
                    grants.append(Grant(**record["grant"]))
        return grants

    def add(self, grant: Grant) -> None:
        """Keep the grant."""
        assert self._folder
        for folder in (self._folder.parent.parent, self._folder.parent, self._folder):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        record = {"workspace": self._workspace, "grant": grant._asdict()}
        (self._folder / f"{grant.id}.json").write_text(json.dumps(record, indent=1), encoding="utf-8")

    def revoke(self, id: str) -> bool:
        """Remove the grant, and say whether there was one."""
        if not self._folder or all(grant.id != id for grant in self.all()):
            return False
        (self._folder / f"{id}.json").unlink(missing_ok=True)
        return True
