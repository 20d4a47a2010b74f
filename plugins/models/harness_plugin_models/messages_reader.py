"""Reads a stream of Anthropic's Messages API."""

from collections import defaultdict
from typing import Any

from harness_host import Message, ModelReply, ToolCall, Usage, to_json
from harness_plugin_models.reading import LOST_CALL, Reader, Stop, count, joined
from harness_plugin_models.transcript import Item

CALL: Item = {"type": "tool_use"}  # stands, in the stored blocks, for the message's next call

_MOST_PAUSES = 10
_STOPS: dict[str, Stop] = {
    **dict.fromkeys(("end_turn", "tool_use", "stop_sequence", "stop"), "end"),
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "pause_turn": "pause",
    "refusal": "refusal",
    "schema_enforcement_failed": "unreadable",
}


class MessagesReader(Reader):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._blocks: dict[int, Item] = {}
        self._pieces: defaultdict[int, defaultdict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        self._explanation = ""

    def read(self, event: dict[str, Any]) -> bool:
        match event.get("type"):
            case "message_start" | "message":
                message = event.get("message", event)
                self.id, self.model = message.get("id"), message.get("model")
                self._blocks = dict(enumerate(message.get("content") or ()))
                self._read_ending(message, message.get("usage"))
            case "content_block_start":
                self._blocks[event["index"]] = event["content_block"]
                self.keep(to_json(event["content_block"]))
            case "content_block_delta":
                self._read_delta(event["index"], event["delta"])
            case "message_delta":
                self._read_ending(event["delta"], event.get("usage"))
            case "message_stop":
                return True
        return False

    def _read_ending(self, ending: Item, usage: Item | None) -> None:
        self.finish = ending.get("stop_reason") or self.finish
        self._explanation = (ending.get("stop_details") or {}).get("explanation") or ""
        self.usage |= {key: value for key, value in (usage or {}).items() if value}  # the counts are cumulative

    def _read_delta(self, index: int, delta: Item) -> None:
        pieces = self._pieces[index]
        match delta["type"]:
            case "text_delta":
                pieces["text"].append(self.keep(delta["text"], "text"))
            case "thinking_delta":
                pieces["thinking"].append(self.keep(delta["thinking"], "reasoning"))
            case "signature_delta":
                pieces["signature"].append(self.keep(delta["signature"]))
            case "input_json_delta":
                pieces["input"].append(self.keep(delta["partial_json"]))
            case "citations_delta":
                block = self._blocks[index]
                block["citations"] = block.get("citations") or []
                block["citations"].append(delta["citation"])

    def reply(self) -> ModelReply:
        texts, calls, kept = [], [], []
        for index, block in self._blocks.items():
            pieces = self._pieces[index]
            arguments = joined(pieces.pop("input", ())) or block.get("input")
            block |= {key: joined([block.get(key) or "", *each]) for key, each in pieces.items()}
            match block["type"]:
                case "text":
                    texts.append(block["text"])
                    self.cite(block.get("citations"))
                    if not block["text"].strip():  # the service sends such blocks, but refuses them
                        continue
                    block = {key: value for key, value in block.items() if value}
                case "tool_use":
                    calls.append(self.call(block["name"], arguments, block.get("id") or ""))
                    block = CALL
                case "server_tool_use":
                    block["input"] = ToolCall.parse("", arguments).arguments
                    texts += ["\n\n"] if texts and not texts[-1].endswith("\n") else []
                case "web_search_tool_result" if isinstance(block["content"], list):  # else it is an error
                    self.cite(block["content"])
            kept.append(block)
        usage = self._usage()
        stop, problem = self.stop(_STOPS), None
        if stop == "end" and calls and self.reached_cap(usage.output_tokens):
            stop = "length"
        elif stop == "end" and calls and _has_pending_search(kept):
            stop = "pause"  # the search runs once the results are in, and nothing else may come with those
        elif self.has_lost_its_call(calls):
            stop, problem = "unreadable", LOST_CALL
        elif stop == "unreadable":
            texts, calls, problem = [], [], "Your reply did not fit the tools' schemas, and was discarded. Try again."
        elif (
            stop == "pause" and [m.role for m in self.request.messages[-_MOST_PAUSES:]] == ["assistant"] * _MOST_PAUSES
        ):
            stop, problem = "unreadable", "You have searched for long enough. Go on with what you have."
        text = "".join(texts) or self._explanation
        is_plain = kept == ([{"type": "text", "text": text}] if text else []) + [CALL] * len(calls)
        # A reply that broke off may end in a block with no signature, or in a search with no result.
        can_replay = stop == "pause" or (stop == "end" and (calls or text.strip()))
        data = self.origin | {"blocks": kept} if can_replay and (stop == "pause" or not is_plain) else None
        message = Message("assistant", text, tuple(calls), provider_data=data)
        return ModelReply(message, usage, stop, problem, sources=self.sources, model=self.model, id=self.id)

    def _usage(self) -> Usage:
        usage = self.usage
        self.searches = count(usage, "server_tool_use", "web_search_requests")
        read, written = count(usage, "cache_read_input_tokens"), count(usage, "cache_creation_input_tokens")
        thinking = count(usage, "output_tokens_details", "thinking_tokens")
        return Usage(
            count(usage, "input_tokens") + read + written, count(usage, "output_tokens"), read, written, thinking
        )


def _has_pending_search(blocks: list[Item]) -> bool:
    answered = {block.get("tool_use_id") for block in blocks}
    return any(block["type"] == "server_tool_use" and block["id"] not in answered for block in blocks)
