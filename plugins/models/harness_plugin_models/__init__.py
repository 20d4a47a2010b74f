"""Connects harness-host to OpenAI, Anthropic and every compatible model service."""

from functools import partial
from importlib import import_module

from harness_host import Host, Middleware, Model, ModelProvider, Session, SetupError, hookimpl, suggest
from harness_plugin_models.endpoint import find_key, new_preset, resolve
from harness_plugin_models.options import OptionsCheck
from harness_plugin_models.presets import PRESETS, Preset
from harness_plugin_models.settings import ProviderSettings, Settings

__all__ = ["Settings"]


class SearchCheck(Middleware):
    """Refuses a run that was asked to search the web, and could only pretend to."""

    name = "web_search"

    def open(self, session: Session) -> None:
        for model in () if session.parent else (each.model for each in session.agents):
            if model and not getattr(model, "has_web_search", False):
                able = ", ".join(name for name, preset in PRESETS.items() if preset.searches)
                raise SetupError(
                    f"{model.provider}:{model.name} has no web search. Drop --web-search, or use one of: {able}."
                )


def _create(provider: str, preset: Preset, settings: Settings, host: Host, name: str, base_url: str | None) -> Model:
    endpoint = resolve(provider, preset, _own(provider, settings), base_url)
    if not (name := name.strip() or preset.default_model or ""):
        raise SetupError(f"Name the model too, as in {provider}:NAME.")
    module = import_module(f"{__name__}.{preset.protocol}")  # and with it the HTTP client
    model: Model = getattr(module, f"{preset.protocol.title()}Model")(name, endpoint, settings, host)
    return model


def _own(provider: str, settings: Settings) -> ProviderSettings:
    return settings.providers.get(provider) or ProviderSettings.model_construct()


def _default(preset: Preset, settings: Settings) -> str | None:
    key, _ = find_key(preset, _own(preset.name, settings))
    return f"{preset.name}:{preset.default_model}" if key and preset.default_model else None


def _presets(settings: Settings) -> dict[str, Preset]:
    presets = dict(PRESETS)
    for name, own in settings.providers.items():
        table, like = f"[plugins.models.providers.{name}]", own.like or "openai-chat"
        if like not in PRESETS:
            raise SetupError(f"In {table}, there is no preset {like!r} to be like. {suggest(like, PRESETS)}")
        if name not in PRESETS and not own.base_url:
            raise SetupError(f"{table} names no preset, so it needs a base_url. {suggest(name, PRESETS)}")
        if own.like or name not in PRESETS:
            presets[name] = new_preset(PRESETS[like])
    return presets


@hookimpl
def harness_models(settings: Settings, host: Host) -> list[ModelProvider]:
    return [
        ModelProvider(name, partial(_create, name, preset, settings, host), partial(_default, preset, settings))
        for name, preset in _presets(settings).items()
    ]


@hookimpl
def harness_middleware(settings: Settings, host: Host) -> list[Middleware]:
    middleware: list[Middleware] = [OptionsCheck()]
    if settings.fallback:
        from harness_plugin_models.fallback import Fallback

        middleware.append(Fallback(settings.fallback, host))
    return [*middleware, SearchCheck()] if settings.web_search else middleware
