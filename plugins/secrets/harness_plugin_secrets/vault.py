"""Puts placeholders for credentials, and remembers which stands for which. That memory is never stored."""

from __future__ import annotations

import os
import re
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from typing import Any

from harness_host import Key, Session, digest
from harness_plugin_secrets.detector import PLACEHOLDER, SECRET_NAME, Detector, Secret, looks_random
from harness_plugin_secrets.settings import Settings

_NAMES_A_SECRET = re.compile(rf"{SECRET_NAME}$", re.IGNORECASE)
# Cached, since `harness check` makes a vault for each file.
_is_secret_variable = cache(re.compile(r"(KEY|TOKEN|SECRET|PASSWORD|PASSWD)S?(_|$)").search)
_SHORTEST_KNOWN = 12  # a shorter value may be an ordinary word elsewhere
_LARGEST_FILE = 10_000_000
# In the host's and plugins' own records, these hold identifiers, or bytes that a service must get back unchanged.
_OPAQUE = {
    *("id", "uid", "key", "call", "call_id", "session", "digest", "fingerprint", "before", "after", "backup"),
    *("base64", "signature", "thought_signature", "encrypted_content", "encrypted_index"),
}
_FREE_FORM = {"arguments", "data", "context"}
_VAULT = Key["Vault"]("secrets.vault")


class Vault:
    """Finds credentials, and keeps the value behind each placeholder."""

    def __init__(self, settings: Settings, salt: str = "") -> None:
        self._detector, self._salt = Detector(settings), salt
        self._kinds: dict[str, str] = {}  # by value
        self._by_start: dict[str, tuple[str, ...]] = {}
        self.values: dict[str, str | None] = {}  # by tag; `None` if two values share one
        keys = (value for value in _keys_in_environment() if not self._detector.ignores(value))
        self.from_environment = {self._learn(value, "environment") for value in keys}

    @staticmethod
    def of(session: Session, settings: Settings) -> Vault:
        """The session's vault. Children share their root's, so that a placeholder means the same to all."""
        root = session.root
        return root.local.get(_VAULT) or root.local.setdefault(_VAULT, Vault(settings, root.uid))

    def find(self, text: str) -> list[Secret]:
        """The credentials in a text, in order. A value that was found once is found again without its context."""
        holes = [match.span() for match in PLACEHOLDER.finditer(text)] if "[REDACTED-" in text else []

        def is_new(secret: Secret) -> bool:
            before = bisect_right(holes, (secret.end, 0))
            return not before or holes[before - 1][1] <= secret.start

        found = list(filter(is_new, self._detector.find(text)))
        for secret in sorted(found, key=lambda each: each.kind in ("secret", "password", "api-key")):
            self._learn(text[secret.start : secret.end], secret.kind)
        merged: list[Secret] = []
        for secret in sorted((*found, *self._known_in(text)), key=lambda each: (each.start, -each.end)):
            if merged and secret.start < merged[-1].end:
                merged[-1] = merged[-1]._replace(end=max(merged[-1].end, secret.end))
            else:
                merged.append(secret)
        return merged

    def redact(self, text: str, after: str = "") -> str:
        """The text with placeholders. `after` is the text before it, which may show that a word is a secret."""
        whole, position = after + text, len(after)
        pieces: list[str] = []
        for secret in self.find(whole) if len(text) > 3 else ():
            if secret.end > position:
                value = whole[secret.start : secret.end]
                tag = self._learn(value, secret.kind)
                pieces += (whole[position : secret.start], f"[REDACTED-{self._kinds[value]}-{tag}]")
                position = secret.end
        return "".join((*pieces, whole[position:])) if pieces else text

    def redact_data(self, value: Any, name: str = "") -> Any:
        """Redact a tool's arguments or result, in which a key such as `password` says what its value is."""
        if isinstance(value, str):
            return self.redact(value, f'{name}: "' if _NAMES_A_SECRET.search(name) else "")
        if isinstance(value, dict):
            return {self.redact_data(key): self.redact_data(item, str(key)) for key, item in value.items()}
        return [self.redact_data(item, name) for item in value] if isinstance(value, list | tuple) else value

    def redact_record(self, value: Any, is_providers: bool = False) -> Any:
        """Redact an event or a message, but not the identifiers and signatures in it."""
        if isinstance(value, list):
            return [self.redact_record(item, is_providers) for item in value]
        if not isinstance(value, dict):
            return self.redact(value) if isinstance(value, str) else value
        redacted = {}
        for key, item in value.items():
            if isinstance(item, str) and (key in _OPAQUE or (is_providers and key == "data")):
                redacted[key] = item
            elif key in _FREE_FORM:
                redacted[key] = self.redact_data(item)
            else:
                redacted[key] = self.redact_record(item, is_providers or key == "provider_data")
        return redacted

    def held_in(self, text: str) -> dict[str, str | None]:
        """The secrets in a text, by tag."""
        secrets = ((text[each.start : each.end], each.kind) for each in self.find(text))
        return {tag: self.values[tag] for tag in [self._learn(*each) for each in secrets]}

    def _learn(self, value: str, kind: str) -> str:
        tag = digest(self._salt, value)[:6]  # salted, so that the model cannot test guesses against it
        if value not in self._kinds:
            self._kinds[value] = kind
            self.values[tag] = None if tag in self.values else value
            if len(value) >= _SHORTEST_KNOWN:
                start = value[:_SHORTEST_KNOWN]
                self._by_start[start] = (*self._by_start.get(start, ()), value)
        return tag

    def _known_in(self, text: str) -> Iterator[Secret]:
        if len(self._by_start) < 500:
            places = [at for start in list(self._by_start) for at in _places(start, text)]
        else:  # one slow pass, in place of very many quick ones
            places = [at for at in range(len(text)) if text[at : at + _SHORTEST_KNOWN] in self._by_start]
        for at in places:
            for value in self._by_start[text[at : at + _SHORTEST_KNOWN]]:
                if text.startswith(value, at):
                    yield Secret(at, at + len(value), self._kinds[value])


def _places(part: str, text: str) -> Iterator[int]:
    at = -1
    while (at := text.find(part, at + 1)) >= 0:
        yield at


def _keys_in_environment() -> Iterator[str]:
    for name in filter(_is_secret_variable, os.environ):
        if looks_random(value := os.environ.get(name, "")) and not re.search(r"\s|^/\w+/", value):
            yield value


def _map_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {_map_text(key, change): _map_text(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_map_text(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def restored(value: Any, secrets: Mapping[str, str | None]) -> Any:
    """The value with these secrets, by tag, in place of their placeholders."""
    return _map_text(value, lambda text: PLACEHOLDER.sub(lambda match: secrets.get(match[2]) or match[0], text))


def text_of(session: Session, path: Any) -> str:
    """A workspace file's text, or nothing if there is none to be had. It blocks."""
    if not (isinstance(path, str) and session.files):
        return ""
    with suppress(OSError, ValueError):
        if session.workspace and (session.workspace / path).stat().st_size > _LARGEST_FILE:
            return ""
    with suppress(OSError):
        if len(content := session.files.read(path)) <= _LARGEST_FILE and b"\0" not in content[:8000]:
            return content.decode("utf-8-sig", "replace")
    return ""
