"""Reads recorded runs from files. The format is told from the content, and what is unknown in it is skipped."""

import gzip
import io
import json
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from harness_plugin_kit.transcripts import atif, clients
from harness_plugin_kit.transcripts.messages import CHILD, Transcript, add_message

__all__ = ["CHILD", "Transcript", "Unreadable", "read_transcripts"]

_LABELS = {"true": True, "1": True, "1.0": True, "false": False, "0": False, "0.0": False}
_MALFORMED = (LookupError, TypeError, AttributeError, ValueError, RecursionError)


@dataclass(frozen=True)
class Unreadable:
    """A file, or a line of one, that could not be read."""

    place: str
    reason: str


def read_transcripts(
    file: Path, on_progress: Callable[[int], None] = lambda position: None
) -> Iterator[Transcript | Unreadable]:
    """The runs in a file, one at a time. `on_progress` is told how many of its bytes have been read."""
    found = False
    try:
        with file.open("rb") as raw:
            for each in _runs(str(file), _as_text(raw)):
                found = True
                if raw.seekable():
                    on_progress(raw.tell())
                yield each
    except (OSError, EOFError, UnicodeError, zlib.error) as error:
        yield Unreadable(str(file), getattr(error, "strerror", None) or str(error))
    else:
        if not found:
            yield Unreadable(str(file), "it holds no conversation in a known format")


def _as_text(raw: io.BufferedReader) -> IO[str]:
    stream = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
    return io.TextIOWrapper(stream, json.detect_encoding(stream.peek(4)[:4]), errors="replace")


def _runs(name: str, text: IO[str]) -> Iterator[Transcript | Unreadable]:
    log = clients.Log(name)  # lines that are not runs themselves are the events of one
    for place, record in _records(name, text):
        try:
            if isinstance(record, Unreadable):
                yield record
            elif runs := list(_whole_runs(place, record)):
                yield from runs
            elif isinstance(record, dict):
                log.add(record)
        except _MALFORMED as error:
            yield Unreadable(
                place, f"it has no {error}" if isinstance(error, KeyError) else f"it is malformed: {error}"
            )
    if (run := log.transcript()).messages:
        yield run


def _records(name: str, text: IO[str]) -> Iterator[tuple[str, Any]]:
    """The JSON value on each line, or else the one value that is spread over all of them."""
    is_first = True
    for number, line in enumerate(text, 1):
        if not line.strip():
            continue
        place = f"{name}:{number}"
        if is_first and line.rstrip().endswith(("{", "[", ",")):
            place, line = name, line + text.read()
        is_first = False
        try:
            yield place, json.loads(line)
        except (ValueError, RecursionError) as error:
            yield place, Unreadable(place, f"it is not JSON: {getattr(error, 'msg', error)}")


def _whole_runs(place: str, record: Any) -> Iterator[Transcript]:
    if isinstance(record, list) and not any(isinstance(each, dict) and "role" in each for each in record):
        for number, each in enumerate(record, 1):
            yield from _whole_runs(f"{place}#{number}", each)
        return
    record = {"messages": record} if isinstance(record, list) else record
    if not isinstance(record, dict):
        return
    name = record.get("id") or record.get("session_id")
    run = Transcript(f"{place} ({name})" if name else place, _LABELS.get(str(record.get("success")).lower()))
    if "steps" in record:
        atif.add_steps(run, record)
    elif "messages" in record and "type" not in record:  # a typed line is an event that only repeats messages
        for message in record["messages"]:
            (add_message if "role" in message else clients.add_gemini_message)(run, message)
        if any("role" not in message for message in record["messages"]):
            clients.in_our_terms(run, "gemini", {})
    if run.messages:
        yield run
    elif "success" in record and "type" not in record:
        raise KeyError("messages")
