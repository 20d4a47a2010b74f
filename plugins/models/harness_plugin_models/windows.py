"""Asks a server how large a context it serves a model with."""

from typing import Any

from harness_host import to_json
from harness_plugin_models.endpoint import Endpoint
from harness_plugin_models.reading import count
from harness_plugin_models.transport import Transport

_OLLAMA_SMALLEST = 4096


async def served_window(transport: Transport, endpoint: Endpoint, name: str) -> int | None:
    """Raises `OSError` if the server cannot be asked yet."""
    if endpoint.preset.name == "ollama":
        return await _ollama_window(transport, endpoint, name)
    rows = _rows(await transport.look_up(endpoint.url("models")), "data")
    row = next((row for row in rows if row.get("id") == name), rows[0] if len(rows) == 1 else {})
    if any(each.get("owned_by") == "library" for each in rows):
        return await _ollama_window(transport, endpoint, name)
    window = count(row, "max_model_len") or count(row, "meta", "n_ctx")  # vLLM and SGLang; llama.cpp
    if not window and row.get("owned_by") == "llamacpp":
        window = count(await transport.look_up(endpoint.url("/props")), "default_generation_settings", "n_ctx")
    return window or count(row, "context_window") or count(row, "context_length") or None


async def _ollama_window(transport: Transport, endpoint: Endpoint, name: str) -> int | None:
    """Ollama cuts a prompt that is too long without a word, and tells a model's window only once it is loaded."""
    if name.endswith(("-cloud", ":cloud")) or endpoint.address.hostname == "ollama.com":
        return None

    def window_in(running: Any) -> int:
        names = (name.lower(), f"{name.lower()}:latest")
        rows = (row for row in _rows(running, "models") if str(row.get("name")).lower() in names)
        return count(next(rows, None), "context_length")

    running = await transport.look_up(endpoint.url("/api/ps"))
    if isinstance(running, dict) and "models" in running and not window_in(running):
        # With no prompt this only loads the model, which the first request would have to do anyway.
        await transport.look_up(endpoint.url("/api/generate"), to_json({"model": name, "stream": False}).encode())
        running = await transport.look_up(endpoint.url("/api/ps"))
    return window_in(running) or _OLLAMA_SMALLEST


def _rows(listing: Any, key: str) -> list[dict[str, Any]]:
    rows = listing.get(key) if isinstance(listing, dict) else None
    return [row for row in rows if isinstance(row, dict)] if isinstance(rows, list) else []
