"""Changes to a file's bytes, made from text that the model saw with plain line ends and no byte-order mark."""

from codecs import BOM_UTF8
from collections.abc import Sequence

from harness_host import ToolError
from harness_plugin_files.access import as_lines, is_binary

_CONTEXT = 3
_MOST_COMPARED = 2000  # lines; comparing takes quadratic time at worst
_MOST_REMOVED = 200  # lines shown of a run that is removed


def replaced(content: bytes, old: str, new: str) -> bytes:
    """`content` with its one `old` changed to `new`, and no other byte touched."""
    if is_binary(content):
        raise ToolError("The file is binary, or text in UTF-16, so it cannot be edited.")
    old, new = old.replace("\r\n", "\n"), new.replace("\r\n", "\n")
    if not old or old == new:
        raise ToolError("`old` must be text from the file, and differ from `new`.")
    flat, wanted = content.replace(b"\r\n", b"\n"), old.encode()
    if (found := flat.find(wanted)) < 0:
        raise ToolError(f"`old` is not in the file. {_why_not(flat, old)}")
    if (again := flat.find(wanted, found + 1)) >= 0:
        lines = " and ".join(str(flat.count(b"\n", 0, at) + 1) for at in (found, again))
        raise ToolError(f"`old` is in the file more than once, at lines {lines}. Include more of the text around it.")
    # What the two texts share stays as it is, with its own line ends.
    head, tail = _shared_ends(old, new)
    inserted = new[head : len(new) - tail].encode()
    if not inserted.isascii() and not _is_utf8(content):
        raise ToolError("The file is not UTF-8, so only ASCII can be put into it. Convert it first.")
    start, end = (_offset(content, flat, found + len(old[:at].encode())) for at in (head, len(old) - tail))
    line_end = content.find(b"\n", start)
    if content.endswith(b"\r\n", 0, (content.rfind(b"\n") if line_end < 0 else line_end) + 1):
        inserted = inserted.replace(b"\n", b"\r\n")
    return content[:start] + inserted + content[end:]


def _shared_ends(old: Sequence[str], new: Sequence[str]) -> tuple[int, int]:
    """How many items the two have in common at their start, and then at their end."""
    most = min(len(old), len(new))
    head = next((at for at in range(most) if old[at] != new[at]), most)
    return head, next((at for at in range(most - head) if old[~at] != new[~at]), most - head)


def _offset(content: bytes, flat: bytes, position: int) -> int:
    """Where a position in the text with plain line ends is in the file."""
    line_start = 0
    for _ in range(flat.count(b"\n", 0, position)):
        line_start = content.index(b"\n", line_start) + 1
    return line_start + position - flat.rfind(b"\n", 0, position) - 1


def _why_not(flat: bytes, old: str) -> str:
    if "\ufffd" in old:
        return "Each \ufffd stands for a byte that is not UTF-8: choose text without one."
    spaces = b" \t\r\n"
    if (squeezed := old.encode().translate(None, spaces)) and squeezed in flat.translate(None, spaces):
        return "It is there with other whitespace: copy tabs, spaces and line breaks exactly."
    return "Read the file, and copy the text exactly."


def _is_utf8(content: bytes) -> bool:
    return content.decode(errors="ignore").encode() == content


def rewritten(content: bytes | None, text: str) -> bytes:
    """`text`, saved as the file was: the model cannot see a byte-order mark or CRLF, so it cannot be dropping them."""
    new = text.encode()
    if not content or is_binary(content):
        return new
    if "\ufffd" in text and not _is_utf8(content):
        raise ToolError("The file is not UTF-8, and each \ufffd would replace one of its characters. Use edit_file.")
    if 0 < content.count(b"\r\n") == content.count(b"\n"):
        new = new.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n")
    return BOM_UTF8 + new.removeprefix(BOM_UTF8) if content.startswith(BOM_UTF8) else new


def diff(path: str, before: bytes | None, after: bytes | None) -> str:
    """A unified diff. Every added line is in it, since a human approves by it."""
    from difflib import SequenceMatcher

    out = [
        "--- /dev/null" if before is None else f"--- a/{path}",
        "+++ /dev/null" if after is None else f"+++ b/{path}",
    ]
    old = [f"({len(before):,} bytes that are not text)\n"] if before and is_binary(before) else _lines(before)
    new = _lines(after)
    head, tail = _shared_ends(old, new)
    skipped, unseen = max(head - _CONTEXT, 0), max(tail - _CONTEXT, 0)
    old, new = old[skipped : len(old) - unseen], new[skipped : len(new) - unseen]
    groups = [[("replace", 0, len(old), 0, len(new))]]
    if max(len(old), len(new)) <= _MOST_COMPARED:
        groups = list(SequenceMatcher(None, old, new).get_grouped_opcodes(_CONTEXT))
    for group in groups:
        out.append(f"@@ -{_span(skipped, group[0][1], group[-1][2])} +{_span(skipped, group[0][3], group[-1][4])} @@")
        for kind, old_from, old_to, new_from, new_to in group:
            if kind == "equal":
                out += (_marked(" ", line) for line in old[old_from:old_to])
                continue
            out += (_marked("-", line) for line in old[old_from : min(old_to, old_from + _MOST_REMOVED)])
            if (more := old_to - old_from - _MOST_REMOVED) > 0:
                out.append(f"\\ {more:,} more lines are removed")
            out += (_marked("+", line) for line in new[new_from:new_to])
    return "\n".join(out)


def _lines(content: bytes | None) -> list[str]:
    *whole, last = as_lines(content or b"").split("\n")
    return [line + "\n" for line in whole] + ([last] if last else [])


def _span(skipped: int, start: int, end: int) -> str:
    return f"{skipped + start + (end > start)},{end - start}"


def _marked(sign: str, line: str) -> str:
    return sign + (line[:-1] if line.endswith("\n") else line + "\n\\ No newline at end of file")
