"""Requests for Chat Completions, in each service's dialect."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from harness_host import Host, Message, ModelOptions, ModelReply, ModelRequest, SetupError, ToolCall, digest, to_json
from harness_plugin_models.chat_reader import ChatReader
from harness_plugin_models.endpoint import Endpoint
from harness_plugin_models.remote import EMPTY, RemoteModel, call_name, data_url, forced_tool
from harness_plugin_models.settings import Settings
from harness_plugin_models.transcript import Item

_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}
_MISTRALS = ("mistral", "mixtral", "ministral", "magistral", "codestral", "devstral", "pixtral")
_LEAST_USEFUL_REPLY = 1000  # tokens


class ChatModel(RemoteModel):
    """A model that is reached over Chat Completions."""

    path, reader = "chat/completions", ChatReader

    def __init__(self, name: str, endpoint: Endpoint, settings: Settings, host: Host) -> None:
        super().__init__(name, endpoint, settings, host)
        self._output_cap, self._asks_for_usage = self.preset.output_cap, True
        self._affordable: int | None = None  # the output tokens that OpenRouter's credit covers
        self._is_mistral = any(family in name.lower() for family in _MISTRALS)

    def check(self, options: ModelOptions, has_tools: bool) -> None:
        super().check(options, has_tools)
        is_openais_own = self.preset.prices in ("openai", "azure")  # a gateway may translate to Responses
        if not (has_tools and is_openais_own and self.traits.chat_tools_need_reasoning_off):
            return
        if self.traits.always_thinks or options.reasoning_effort not in (None, "none"):
            raise SetupError(
                f"{self.name} cannot both reason and use tools over Chat Completions. "
                f"Use {self.preset.prices}:{self.name} instead."
            )

    async def complete(self, request: ModelRequest) -> ModelReply:
        if self._forces_by_schema(request):  # the text is then the call, and not for the user to read
            request = replace(request, on_delta=lambda kind, text: None)
        return await super().complete(request)

    def fields(self, request: ModelRequest) -> Item:
        options, top_k = request.options, ["top_k"]
        known, unknown = (top_k, []) if self.preset.takes_top_k else ([], top_k)
        sampling = ("temperature", "top_p", "frequency_penalty", "presence_penalty", "stop", "seed", *known)
        fields = self.options(request, *sampling, unknown=unknown) | self._reasoning(request)
        fields[self._output_cap] = min(filter(None, (options.max_output_tokens, self._affordable)), default=None)
        fields["stream_options"] = {"include_usage": True} if self._asks_for_usage else None
        tools: list[Item] = [{"type": "function", "function": tool} for tool in self.tools(request)]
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
        if self._forces_by_schema(request):
            form: Item = {"name": "call", "schema": _one_call(request)}
            fields |= {"tool_choice": None, "response_format": {"type": "json_schema", "json_schema": form}}
        elif self._enforces_schemas(request) and (schema := self.output_schema(request)):
            form = {"name": "answer", "schema": schema, "strict": True}
            fields["response_format"] = {"type": "json_schema", "json_schema": form}
        if self.preset.name == "openrouter" and self.traits.is_claude and self.settings.cache != "off":
            fields["cache_control"] = {"type": "ephemeral", "ttl": self.settings.cache}
        return fields

    def _forces_by_schema(self, request: ModelRequest) -> bool:
        """Under `tool_choice`, llama.cpp lets the model write text before its call, up to the output limit."""
        is_forced = bool(request.tools) and request.options.tool_choice not in (None, "auto", "none")
        return is_forced and self.is_self_hosted and self._takes_output_schema

    def _enforces_schemas(self, request: ModelRequest) -> bool:
        when = self.preset.output_schema
        is_able = when == "always" or self.traits.is_gpt or not request.tools
        return is_able and when != "never"

    def _reasoning(self, request: ModelRequest) -> Item:
        effort = self.traits.effort(request.options)
        if not effort:
            must_be_off = request.tools and self.traits.chat_tools_need_reasoning_off
            is_off = must_be_off and self.preset.name != "openrouter" and not self.traits.always_thinks
            return {"reasoning_effort": "none"} if is_off else {}
        match self.preset.name:
            case "openrouter":
                return {"reasoning": {"effort": effort}}
            case "dashscope":
                return {"enable_thinking": effort != "none"}
            case "deepseek" if effort == "none":
                return {"thinking": {"type": "disabled"}}
        return {"reasoning_effort": effort}

    def adapt_to(self, complaint: str) -> bool:
        credit = re.search(r"can only afford (\d+)", complaint)
        if credit and _LEAST_USEFUL_REPLY <= int(credit[1]) < (self._affordable or float("inf")):
            self._affordable = int(credit[1]) * 3 // 4  # the rest is for the next steps
        elif self._asks_for_usage and "stream_options" in complaint:
            self._asks_for_usage = False
        elif self._output_cap == "max_tokens" and re.search(r"use .?max_completion_tokens", complaint):
            self._output_cap = "max_completion_tokens"
        else:
            return super().adapt_to(complaint)
        return True

    def opening(self, request: ModelRequest) -> list[Item]:
        return [{"role": "system", "content": request.system}] if request.system else []

    def from_user(self, messages: Sequence[Message], ids: Mapping[str | None, str]) -> list[Item]:
        """The results, and then one user message: some chat templates insist that roles alternate."""
        items: list[Item] = []
        parts: list[Item] = []
        for message in messages:
            text, images, documents = self.content(message)
            if message.role == "tool":
                items.append(
                    {"role": "tool", "tool_call_id": ids.get(message.call_id, message.call_id), "content": text}
                )
                text = f"From the call {message.call_id}:" if images else ""  # a result cannot hold an image
            parts += [{"type": "text", "text": text}] if text else []
            parts += ({"type": "image_url", "image_url": {"url": data_url(image)}} for image in images)
            parts += ({"type": "file", "file": {"filename": d.name, "file_data": data_url(d)}} for d in documents)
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
        function = {"name": call_name(call), "arguments": to_json(self.arguments(call))}
        item = {"id": self.call_id(message, call), "type": "function", "function": function}
        return item | ({"extra_content": extra} if (extra := self.own_data(message, call).get("extra")) else {})

    def acceptable_id(self, id: str) -> str:
        return digest(id)[:9] if self._is_mistral and not re.fullmatch(r"[A-Za-z0-9]{9}", id) else id


def _one_call(request: ModelRequest) -> Item:
    """The schema of a reply that is one call, as JSON text. The host reads such a reply as that call."""
    tools = [tool for tool in request.tools if forced_tool(request) in (None, tool.name)]
    calls = ({"name": {"const": tool.name}, "arguments": tool.parameters} for tool in tools)
    return {
        "anyOf": [{"type": "object", "properties": call, "required": [*call]} for call in calls],
        "$defs": {name: schema for tool in tools for name, schema in tool.parameters.get("$defs", {}).items()},
    }
