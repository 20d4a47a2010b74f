"""OpenAI's Responses API, used without state: every request carries the whole history."""

from collections.abc import Mapping, Sequence
from typing import Any

from harness_host import Message, ModelReply, ModelRequest, Usage, digest, to_json
from harness_plugin_models import failures
from harness_plugin_models.reading import Reader, Stop, count
from harness_plugin_models.remote import EMPTY, RemoteModel, call_name, data_url, forced_tool
from harness_plugin_models.transcript import Item

_CALL = {"type": "function_call"}  # stands, in the stored items, for the message's next call
_STOPS: dict[str, Stop] = {
    "completed": "end",
    "content_filter": "refusal",
    **dict.fromkeys(("incomplete", "max_output_tokens", "max_tokens"), "length"),
}
_SUMMARIES = {"summary": "auto", "full": "detailed"}


class ResponsesReader(Reader):
    """Reads a stream of the Responses API."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._items: list[Item] = []

    def read(self, event: dict[str, Any]) -> bool:
        match event.get("type") or event.get("object"):
            case "response.output_text.delta" | "response.refusal.delta":
                self.keep(event["delta"], "text")
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                self.keep(event["delta"], "reasoning")
            case "response.function_call_arguments.delta":
                self.keep(event["delta"])
            case "response.output_item.done":  # an item is incomplete when it is `added`
                self._items.append(event["item"])
            case "response.completed" | "response.incomplete" | "response.failed" | "response":
                response = event.get("response", event)
                if "failed" in (response.get("status"), event.get("type", "").removeprefix("response.")):
                    raise failures.reported(self.endpoint, response.get("error") or "The response failed.")
                is_cut = response.get("status") == "incomplete" or event.get("type") == "response.incomplete"
                status = "incomplete" if is_cut else response.get("status") or "completed"
                self.finish = (response.get("incomplete_details") or {}).get("reason") or status
                self.id, self.model, self.usage = response.get("id"), response.get("model"), response.get("usage") or {}
                self._items += (response.get("output") or [])[len(self._items) :]
                return True
        return False

    def reply(self) -> ModelReply:
        stop = self.stop(_STOPS)
        texts, calls, kept = [], [], []
        for item in self._items:
            match item["type"]:
                case "message":
                    parts = item.get("content") or ()
                    stop = "refusal" if any(part["type"] == "refusal" for part in parts) else stop
                    self.cite(note for part in parts for note in part.get("annotations") or ())
                    if text := "".join(part.get("text") or part.get("refusal") or "" for part in parts):
                        texts.append(text)
                        kept.append(_said(text) | ({"phase": item["phase"]} if item.get("phase") else {}))
                case "function_call":
                    calls.append(self.call(item["name"], item.get("arguments"), item.get("call_id") or ""))
                    kept.append(_CALL)
                case "reasoning" if item.get("encrypted_content"):  # without it, the service has nothing to go on
                    kept.append(item)
                case "web_search_call":
                    action = item.get("action") or {}
                    self.searches += action.get("type") == "search"
                    self.cite([*(action.get("sources") or ()), action])
                    kept.append(item)
        while kept and kept[-1]["type"] == "reasoning":  # refused unless what it led to follows
            kept.pop()
        usage = Usage(
            count(self.usage, "input_tokens"),
            count(self.usage, "output_tokens"),
            count(self.usage, "input_tokens_details", "cached_tokens"),
            count(self.usage, "input_tokens_details", "cache_write_tokens"),
            count(self.usage, "output_tokens_details", "reasoning_tokens"),
        )
        if stop == "end" and calls and self.reached_cap(usage.output_tokens):
            stop = "length"
        text = "\n\n".join(texts)
        is_plain = kept == [*map(_said, texts[:1]), *[_CALL] * len(calls)]
        data = None if is_plain or not kept else {"model": self.origin["model"], "items": kept}
        message = Message("assistant", text, tuple(calls), provider_data=data)
        return ModelReply(message, usage, stop, sources=self.sources, model=self.model, id=self.id)


class ResponsesModel(RemoteModel):
    """A model that is reached over the Responses API."""

    path, history_field, reader = "responses", "input", ResponsesReader

    def fields(self, request: ModelRequest) -> Item:
        options, settings = request.options, self.settings
        unknown = ("top_k", "frequency_penalty", "presence_penalty", "stop", "seed")
        fields = self.options(request, "temperature", "top_p", "max_output_tokens", unknown=unknown)
        reasoning = {"effort": self.traits.effort(options), "summary": _SUMMARIES.get(options.reasoning_output or "")}
        fields |= {
            "store": False,
            "reasoning": {key: value for key, value in reasoning.items() if value} or None,
            "include": ["reasoning.encrypted_content"],
            "prompt_cache_key": digest(request.system, request.messages[0].text),
        }
        if schema := self.output_schema(request):
            fields["text"] = {"format": {"type": "json_schema", "name": "answer", "schema": schema, "strict": True}}
        tools: list[Item] = [
            {"type": "function", "name": t.name, "description": t.description, "parameters": t.parameters}
            | {"strict": False}  # strict schemas cannot have optional arguments
            for t in self.tools(request)
        ]
        if self.searches(request):
            domains = settings.web_search_domains
            tools.append({"type": "web_search"} | ({"filters": {"allowed_domains": domains}} if domains else {}))
            fields["include"].append("web_search_call.action.sources")
            fields["max_tool_calls"] = settings.web_search_max_uses
        if tools:
            forced = forced_tool(request)
            choice = {"type": "function", "name": forced} if forced else options.tool_choice
            fields |= {"tools": tools, "tool_choice": choice, "parallel_tool_calls": options.parallel_calls}
        return fields

    def opening(self, request: ModelRequest) -> list[Item]:
        """Not `instructions`: the newest models put those after the conversation, where they are never cached."""
        role = "developer" if self.traits.is_gpt else "system"
        return [{"type": "message", "role": role, "content": request.system}] if request.system else []

    def from_user(self, messages: Sequence[Message], ids: Mapping[str | None, str]) -> list[Item]:
        items: list[Item] = []
        for message in messages:
            text, images, documents = self.content(message)
            files = [{"type": "input_image", "image_url": data_url(image), "detail": "auto"} for image in images]
            files += ({"type": "input_file", "filename": each.name, "file_data": data_url(each)} for each in documents)
            content = [{"type": "input_text", "text": text}, *files] if files else text
            if message.role == "tool":
                id = ids.get(message.call_id, message.call_id)
                items.append({"type": "function_call_output", "call_id": id, "output": content})
            else:
                items.append({"type": "message", "role": "user", "content": content})
        return items

    def from_model(self, message: Message, checksum: int) -> list[Item]:
        calls = [
            _CALL | {"call_id": self.call_id(message, c), "name": call_name(c), "arguments": to_json(self.arguments(c))}
            for c in message.calls
        ]
        if (items := self.own_data(message).get("items")) and items.count(_CALL) == len(calls):
            return [calls.pop(0) if item == _CALL else item for item in items]
        return [_said(message.text or EMPTY), *calls] if message.text or not calls else calls


def _said(text: str) -> Item:
    return {"type": "message", "role": "assistant", "content": text}
