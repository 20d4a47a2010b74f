"""Prices and context windows, from genai-prices. Loading its tables is slow, so it is done only where it can pay."""

import re
import threading
from contextlib import suppress
from datetime import UTC, datetime
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from harness_host import Usage, digest, in_thread
from harness_plugin_models.endpoint import Endpoint

_VENDORS_NAME = r"(?i)(gpt-\d|chatgpt|o\d\b|claude|gemini|grok|deepseek-(chat|reasoner|flash|v4))"

_loaded = threading.Event()


def _tables() -> Any:
    from genai_prices.data_snapshot import get_snapshot

    tables = get_snapshot()
    _loaded.set()
    return tables


def _find(name: str, provider: str | None, url: str | None) -> Any:
    try:
        return _tables().find_provider_model(name, None, provider, url)
    except LookupError:
        return None


def _is_domain(host: str | None) -> bool:
    """No provider is listed under an IP address, or under a name with no dot."""
    return re.search(r"\.[a-z]", host or "") is not None


class Listing:
    """What the tables say of one model at one service."""

    def __init__(self, endpoint: Endpoint, name: str, is_hour_cache: bool) -> None:
        self._name, self._is_hour_cache = name, is_hour_cache
        preset = endpoint.preset
        self._places: list[tuple[str | None, str | None]] = []  # a provider's id or URL; with neither, by the name
        if preset.prices and (endpoint.is_official or preset.name not in ("openai", "anthropic")):
            self._places.append((preset.prices, None))
        elif endpoint.address.scheme == "https" and not endpoint.is_official and _is_domain(endpoint.address.hostname):
            self._places.append((None, str(endpoint)))
        if re.match(_VENDORS_NAME, name) and (preset.domain or not endpoint.is_official):
            self._places.append((None, None))  # a gateway in front of the vendor
        self._entries: dict[str, Any] = {}
        self.may_exist = bool(self._places) and not preset.self_hosted

    def load(self) -> None:
        """Start loading the tables in the background."""
        if not _loaded.is_set():
            threading.Thread(target=_tables, name="harness-prices", daemon=True).start()

    def _entry(self, name: str | None) -> Any:
        """The provider and the model, or `None`."""
        if name and name not in self._entries:
            self._entries[name] = next(filter(None, (_find(name, *place) for place in self._places)), None)
        return self._entries.get(name or "")

    def sizes(self, home: Path) -> tuple[int, int]:
        """The window, and the size of request above which the price rises; 0 for none. It blocks.

        They are remembered in the user's data folder, if there is one, so that the next start is quick.
        """
        spec = find_spec("genai_prices")
        release = Path(spec.origin).stat().st_mtime if spec and spec.origin else None
        memo = home / "cache" / "context-windows" / digest(self._places, self._name, release)
        with suppress(OSError, ValueError):
            window, step = map(int, memo.read_text().split())
            return window, step
        window = step = 0
        if entry := self._entry(self._name):
            tiers = getattr(entry[1].get_prices(datetime.now(UTC)).input_mtok, "tiers", ())
            window, step = entry[1].context_window or 0, min((tier.start for tier in tiers), default=0)
        with suppress(OSError):
            memo.parent.parent.mkdir(exist_ok=True)
            memo.parent.mkdir(exist_ok=True)
            memo.write_text(f"{window} {step}")
        return window, step

    async def cost(self, usage: Usage, searches: int, served_as: str | None) -> float | None:
        if not _loaded.is_set():
            await in_thread(_tables)
        entry = self._entry(self._name) or self._entry(served_as)  # on Azure, the name is the deployment's
        if not entry or not usage.input_tokens:  # a price for a part of the call would mislead
            return None
        from genai_prices import Usage as Quantities

        quantities = {
            "input_tokens": usage.input_tokens,
            "output_tokens": usage.output_tokens,
            "cache_read_tokens": usage.cached_tokens,
            "cache_write_tokens": usage.cache_write_tokens,
            "cache_write_1h_tokens": usage.cache_write_tokens if self._is_hour_cache else 0,
            "web_searches": searches,
        }
        provider, model = entry
        try:
            return float(
                model.calc_price(Quantities(**{k: n for k, n in quantities.items() if n}), provider).total_price
            )
        except ValueError:  # the counts contradict each other
            return None
