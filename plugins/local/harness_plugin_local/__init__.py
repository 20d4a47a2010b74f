"""Serves `local` and `local:HUB_NAME_OR_FOLDER`: an open model that runs in this process."""

from typing import Literal

from pydantic import Field

from harness_host import Model, ModelProvider, Options, SetupError, hookimpl


class Settings(Options):
    quantization: Literal["Q4K", "Q5K", "Q6K", "Q8_0"] = Field(
        default="Q4K", description="How far the weights are shrunk; the digit is about the bits for each."
    )
    show_optional: bool = Field(default=False, description="Describe tools' optional parameters too.")
    max_output_tokens: int = Field(default=1024, ge=1, description="The longest reply, unless the request sets one.")
    context_window: int = Field(default=8192, ge=256, description="Caps the model's window.")
    cache_tokens: int = Field(default=12_000, ge=0, description="The prompt cache is emptied once it holds more.")


@hookimpl
def harness_models(settings: Settings) -> list[ModelProvider]:
    def create(name: str, base_url: str | None) -> Model:
        from harness_plugin_local.model import LocalModel

        if base_url:
            raise SetupError("A local model has no address. For a server, use --model openai-chat:NAME.")
        return LocalModel(name, settings)

    return [ModelProvider("local", create)]
