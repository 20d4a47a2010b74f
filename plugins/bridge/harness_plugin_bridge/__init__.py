"""Serves every provider that pydantic-ai knows as a model."""

from harness_host import Model, ModelProvider, SetupError, hookimpl


def _create(name: str, base_url: str | None) -> Model:
    if base_url:
        raise SetupError("A bridged model takes its address from its provider's own variables. Drop --base-url.")
    if not all(name.partition(":")):
        raise SetupError("Name pydantic-ai's provider and the model, as in bridge:mistral:mistral-large-latest.")
    from harness_plugin_bridge.model import BridgedModel  # and with it pydantic-ai, which is slow to import

    return BridgedModel(name)


@hookimpl
def harness_models() -> list[ModelProvider]:
    return [ModelProvider("bridge", _create)]
