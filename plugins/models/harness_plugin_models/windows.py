"""Asks a server that somebody runs themselves how large a context it was started with."""

from typing import Any

from harness_plugin_models.endpoint import Endpoint
from harness_plugin_models.reading import count
from harness_plugin_models.transport import Transport

# Ollama cuts a longer prompt without a word, so until a model is loaded its smallest default is assumed.
_OLLAMA_DEFAULT = 4096


async def served_window(transport: Transport, endpoint: Endpoint, name: str) -> int | None:
    """Raises `OSError` if the server cannot be asked yet."""
    if endpoint.preset.name == "ollama":
        if name.endswith(("-cloud", ":cloud")) or endpoint.address.hostname == "ollama.com":
            return None
        loaded = _rows(await transport.look_up(endpoint.url("/api/ps")), "models")
        sizes = (count(row, "context_length") for row in loaded if row.get("name") in (name, f"{name}:latest"))
        return next(sizes, 0) or _OLLAMA_DEFAULT
    rows = _rows(await transport.look_up(endpoint.url("models")), "data")
    row = next((row for row in rows if row.get("id") == name), rows[0] if len(rows) == 1 else {})
    window = count(row, "max_model_len") or count(row, "meta", "n_ctx")  # vLLM and SGLang; llama.cpp
    if not window and row.get("owned_by") == "llamacpp":
        window = count(await transport.look_up(endpoint.url("/props")), "default_generation_settings", "n_ctx")
    return window or count(row, "context_window") or count(row, "context_length") or None


def _rows(listing: Any, key: str) -> list[dict[str, Any]]:
    rows = listing.get(key) if isinstance(listing, dict) else None
    return [row for row in rows if isinstance(row, dict)] if isinstance(rows, list) else []
