"""Answers an event without loading the host, where the rules allow that.

Each full check leaves a summary of the rules. While none of the files behind it has changed, an event that no rule
concerns, or only patterns do, is answered from the summary and put in a backlog. The next full check journals it.
"""

import json
import os
import re
import time
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

from harness_host.other_agents import Call
from harness_plugin_hook.payloads import FILE_WRITERS, Payload


class Reply(NamedTuple):
    """What the client is told. With neither text, it goes on."""

    refusal: str = ""  # for its model to read
    stop: str = ""  # ends the client's turn, and is for the user to read


class RuleSummary(TypedDict):
    """A rule on calls, results or files. `pattern` is set if matching that is all that the rule does."""

    name: str
    on: str
    tools: list[str] | None
    pattern: dict[str, Any] | None
    result_keys: list[str]  # if there are any, it leaves alone a result that has none of them


class Summary(TypedDict):
    """The rules of a turn, with what they were read from."""

    workspace: str
    variables: dict[str, str]
    stamps: dict[str, list[int] | None]
    rules: list[RuleSummary]


class Folder:
    """Holds a session's summary and backlog while one of its turns is open."""

    def __init__(self, session: str) -> None:
        if not (home := os.environ.get("HARNESS_HOME")):
            from platformdirs import user_data_dir

            home = user_data_dir("harness-host", appauthor=False)
        self.home = Path(home).expanduser().resolve()
        self.path = self.home / "hook" / session
        self.summary = self.path / "summary"

    def read_summary(self) -> Summary | None:
        """`None` if no turn is open."""
        try:
            summary: Summary = json.loads(self.summary.read_bytes())
        except (FileNotFoundError, ValueError):
            return None
        return summary

    def backlog(self) -> list[Path]:
        """The files of the events that are yet to be journaled, oldest first."""
        return sorted(self.path.glob("*.event"))

    def write(self, file: Path, value: object) -> None:
        """Another process sees all of the file or none."""
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft = self.path / f"{os.getpid()}.part"
        draft.write_text(json.dumps(value), encoding="utf-8")
        draft.replace(file)


def variables() -> dict[str, str]:
    """The environment's part in the settings. Values are hashed, since one may be a secret."""
    from zlib import crc32

    named = (name for name in os.environ if name.startswith(("HARNESS_", "XDG_CONFIG_", "PYTHONPATH")))
    return {name: str(crc32(os.fsencode(os.environ[name]))) for name in named}


def stamp(path: str) -> list[int] | None:
    """Changes when the file, or the folder's list of files, does."""
    try:
        status = os.stat(path)  # noqa: PTH116 (there are hundreds)
    except OSError:
        return None
    return [status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino]


def refusal_of_call(objections: list[str]) -> Reply:
    """The reply to a call, in the words of our own loop."""
    return Reply("\n".join(["The call was refused.", *dict.fromkeys(objections)]) if objections else "")


def answer(payload: Payload) -> Reply | None:
    """The reply, or `None` if the event needs a full check."""
    folder = Folder(payload.session)
    if payload.kind not in ("call", "result") or not (summary := folder.read_summary()):
        return None
    if summary["variables"] != variables() or any(stamp(path) != old for path, old in summary["stamps"].items()):
        return None
    objections = []
    for call in payload.calls(Path(summary["workspace"])):
        for rule in (rule for rule in summary["rules"] if _concerns(rule, payload, call)):
            if not (pattern := rule["pattern"]):
                return None
            value = call.arguments.get(pattern["field"]) if pattern["field"] else call.arguments
            if any(re.search(pattern["regex"], text, re.M) for text in _texts(value)) != pattern["must_match"]:
                if not pattern["message"]:
                    return None
                objections.append((rule["name"], pattern["message"]))
    now = time.time_ns()
    event = {"time": now / 1e9, "fields": payload.fields, "objections": objections}
    folder.write(folder.path / f"{now}-{os.getpid()}.event", event)
    return refusal_of_call([f"{name}: {message}" for name, message in objections])


def _concerns(rule: RuleSummary, payload: Payload, call: Call) -> bool:
    if rule["on"] == "file":
        return payload.kind == "result" and call.tool in FILE_WRITERS
    globs = ["*"] if rule["tools"] is None else rule["tools"]
    if not (rule["on"] == f"tool_{payload.kind}" and any(_matches(call.tool, glob) for glob in globs)):
        return False
    if keys := rule["result_keys"]:
        return isinstance(data := payload.result(call.tool)[1], dict) and any(key in data for key in keys)
    return True


def _matches(name: str, glob: str) -> bool:
    if not (choice := re.search(r"\{([^{}]*,[^{}]*)\}", glob)):
        return fnmatchcase(name, glob)
    return any(_matches(name, glob[: choice.start()] + each + glob[choice.end() :]) for each in choice[1].split(","))


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
    elif value is not None:
        yield re.sub(r"\r\n?", "\n", value) if isinstance(value, str) else json.dumps(value)
