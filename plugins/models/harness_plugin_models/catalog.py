"""Prices and context windows, from genai-prices. Loading its tables is slow, so it is done only where it can pay."""

import re
from contextlib import suppress
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from harness_host import Usage, digest
from harness_plugin_models.endpoint import Endpoint

_VENDORS_NAME = r"(?i)(gpt-\d|chatgpt|o\d\b|claude|gemini|grok|deepseek-(chat|reasoner|flash|v4))"


class Listing:
    """One model's entry. The first use of `entry` blocks, and belongs in a thread."""

    def __init__(self, endpoint: Endpoint, name: str, is_hour_cache: bool) -> None:
        self._name, self._is_hour_cache = name, is_hour_cache
        preset = endpoint.preset
        self._places: list[tuple[str | None, str | None]] = []  # a provider's id or URL; with neither, by the name
        if preset.prices and (endpoint.is_official or preset.name not in ("openai", "anthropic")):
            self._places.append((preset.prices, None))
        elif endpoint.address.scheme == "https" and not endpoint.is_official:
            self._places.append((None, str(endpoint)))
        if re.match(_VENDORS_NAME, name) and not (endpoint.is_official and preset.prices != "azure"):
            self._places.append((None, None))  # a gateway in front of the vendor
        self.may_exist = bool(self._places) and not preset.self_hosted

    @cached_property
    def entry(self) -> tuple[Any, Any] | None:
        from genai_prices.data_snapshot import get_snapshot

        for provider, url in self._places:
            with suppress(LookupError):
                return get_snapshot().find_provider_model(self._name, None, provider, url)
        return None

    def window(self, home: Path) -> int | None:
        """Remembered in the user's data folder, if there is one, so that the next start need not load the tables."""
        spec = find_spec("genai_prices")
        release = Path(spec.origin).stat().st_mtime if spec and spec.origin else None
        memo = home / "cache" / "context-windows" / digest(self._places, self._name, release)
        with suppress(OSError, ValueError):
            return int(memo.read_text()) or None
        window: int | None = self.entry and self.entry[1].context_window
        with suppress(OSError):
            memo.parent.parent.mkdir(exist_ok=True)
            memo.parent.mkdir(exist_ok=True)
            memo.write_text(str(window or 0))
        return window

    def cost(self, usage: Usage, searches: int) -> float | None:
        if not self.entry or not usage.total_tokens:
            return None
        from genai_prices import Usage as Quantities

        quantities = {
            "input_tokens": usage.input_tokens,
            "output_tokens": usage.output_tokens,
            "cache_read_tokens": usage.cached_tokens,
            "cache_write_tokens": usage.cache_write_tokens,
            "cache_write_1h_tokens": usage.cache_write_tokens * self._is_hour_cache,
            "web_searches": searches,
        }
        provider, model = self.entry
        try:
            return float(
                model.calc_price(Quantities(**{k: n for k, n in quantities.items() if n}), provider).total_price
            )
        except ValueError:  # the counts contradict each other
            return None
