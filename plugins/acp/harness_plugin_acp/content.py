"""Texts and diffs in the forms that editors show."""

import re
from pathlib import Path
from typing import Any

from acp import schema

from harness_host import printable


def text_block(text: str) -> schema.TextContentBlock:
    return schema.TextContentBlock(type="text", text=text)


def fenced(text: str) -> str:
    """Editors read text as Markdown. Within this fence, none of it is markup."""
    fence = _ticks(text, 3)
    return f"{fence}\n{printable(text).rstrip()}\n{fence}"


def quoted(text: str) -> str:
    """The text on one line, as Markdown code."""
    ticks, space = _ticks(text, 1), " " if "`" in text else ""
    return f"{ticks}{space}{' '.join(printable(text).splitlines())}{space}{ticks}"


def _ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def literal(text: str) -> list[Any]:
    """A call's content that shows the text as it is."""
    return [schema.ContentToolCallContent(type="content", content=text_block(fenced(text)))] if text.strip() else []


def changes(diff: str, file: Path) -> list[Any]:
    """One file's unified diff as a call's content, hunk by hunk. Any other text is shown as it is."""
    header, *hunks = re.split(r"(?m)^@@ .*\n", diff)
    if not (hunks and re.fullmatch(r"--- .*\n\+\+\+ .*\n", header)):
        return literal(diff)
    content: list[Any] = []
    for hunk in hunks:
        lines = hunk.removesuffix("\n").split("\n")
        old, new = ("".join(f"{line[1:]}\n" for line in lines if line[:1] in (" ", sign)) for sign in "-+")
        before = None if header.startswith("--- /dev/null") else old
        content.append(schema.FileEditToolCallContent(type="diff", path=str(file), old_text=before, new_text=new))
        content += literal("\n".join(line for line in lines if line[:1] not in " -+"))  # such as that it was cut
    return content
