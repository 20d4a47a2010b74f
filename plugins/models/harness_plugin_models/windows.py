"""Asks a server how large a model is, and how large a context it is served with."""

import re
from typing import Any, NamedTuple

from harness_host import to_json
from harness_plugin_models.endpoint import Endpoint
from harness_plugin_models.reading import count
from harness_plugin_models.transport import Transport

_OLLAMA_SMALLEST = 4096


class Sizes(NamedTuple):
    window: int | None = None
    parameters: int | None = None


def parameters_in(name: str) -> int | None:
    """The count that a text such as `qwen3:4b` or `494.03M` gives. In `30b-a3b`, that is the first."""
    found = re.search(r"(?i)(?<![a-z\d.])(\d+(?:\.\d+)?)(b|(?<=\d\d)m)(?![a-z\d])", name)
    return int(float(found[1]) * (1e9 if found[2].lower() == "b" else 1e6)) if found else None


async def served_sizes(transport: Transport, endpoint: Endpoint, name: str) -> Sizes:
    """Raises `OSError` if the server cannot be asked yet."""
    if endpoint.preset.name == "ollama":
        return await _ollama_sizes(transport, endpoint, name)
    rows = _rows(await transport.look_up(endpoint.url("models")), "data")
    row = next((row for row in rows if row.get("id") == name), rows[0] if len(rows) == 1 else {})
    if any(each.get("owned_by") == "library" for each in rows):
        return await _ollama_sizes(transport, endpoint, name)
    window = count(row, "max_model_len") or count(row, "meta", "n_ctx")  # vLLM and SGLang; llama.cpp
    if not window and row.get("owned_by") == "llamacpp":
        window = count(await transport.look_up(endpoint.url("/props")), "default_generation_settings", "n_ctx")
    window = window or count(row, "context_window") or count(row, "context_length")
    return Sizes(window or None, count(row, "meta", "n_params") or None)


async def _ollama_sizes(transport: Transport, endpoint: Endpoint, name: str) -> Sizes:
    """Ollama cuts a prompt that is too long without a word, and tells a model's window only once it is loaded."""
    if name.endswith(("-cloud", ":cloud")) or endpoint.address.hostname == "ollama.com":
        return Sizes()

    def row_in(running: Any) -> dict[str, Any]:
        names = (name.lower(), f"{name.lower()}:latest")
        rows = (row for row in _rows(running, "models") if str(row.get("name")).lower() in names)
        return next(rows, {})

    running = await transport.look_up(endpoint.url("/api/ps"))
    if isinstance(running, dict) and "models" in running and not count(row_in(running), "context_length"):
        # With no prompt this only loads the model, which the first request would have to do anyway.
        await transport.look_up(endpoint.url("/api/generate"), to_json({"model": name, "stream": False}).encode())
        running = await transport.look_up(endpoint.url("/api/ps"))
    row = row_in(running)
    size = details.get("parameter_size") if isinstance(details := row.get("details"), dict) else None
    return Sizes(count(row, "context_length") or _OLLAMA_SMALLEST, parameters_in(str(size)))


def _rows(listing: Any, key: str) -> list[dict[str, Any]]:
    rows = listing.get(key) if isinstance(listing, dict) else None
    return [row for row in rows if isinstance(row, dict)] if isinstance(rows, list) else []
