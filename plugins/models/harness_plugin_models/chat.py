"""Requests for Chat Completions, in each service's dialect."""

import re
from collections.abc import Sequence

from harness_host import Host, Message, ModelRequest, ToolCall, digest, to_json
from harness_plugin_models.chat_reader import ChatReader
from harness_plugin_models.endpoint import Endpoint
from harness_plugin_models.remote import EMPTY, RemoteModel, call_name, data_url, forced_tool
from harness_plugin_models.settings import Settings
from harness_plugin_models.transcript import Item

_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}


class ChatModel(RemoteModel):
    path, reader = "chat/completions", ChatReader

    def __init__(self, name: str, endpoint: Endpoint, settings: Settings, host: Host) -> None:
        super().__init__(name, endpoint, settings, host)
        self._output_cap, self._asks_for_usage = self.preset.output_cap, True
        self._is_mistral = bool(re.search(r"(?i)(mi[sx]|minis|magis|codes|devs|pix)tral", name))

    def fields(self, request: ModelRequest) -> Item:
        options, top_k = request.options, ["top_k"]
        known, unknown = (top_k, []) if self.preset.takes_top_k else ([], top_k)
        sampling = ("temperature", "top_p", "frequency_penalty", "presence_penalty", "stop", "seed", *known)
        fields = self.options(request, *sampling, unknown=unknown) | self._reasoning(request)
        fields[self._output_cap] = options.max_output_tokens
        fields["stream_options"] = {"include_usage": True} if self._asks_for_usage else None
        tools: list[Item] = [{"type": "function", "function": tool} for tool in request.tools]
        if self.searches(request):
            limits = {
                "allowed_domains": self.settings.web_search_domains,
                "max_uses": self.settings.web_search_max_uses,
            }
            tools.append({"type": "openrouter:web_search", "parameters": {k: v for k, v in limits.items() if v}})
        if tools:
            forced = forced_tool(request)
            choice = {"type": "function", "function": {"name": forced}} if forced else options.tool_choice
            fields |= {"tools": tools, "tool_choice": choice, "parallel_tool_calls": options.parallel_calls}
        if self.preset.name == "openrouter" and self.name.startswith("anthropic/") and self.settings.cache != "off":
            fields["cache_control"] = {"type": "ephemeral", "ttl": self.settings.cache}
        return fields

    def _reasoning(self, request: ModelRequest) -> Item:
        effort = request.options.reasoning_effort
        if not effort:
            # Over this protocol these models refuse tools unless reasoning is off.
            must_be_off = request.tools and re.match(r"gpt-(5\.6|6)", self.name)
            return {"reasoning_effort": "none"} if must_be_off else {}
        match self.preset.name:
            case "openrouter":
                return {"reasoning": {"effort": effort}}
            case "dashscope":
                return {"enable_thinking": effort != "none"}
            case "deepseek" if effort == "none":
                return {"thinking": {"type": "disabled"}}
        return {"reasoning_effort": effort}

    def give_way(self, complaint: str) -> bool:
        if self._asks_for_usage and "stream_options" in complaint:
            self._asks_for_usage = False
        elif self._output_cap == "max_tokens" and re.search(r"use .?max_completion_tokens", complaint):
            self._output_cap = "max_completion_tokens"
        else:
            return False
        return True

    def opening(self, request: ModelRequest) -> list[Item]:
        return [{"role": "system", "content": request.system}] if request.system else []

    def from_user(self, messages: Sequence[Message]) -> list[Item]:
        """The results, and then one user message: some chat templates insist that roles alternate."""
        items: list[Item] = []
        parts: list[Item] = []
        for message in messages:
            text, images = self.content(message)
            if message.role == "tool":
                items.append({"role": "tool", "tool_call_id": self._id(message.call_id), "content": text})
                text = f"From the call {message.call_id}:" if images else ""  # a result cannot hold an image
            parts += [{"type": "text", "text": text}] if text else []
            parts += ({"type": "image_url", "image_url": {"url": data_url(image)}} for image in images)
        if parts and items and self._is_mistral:  # it refuses a user message straight after a result
            items.append({"role": "assistant", "content": "I have the results."})
        if parts:
            is_text = all("text" in part for part in parts)
            items.append({"role": "user", "content": "\n\n".join(part["text"] for part in parts) if is_text else parts})
        return items

    def from_model(self, message: Message, checksum: int) -> list[Item]:
        own = self.own_data(message)
        item = {"role": "assistant", "content": message.text or ("" if message.calls else EMPTY), **own.get("echo", {})}
        if self.preset.name == "deepseek":
            item.setdefault("reasoning_content", "")
        if message.calls:
            calls = item["tool_calls"] = [self._call(call, message) for call in message.calls]
            if self.preset.name == "gemini":
                calls[0].setdefault("extra_content", _UNSIGNED)
        return [item]

    def _call(self, call: ToolCall, message: Message) -> Item:
        function = {"name": call_name(call), "arguments": to_json(call.arguments)}
        item = {"id": self._id(call.id), "type": "function", "function": function}
        return item | ({"extra_content": own["extra"]} if (own := self.own_data(message, call)) else {})

    def _id(self, id: str | None) -> str | None:
        return digest(id)[:9] if self._is_mistral and not re.fullmatch(r"[A-Za-z0-9]{9}", id or "") else id
