"""Requests for Anthropic's Messages API."""

import re
from collections.abc import Mapping, Sequence

from harness_host import Document, Host, Image, Message, ModelRequest, digest, to_json
from harness_plugin_models import clouds
from harness_plugin_models.endpoint import Endpoint
from harness_plugin_models.messages_reader import CALL, MessagesReader
from harness_plugin_models.remote import EMPTY, RemoteModel, call_name, forced_tool
from harness_plugin_models.settings import Settings
from harness_plugin_models.transcript import Item, Transcript

_VERSION = "2026-10-21"
_OUTPUT_TOKENS = 32_000  # the protocol has no default
_THINKING_TOKENS = {"low": 2048, "medium": 8192}  # for models that take a budget; higher efforts get half the reply
_LEAST_THINKING = 1024


class MessagesModel(RemoteModel):
    """A model that is reached over Messages: at Anthropic, a cloud or a gateway."""

    path, reader, resumes_paused_replies = "messages", MessagesReader, True

    def __init__(self, name: str, endpoint: Endpoint, settings: Settings, host: Host) -> None:
        if endpoint.preset.name == "vertex":
            self.path = clouds.vertex_path(endpoint.address.path, name)
        super().__init__(name, endpoint, settings, host)

    def own_headers(self) -> dict[str, str]:
        return {"anthropic-version": _VERSION}

    def fields(self, request: ModelRequest) -> Item:
        options, settings = request.options, self.settings
        sampling, unknown = ("temperature", "top_p", "top_k"), ("frequency_penalty", "presence_penalty", "seed")
        if self.headers["anthropic-version"] < _VERSION:
            fields = self.options(request, *sampling, unknown=unknown)
        else:
            fields = self.options(request, unknown=(*sampling, *unknown))
        window = self._host.settings.context_window or self.context_window
        most = options.max_output_tokens or min(_OUTPUT_TOKENS, window // 4 if window else _OUTPUT_TOKENS)
        thinking, effort = self._thinking(request, most)
        schema = None if self.searches(request) else self.output_schema(request)  # citations cannot be in JSON
        output = {"effort": effort, "format": schema and {"type": "json_schema", "schema": schema}}
        if self.preset.name == "vertex":
            fields |= {"model": None, "anthropic_version": self.headers["anthropic-version"]}
        fields |= {
            "max_tokens": most,
            "thinking": thinking,
            "output_config": {key: value for key, value in output.items() if value} or None,
            "stop_sequences": options.stop,
            "system": [_text(request.system) | self._breakpoint()] if request.system else None,
        }
        tools: list[Item] = [
            {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
            for tool in self.tools(request)
        ]
        if self.searches(request):
            search = {"type": "web_search_20250305", "name": "web_search", "max_uses": settings.web_search_max_uses}
            tools.append(search | ({"allowed_domains": domains} if (domains := settings.web_search_domains) else {}))
        return fields | ({"tools": tools, "tool_choice": _tool_choice(request)} if tools else {})

    def _thinking(self, request: ModelRequest, most: int) -> tuple[Item | None, str | None]:
        """The field `thinking`, and the effort."""
        effort, output = self.traits.effort(request.options), request.options.reasoning_output
        effort = "low" if effort == "minimal" else effort  # the protocol has no such level
        if effort == "none":
            return {"type": "disabled"}, None
        if not effort and output in (None, "none"):
            return None, None
        if self.traits.thinks_by_budget:
            budget = min(_THINKING_TOKENS.get(effort or "medium", most), most // 2)
            return {"type": "enabled", "budget_tokens": budget} if budget >= _LEAST_THINKING else None, None
        return {"type": "adaptive", "display": "omitted" if output == "none" else "summarized"}, effort

    def _breakpoint(self) -> Item:
        life = self.settings.cache
        return (
            {} if life == "off" else {"cache_control": {"type": "ephemeral"} | ({"ttl": life} if life == "1h" else {})}
        )

    def turns(self, transcript: Transcript) -> list[bytes]:
        """Mark the end of this request for the cache, and the end of the last: a lookup goes back only 20 blocks."""
        turns = transcript.turns.copy()
        if mark := to_json(self._breakpoint())[1:-1].encode():
            for index in transcript.from_user[-2:]:
                turns[index] = b"%s,%s}]}" % (turns[index].removesuffix(b"}]}"), mark)  # into the last block
        return turns

    def from_user(self, messages: Sequence[Message], ids: Mapping[str | None, str]) -> list[Item]:
        blocks: list[Item] = []
        for message in messages:
            text, images, documents = self.content(message)
            content = [_text(text), *map(_file, images), *map(_file, documents)]
            if message.role == "tool":
                result = {"type": "tool_result", "tool_use_id": ids.get(message.call_id, message.call_id)}
                blocks.append(result | {"content": content if images else text, "is_error": message.is_error})
            else:
                blocks += content
        return [{"role": "user", "content": blocks}]

    def from_model(self, message: Message, checksum: int) -> list[Item]:
        calls = [
            CALL | {"id": self.call_id(message, c), "name": call_name(c), "input": self.arguments(c)}
            for c in message.calls
        ]
        own = self.own_data(message)
        # A thinking block is signed for all that came before it, so after a compaction it would be refused.
        if own.get("after") == checksum and own["blocks"].count(CALL) == len(calls):
            blocks = [calls.pop(0) if block == CALL else block for block in own["blocks"]]
        else:
            blocks = [_text(message.text), *calls] if message.text.strip() else calls
        return [{"role": "assistant", "content": blocks or [_text(EMPTY)]}]

    def acceptable_id(self, id: str) -> str:
        return id if re.fullmatch(r"[A-Za-z0-9_-]+", id) else f"call_{digest(id)}"


def _tool_choice(request: ModelRequest) -> Item | None:
    wanted, forced = request.options.tool_choice, forced_tool(request)
    choice: Item = {"type": "tool", "name": forced} if forced else {"type": "any" if wanted == "required" else wanted}
    if request.options.parallel_calls is False and wanted != "none":
        return choice | {"type": choice["type"] or "auto", "disable_parallel_tool_use": True}
    return choice if wanted else None


def _text(text: str) -> Item:
    return {"type": "text", "text": text}


def _file(file: Image | Document) -> Item:
    source = {"source": {"type": "base64", "media_type": file.media_type, "data": file.base64}}
    return (
        {"type": "image", **source} if isinstance(file, Image) else {"type": "document", "title": file.name, **source}
    )
