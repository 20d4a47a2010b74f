"""Changes to a file's bytes, made from text that the model saw with plain line ends and no byte-order mark."""

import codecs
import io
import re
from codecs import BOM_UTF8
from itertools import islice

from harness_host import ToolError, shared_ends, shorten
from harness_plugin_files.access import as_lines, is_binary, without_keys

_CHUNK = 1 << 20
_LARGEST_COMPARED = 1_000_000  # bytes; in a larger file, no near miss is sought
_NAMED = 10
_WITHOUT_NUMBERS = "Leave out the number and the tab that read_file puts before each line."


def replaced(content: bytes, old: str, new: str, *, everywhere: bool = False, quote: bool = True) -> tuple[bytes, int]:
    """`content` with `old` changed to `new` and no other byte touched, and the number of places.

    Without `quote`, an error shows none of the file's text.
    """
    if is_binary(content):
        raise ToolError("The file is binary, or text in UTF-16, so it cannot be edited.")
    old, new = old.replace("\r\n", "\n"), new.replace("\r\n", "\n")
    if not old or old == new:
        raise ToolError("`old` must be text from the file, and differ from `new`.")
    # What the two texts share stays as it is, with its own line ends.
    head, tail = shared_ends(old, new)
    parts = (_pattern(part) for part in (old[:head], old[head : len(old) - tail], old[len(old) - tail :]))
    wanted = re.compile(b"%b(%b)%b" % tuple(parts))
    if not (first := wanted.search(content)):
        raise ToolError(f"`old` is not in the file. {_why_not(content, old, quote)}")
    if not everywhere and wanted.search(content, first.start() + 1 + content.startswith(b"\r\n", first.start())):
        raise ToolError(_ambiguity(content, _pattern(old)))
    _refuse_copied_numbers(content, new)
    inserted = new[head : len(new) - tail].encode()
    if not inserted.isascii() and not _is_utf8(content):
        raise ToolError("The file is not UTF-8, so only ASCII can be put into it. Convert it first.")
    edited, view, done, places, line_end = io.BytesIO(), memoryview(content), 0, 0, -1
    for match in wanted.finditer(content, first.start()) if everywhere else [first]:
        start, end = match.span(1)
        if line_end < start:
            line_end = content.find(b"\n", start) % (len(content) + 1)
            last_break = line_end if line_end < len(content) else content.rfind(b"\n")
            here = inserted.replace(b"\n", b"\r\n") if content.endswith(b"\r\n", 0, last_break + 1) else inserted
        edited.writelines([view[done:start], here])
        done, places = end, places + 1
    edited.write(view[done:])
    return edited.getvalue(), places


def _is_numbered(text: str) -> bool:
    """Whether most lines start as read_file's do. A model adds lines of its own without a number."""
    lines = text.removesuffix("\n").split("\n")
    return 2 * sum(bool(re.match(r" *\d+\t", line)) for line in lines) >= len(lines)


def _refuse_copied_numbers(content: bytes, text: str) -> None:
    """Numbered lines are refused, unless the file is a table: it has such lines, or a tab within its first line."""
    if re.match(r" *\d+\t", text) and _is_numbered(text) and not re.search(rb"(?m)\A[^\n]*\S\t|^ *\d+\t", content):
        raise ToolError(f"{_WITHOUT_NUMBERS} If the numbers belong in the file, delete it and write it anew.")


def _pattern(text: str) -> bytes:
    """Matches the text with either kind of line end, so the file need not be copied to make its own plain."""
    return rb"(?:\r\n|(?<!\r)\n)".join(map(re.escape, text.encode().split(b"\n")))


def _ambiguity(content: bytes, pattern: bytes) -> str:
    overlapping = re.compile(b"(?=%b)" % pattern)
    count = sum(1 for _ in overlapping.finditer(content))
    lines = [str(content.count(b"\n", 0, each.start()) + 1) for each in islice(overlapping.finditer(content), _NAMED)]
    where = ", ".join(dict.fromkeys(lines)) + (" and more" if count > _NAMED else "")
    return f"`old` is in the file {count:,} times, at lines {where}. Include more text around it, or set replace_all."


def _why_not(content: bytes, old: str, quote: bool) -> str:
    if "\ufffd" in old:
        return "Each \ufffd stands for a byte that is not UTF-8: choose text without one."
    if _is_numbered(old):
        return _WITHOUT_NUMBERS
    advice = "Read the file, and copy the text exactly."
    if not quote or len(content) > _LARGEST_COMPARED:
        return advice
    text = as_lines(without_keys(content))
    if (squeezed := "".join(old.split())) and squeezed in "".join(text.split()):
        advice = "It is there with other whitespace: copy tabs, spaces and line breaks exactly."
    return advice + _nearest(text.split("\n"), old.removesuffix("\n").split("\n"))


def _nearest(lines: list[str], wanted: list[str]) -> str:
    """The lines around the one that is most like the longest of those wanted."""
    from difflib import get_close_matches

    plain, goal = ([line.strip()[:200] for line in each] for each in (lines, wanted))
    anchor = max(range(len(goal)), key=lambda index: len(goal[index]))
    alike = {goal[anchor]} if goal[anchor] in plain else set(get_close_matches(goal[anchor], set(plain)))
    starts = [max(index - anchor, 0) for index, line in enumerate(plain) if line and line in alike]
    if not starts:
        return ""
    start = max(starts, key=lambda at: sum(a == b for a, b in zip(plain[at : at + len(goal)], goal, strict=False)))
    shown = (line if len(line) <= 200 else shorten(line, 200) for line in lines[start : start + min(len(goal), 20)])
    return f" The nearest text is at line {start + 1}:\n" + "\n".join(shown)


def _is_utf8(content: bytes) -> bool:
    decoder = codecs.getincrementaldecoder("utf-8")()
    try:
        for start in range(0, len(content), _CHUNK):
            decoder.decode(content[start : start + _CHUNK], final=start + _CHUNK >= len(content))
    except UnicodeDecodeError:
        return False
    return True


def rewritten(content: bytes | None, text: str) -> bytes:
    """`text`, saved as the file was: the model cannot see a byte-order mark or CRLF, so it cannot be dropping them."""
    new = text.encode()
    if not content or is_binary(content):
        return new
    _refuse_copied_numbers(content, text)
    if "\ufffd" in text and not _is_utf8(content):
        raise ToolError("The file is not UTF-8, and each \ufffd would replace one of its characters. Use edit_file.")
    if 0 < content.count(b"\r\n") == content.count(b"\n"):
        new = new.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n")
    return BOM_UTF8 + new.removeprefix(BOM_UTF8) if content.startswith(BOM_UTF8) else new


def placeholders(content: str) -> list[str]:
    """The lines that stand for text which was left out, such as `# ... rest of the code`."""
    if "..." not in content and "…" not in content:
        return []
    words = r"(?:the )?(?:rest of|other|existing|remaining|previous|unchanged) [a-z ]{1,40}"
    form = rf"(?im)^[ \t#/*<!\[(-]{{0,40}}(?:\.\.\.|…) ?\(?{words}[ \t.…*/>\])-]{{0,20}}\r?$"
    return [line.strip() for line in re.findall(form, content)]
