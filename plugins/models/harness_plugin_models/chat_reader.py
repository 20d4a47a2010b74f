"""Reads a Chat Completions stream, as the many servers really send it."""

from typing import Any

from harness_host import Message, ModelReply, ToolCall, Usage, as_text, to_json
from harness_plugin_models import failures
from harness_plugin_models.reading import LOST_CALL, Reader, Stop, count, joined

_STOPS: dict[str, Stop] = {
    **dict.fromkeys(("stop", "tool_calls", "tool_call", "function_call", "tool_use", "stop_sequence"), "end"),
    **dict.fromkeys(("end", "end_turn", "eos", "eos_token", "complete", "completed"), "end"),
    **dict.fromkeys(("length", "model_length", "max_tokens", "model_context_window_exceeded"), "length"),
    **dict.fromkeys(
        ("content_filter", "refusal", "safety", "recitation", "prohibited_content", "sensitive"), "refusal"
    ),
}
_FAILED = ("error", "abort", "insufficient_system_resource")


class _Draft:
    def __init__(self, id: str) -> None:
        self.id, self.name, self.arguments = id, "", list[str]()
        self.extra: Any = None

    def is_whole(self) -> bool:
        text = "".join(self.arguments).strip()
        return text.endswith("}") and not ToolCall.parse("", text).problem


class ChatReader(Reader):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._text: list[str] = []
        self._has_refused = False
        self._reasoning: dict[str, list[str]] = {}  # by the field that it came in
        self._details: list[tuple[dict[str, Any], dict[str, list[str]]]] = []  # each with its texts, in pieces
        self._calls: list[_Draft] = []
        self._by_index: dict[int, _Draft] = {}
        self._by_id: dict[str, _Draft] = {}

    def read(self, event: dict[str, Any]) -> bool:
        self.id, self.model = event.get("id") or self.id, event.get("model") or self.model
        self.usage = event.get("usage") or self.usage
        for choice in (event.get("choices") or ())[:1]:
            if choice.get("error"):
                raise failures.reported(self.endpoint, choice)
            self.usage = choice.get("usage") or self.usage
            self.finish = choice.get("finish_reason") or self.finish
            if delta := choice.get("delta"):
                self._read_delta(delta)
            elif (whole := choice.get("message")) and not (self._text or self._calls):
                calls = [call | {"index": index} for index, call in enumerate(whole.get("tool_calls") or ())]
                self._read_delta(whole | {"tool_calls": calls})
        return False  # the usage comes after the finish reason

    def _read_delta(self, delta: dict[str, Any]) -> None:
        if name := next(filter(delta.get, ("reasoning_content", "reasoning")), None):  # vLLM may send both
            self._reasoning.setdefault(name, []).append(self.keep(delta[name], "reasoning"))
        for detail in delta.get("reasoning_details") or ():
            self._read_detail(detail)
        if content := delta.get("content") or delta.get("refusal"):
            self._has_refused |= not delta.get("content")
            text = content if isinstance(content, str) else "".join(part.get("text", "") for part in content)
            self._text.append(self.keep(text, "text"))
        if annotations := delta.get("annotations"):
            self.cite(each.get("url_citation") or {} for each in annotations)
        for piece in delta.get("tool_calls") or ():
            self._read_call(piece)

    def _read_detail(self, detail: dict[str, Any]) -> None:
        """OpenRouter streams each reasoning block in pieces, and wants it back whole."""
        last = self._details[-1][0] if self._details else {}
        is_same = all(last.get(key) == detail.get(key) for key in ("type", "index"))
        if not (self._details and is_same) or "data" in detail or last.get("signature"):
            self._details.append(({}, {}))
        block, texts = self._details[-1]
        for key, value in detail.items():
            if key in ("text", "summary"):
                texts.setdefault(key, []).append(self.keep(value or ""))
            elif block.get(key) in (None, ""):
                block[key] = value
                self.keep(as_text(value))

    def _read_call(self, piece: dict[str, Any]) -> None:
        function = piece.get("function") or {}
        id, index, name = str(piece.get("id") or ""), piece.get("index"), function.get("name") or ""
        arguments = function.get("arguments")
        arguments = "" if arguments is None else as_text(arguments)
        if index is not None:
            draft = self._by_index.get(index)
        else:
            draft = self._by_id.get(id) or (self._calls[-1] if self._calls else None)
        if draft is None or self._starts_another(draft, id, name, arguments):
            draft = _Draft(id)
            self._calls.append(draft)
        if index is not None:
            self._by_index[index] = draft
        if id:
            self._by_id[id] = draft
        draft.id, draft.name = draft.id or self.keep(id), draft.name or self.keep(name)
        draft.arguments.append(self.keep(arguments))
        if extra := piece.get("extra_content"):
            draft.extra = extra
            self.keep(to_json(extra))

    @staticmethod
    def _starts_another(draft: _Draft, id: str, name: str, arguments: str) -> bool:
        """Some servers give all calls one index, and some of those give them one id too, or none."""
        if not (name and draft.name):
            return False
        if name != draft.name or (id and draft.id and id != draft.id):
            return True
        return (arguments.lstrip().startswith("{") or not (id or arguments)) and draft.is_whole()

    def reply(self) -> ModelReply:
        if self.finish in _FAILED:
            raise failures.broken(self.endpoint, f"The service gave up on its reply ({self.finish}).", retry=True)
        usage, own = self._usage(), {"model": self.origin["model"]}
        calls = tuple(
            self.call(each.name, joined(each.arguments), each.id, each.extra)
            for each in self._calls
            if each.name or any(each.arguments)
        )
        if self.has_lost_its_call(calls):
            return ModelReply(Message("assistant", joined(self._text)), usage, "unreadable", LOST_CALL)
        self.finish = str(self.finish).partition(":")[0]  # Gemini adds a detail, as in `content_filter: OTHER`
        stop = "refusal" if self._has_refused else self.stop(_STOPS)
        if stop == "end" and calls and self.reached_cap(usage.output_tokens):
            stop = "length"
        echo: dict[str, Any] = {name: joined(pieces) for name, pieces in self._reasoning.items()}
        if self._details:
            blocks = [block | {key: joined(each) for key, each in texts.items()} for block, texts in self._details]
            echo = {"reasoning_details": blocks}
        data = own | {"echo": echo} if echo or any(call.provider_data for call in calls) else None
        message = Message("assistant", joined(self._text), calls, provider_data=data)
        return ModelReply(message, usage, stop, sources=self.sources, model=self.model, id=self.id)

    def _usage(self) -> Usage:
        usage = self.usage
        prompt, completion = count(usage, "prompt_tokens"), count(usage, "completion_tokens")
        unlisted = max(count(usage, "total_tokens") - prompt - completion, 0) if prompt else 0  # Gemini's reasoning
        cost = usage.get("cost") if self.endpoint.preset.name == "openrouter" else None
        return Usage(
            prompt,
            completion + unlisted,
            count(usage, "prompt_tokens_details", "cached_tokens") or count(usage, "prompt_cache_hit_tokens"),
            count(usage, "prompt_tokens_details", "cache_write_tokens"),
            count(usage, "completion_tokens_details", "reasoning_tokens") or unlisted,
            cost if isinstance(cost, int | float) else None,
        )
