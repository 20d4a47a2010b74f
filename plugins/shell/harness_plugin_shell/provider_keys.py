"""The keys that the harness itself was given. No command needs one, and one that sees it can print it in any form."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import SecretStr

from harness_host import Layer

_SHORTEST = 8  # a local server's stand-in, such as "none", may be part of any text


def keys_in(layers: Iterable[Layer]) -> set[str]:
    """Those in the usual variables, in a variable that a setting names, and in the settings themselves."""
    keys = {value for name, value in os.environ.items() if name.endswith(("_API_KEY", "_AUTH_TOKEN"))}
    for name, value in (each for layer in layers for each in _entries(layer.values)):
        if name == "key_variable":
            keys.add(os.environ.get(value, ""))
        elif _is_key(name, value):
            keys.add(value.removeprefix("Bearer "))
    return {key for key in map(str.strip, keys) if len(key) >= _SHORTEST}


def files_with_keys(layers: Iterable[Layer]) -> list[Path]:
    """The settings files that spell out a key."""
    files = (layer for layer in layers if layer.is_file)
    return [Path(layer.source) for layer in files if any(_is_key(*each) for each in _entries(layer.values))]


def _is_key(name: str, value: str) -> bool:
    return name.lower().replace("-", "_") in ("api_key", "x_api_key", "authorization") and len(value) >= _SHORTEST


def _entries(table: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for name, value in table.items():
        if isinstance(value, Mapping):
            yield from _entries(value)
        elif isinstance(value, str | SecretStr):
            yield str(name), value if isinstance(value, str) else value.get_secret_value()
