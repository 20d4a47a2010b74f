"""Requests for Anthropic's Messages API."""

import re
from collections.abc import Sequence

from harness_host import Image, Message, ModelRequest, digest, to_json
from harness_plugin_models.messages_reader import CALL, MessagesReader
from harness_plugin_models.remote import EMPTY, RemoteModel, call_name, forced_tool
from harness_plugin_models.transcript import Item, Transcript

_VERSION = "2026-10-21"
_OUTPUT_TOKENS = 32_000  # the protocol has no default


class MessagesModel(RemoteModel):
    path, reader, resumes_paused_replies = "messages", MessagesReader, True

    def own_headers(self) -> dict[str, str]:
        headers = super().own_headers() | {"anthropic-version": _VERSION}
        is_token = self.endpoint.key_source == "ANTHROPIC_AUTH_TOKEN"
        if self.endpoint.key and not (self.endpoint.is_official or is_token):  # gateways differ in which they read
            headers["x-api-key"] = self.endpoint.key
        return headers

    def fields(self, request: ModelRequest) -> Item:
        options, settings = request.options, self.settings
        sampling, unknown = ("temperature", "top_p", "top_k"), ("frequency_penalty", "presence_penalty", "seed")
        if self.headers["anthropic-version"] < _VERSION:
            fields = self.options(request, *sampling, unknown=unknown)
        else:
            fields = self.options(request, unknown=(*sampling, *unknown))
        window = self._host.settings.context_window or self.context_window
        fields |= self._thinking(request) | {
            "max_tokens": options.max_output_tokens or min(_OUTPUT_TOKENS, window // 4 if window else _OUTPUT_TOKENS),
            "stop_sequences": options.stop,
            "system": [_text(request.system) | self._breakpoint()] if request.system else None,
        }
        tools: list[Item] = [
            {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
            for tool in request.tools
        ]
        if self.searches(request):
            search = {"type": "web_search_20250305", "name": "web_search", "max_uses": settings.web_search_max_uses}
            tools.append(search | ({"allowed_domains": domains} if (domains := settings.web_search_domains) else {}))
        return fields | ({"tools": tools, "tool_choice": _tool_choice(request)} if tools else {})

    def _thinking(self, request: ModelRequest) -> Item:
        effort, output = request.options.reasoning_effort, request.options.reasoning_output
        if effort == "none":
            return {"thinking": {"type": "disabled"}}
        if not effort and output in (None, "none"):
            return {}
        thinking = {"type": "adaptive", "display": "omitted" if output == "none" else "summarized"}
        return {"thinking": thinking, "output_config": effort and {"effort": "low" if effort == "minimal" else effort}}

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

    def from_user(self, messages: Sequence[Message]) -> list[Item]:
        blocks: list[Item] = []
        for message in messages:
            text, images = self.content(message)
            content = [_text(text), *map(_image, images)]
            if message.role == "tool":
                result = {"type": "tool_result", "tool_use_id": _id(message.call_id or "")}
                blocks.append(result | {"content": content if images else text, "is_error": message.is_error})
            else:
                blocks += content
        return [{"role": "user", "content": blocks}]

    def from_model(self, message: Message, checksum: int) -> list[Item]:
        calls = [CALL | {"id": _id(c.id), "name": call_name(c), "input": c.arguments} for c in message.calls]
        own = self.own_data(message)
        # A thinking block is signed for all that came before it, so after a compaction it would be refused.
        if own.get("after") == checksum and own["blocks"].count(CALL) == len(calls):
            blocks = [calls.pop(0) if block == CALL else block for block in own["blocks"]]
        else:
            blocks = [_text(message.text), *calls] if message.text.strip() else calls
        return [{"role": "assistant", "content": blocks or [_text(EMPTY)]}]


def _tool_choice(request: ModelRequest) -> Item | None:
    wanted, forced = request.options.tool_choice, forced_tool(request)
    choice: Item = {"type": "tool", "name": forced} if forced else {"type": "any" if wanted == "required" else wanted}
    if request.options.parallel_calls is False and wanted != "none":
        return choice | {"type": choice["type"] or "auto", "disable_parallel_tool_use": True}
    return choice if wanted else None


def _text(text: str) -> Item:
    return {"type": "text", "text": text}


def _image(image: Image) -> Item:
    return {"type": "image", "source": {"type": "base64", "media_type": image.media_type, "data": image.base64}}


def _id(id: str) -> str:
    """Another service's id may have characters that this one refuses."""
    return id if re.fullmatch(r"[A-Za-z0-9_-]+", id) else f"call_{digest(id)}"
