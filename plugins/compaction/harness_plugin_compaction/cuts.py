"""The ways to make messages smaller without a model. None parts a call from its result."""

from collections.abc import Sequence
from dataclasses import replace

from harness_host import Message, shorten
from harness_plugin_compaction.meter import text_units, total, units

_SMALL = 200  # units; a message of this size is not worth cutting, and a cut one is no larger
_KEPT_START = 100  # characters that stay of a cleared result


def split(messages: Sequence[Message], keep: float, task: Message | None) -> tuple[list[Message], list[Message]]:
    """The old messages and the recent ones: the last reply with all after it, and as many more as fit in `keep`."""
    cut, size, has_reply = len(messages), 0, False
    for index in reversed(range(len(messages))):
        message = messages[index]
        size += 0 if message is task else units(message)
        if size > keep and has_reply:
            break
        if message.role != "tool":
            cut, has_reply = index, has_reply or message.role == "assistant"
    return list(messages[:cut]), list(messages[cut:])


def cleared(message: Message, pageable: bool) -> Message:
    """A tool's result cut to its start. `pageable` says whether the model has `read_result`."""
    if message.role != "tool" or units(message) <= _SMALL:
        return message
    text = f"{shorten(message.text, _KEPT_START)}\n[Cleared to save room.{_way_back(message, 0, pageable)}]"
    return replace(message, text=text, images=())


def squeezed(messages: Sequence[Message], room: float, task: Message | None, pageable: bool) -> list[Message]:
    """The messages with the longest ones cut to an equal size, so that all but the task fit in `room` if they can."""
    others = [message for message in messages if message is not task]
    if total(others) <= room:
        return list(messages)
    cap, left = room, room
    for done, size in enumerate(sorted(map(units, others))):
        if size > (cap := left / (len(others) - done)):
            break
        left -= size
    return [each if each is task else _clipped(each, max(int(cap), _SMALL), pageable) for each in messages]


def both_ends(text: str, size: int) -> tuple[str, str]:
    """As much of each end as fits in `size` units together."""
    half = min(len(text) // 2, max(size, 0) * 2)
    while half and (used := text_units(text[:half]) + text_units(text[-half:])) > size:
        half = half * max(size, 0) // used
    return text[:half], text[len(text) - half :]


def _clipped(message: Message, size: int, pageable: bool) -> Message:
    if units(message) <= size:
        return message
    lost = " Its images and PDFs were left out to save room." if message.images or message.documents else ""
    if text_units(message.text) <= size - _SMALL // 2:
        return replace(message, text=message.text + lost, images=(), documents=())
    head, tail = both_ends(message.text, size - _SMALL // 2)
    gap = f"[The middle was left out to save room.{lost}{_way_back(message, len(head), pageable)}]"
    return replace(message, text=f"{head}\n{gap}\n{tail}", images=(), documents=())


def _way_back(message: Message, offset: int, pageable: bool) -> str:
    return f' read_result(id="{message.call_id}", offset={offset}) has it.' if pageable and message.call_id else ""
