"""The `Model` that the host calls."""

from pathlib import Path
from typing import Any, Self

from harness_host import (
    ErrorCategory,
    Failure,
    Model,
    ModelError,
    ModelReply,
    ModelRequest,
    SetupError,
    Usage,
    in_thread,
)
from harness_plugin_local import Settings, dialect
from harness_plugin_local.engine import Engine, engine_for

_SHORT_NAMES = {"smollm2": "HuggingFaceTB/SmolLM2-1.7B-Instruct", "smollm3": "HuggingFaceTB/SmolLM3-3B"}
_DEFAULT = "smollm2"


class LocalModel(Model):
    """An open model that runs in this process."""

    provider = "local"
    _engine: Engine

    def __init__(self, name: str, settings: Settings) -> None:
        on_the_hub = _SHORT_NAMES.get(name.lower() or _DEFAULT)
        self.name, self._settings = on_the_hub or name, settings
        self._source: str | Path = self.name
        if not on_the_hub and (folder := Path(name).expanduser()).is_dir():
            self._source = folder.resolve()
        elif name.startswith((".", "~")) or Path(name).is_absolute():
            raise SetupError(f"{name} is not a folder. Name the one that holds the model's config.json and weights.")

    async def __aenter__(self) -> Self:
        if self.context_window is None:
            self._engine = await engine_for(self._source, self._settings.quantization)
            self.context_window = min(self._engine.context_window, self._settings.context_window)
        return self

    async def complete(self, request: ModelRequest) -> ModelReply:
        text, last = "", None
        try:
            runner = await in_thread(self._engine.runner, self._settings.cache_tokens)
            stream = await in_thread(self._start, runner, request)
            while chunk := await in_thread(lambda: next(stream, None)):
                last, piece = chunk, chunk.choices[0].delta.content or ""
                text += piece
                if piece and not dialect.is_call(text, request):
                    request.on_delta("text", piece)
        except ValueError as error:  # the engine's only exception
            is_full = "sequence length is greater" in str(error)
            category = ErrorCategory.CONTEXT_OVERFLOW if is_full else ErrorCategory.PERMANENT
            raise ModelError(Failure(self.provider, message=str(error)), category) from error
        finally:
            stream = None  # the engine generates until this is dropped, and a cancelled call's traceback would keep it
        if not (last and last.usage):
            raise ModelError(Failure(self.provider, message="The engine stopped mid-reply."), ErrorCategory.TRANSIENT)
        cached = getattr(last.usage.prompt_tokens_details, "cached_tokens", 0)
        usage = Usage(last.usage.prompt_tokens, last.usage.completion_tokens, cached)
        self._engine.count(usage.total_tokens)
        is_whole = last.choices[0].finish_reason == "stop"
        return ModelReply(dialect.reply(text, request, self._engine.tag), usage, "end" if is_whole else "length")

    def _start(self, runner: Any, request: ModelRequest) -> Any:
        from mistralrs import ChatCompletionRequest

        options, engine = request.options, self._engine
        grammar = dialect.grammar(request.tools, options.tool_choice, engine.tag)
        return runner.send_chat_completion_request(
            ChatCompletionRequest(
                model="default",
                messages=dialect.messages(request, engine.control_tokens, self._settings.show_optional, engine.tag),
                grammar=grammar,
                grammar_type="lark" if grammar else None,
                max_tokens=options.max_output_tokens or self._settings.max_output_tokens,
                temperature=options.temperature or 0,
                top_p=options.top_p,
                top_k=options.top_k,
                frequency_penalty=options.frequency_penalty,
                presence_penalty=options.presence_penalty,
                stop_seqs=list(options.stop) if options.stop else None,
                enable_thinking=False,  # the grammar leaves no room for it
                stream=True,
            )
        )
