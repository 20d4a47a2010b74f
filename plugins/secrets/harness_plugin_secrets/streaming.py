"""Redacts text that arrives in pieces."""

import re
from collections.abc import Callable
from typing import Literal

from harness_plugin_secrets.detector import KEY_EDGE
from harness_plugin_secrets.vault import Vault

Kind = Literal["text", "reasoning"]

_UNFINISHED_WORD = re.compile(r"[!-~]*")
_CONTEXT = 400


class Stream:
    """No secret holds a space, so each word is held back until it is whole, and then judged with what came before."""

    def __init__(self, vault: Vault, emit: Callable[[Kind, str], None]) -> None:
        self._vault, self._emit = vault, emit
        self._kind: Kind = "text"
        self._held: list[str] = []
        self._context = self._open_key = ""

    def add(self, kind: Kind, text: str) -> None:
        """Take the next piece, and emit the words that are whole."""
        if kind != self._kind:
            self.flush()
            self._kind = kind
        unfinished = _UNFINISHED_WORD.match(text[::-1])
        assert unfinished
        if cut := len(text) - unfinished.end():
            self._held.append(text[:cut])
            self.flush()
        self._held.append(text[cut:])

    def flush(self) -> None:
        """Emit what is held back."""
        if not (text := "".join(self._held)):
            return
        self.discard()
        self._emit(self._kind, self._vault.redact(text, self._open_key + self._context))
        for edge in KEY_EDGE.finditer(self._context + text):
            self._open_key = f"{edge[0]}\n" if edge[1] == "BEGIN" else ""
        self._context = (self._context + text)[-_CONTEXT:]

    def discard(self) -> None:
        """The reply broke off, perhaps halfway through a secret."""
        self._held.clear()
