"""Splits a command line into the simple commands that approval patterns are matched against.

The parser misses things without saying so, such as backticks in a here-document. So a line counts as understood only
if it is made wholly of the few constructs listed here. Any other is opaque, and no pattern can allow it.
"""

import re
import shlex
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

_BASH = Language(tree_sitter_bash.language())
_STRUCTURE = {"program", "list", "pipeline", "redirected_statement", "command", "command_name", "concatenation"}
_JOINERS = {"&&", "||", ";", "|"}
_HARMLESS_REDIRECT = re.compile(r"[12]?>&[12]|[12&]?>>? ?/dev/null|< ?/dev/null")
_LITERALS = {
    "word": re.compile(r"(?!#)(?:[^\s\\$`'\"<>|&;(){}]|\\.)+|\{\}"),
    "number": re.compile(r"-?\w+"),
    "raw_string": re.compile(r"'[^']*'"),
    "string": re.compile(r'"(?:[^\\$`"]|\\[\s\S])*"'),
}
_BETWEEN_WORDS = re.compile(r"[ \t]+(?:\\\n[ \t]*)*")
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]")
_QUOTING = re.compile(r"""\\(.)|'([^']*)'|"((?:[^\\"]|\\.)*)\"""", re.DOTALL)
_COMMANDS = {"command", "declaration_command", "unset_command", "test_command"}
_KEYWORDS = {"!", "time", "coproc", "[[", "]]", "then", "else", "elif", "fi", "do", "done", "in", "esac"}
_NESTING = 20  # each command repeats the text of those inside it, so deeper lines would give huge subjects


class Parsed(NamedTuple):
    """What a command line runs."""

    subjects: list[str]
    opaque: bool
    only_reads: bool


def parse(line: str) -> Parsed:
    """The commands of a line, whether it may run others too, and whether all of them only read."""
    subjects, opaque = subjects_of(line)
    readers = {"ls", "cat", "head", "tail", "wc", "grep", "pwd"}
    return Parsed(subjects, opaque, not opaque and all(each.split()[0] in readers for each in subjects))


def subjects_of(line: str) -> tuple[list[str], bool]:
    """The commands that were found, without their quoting, and whether the line may do more than they show."""
    source = line.encode()
    tree = Parser(_BASH).parse(source)
    nodes = list(_walk(tree.root_node))
    commands = [node for node in nodes if node.type in _COMMANDS]
    if sum(node.end_byte - node.start_byte for node in commands) > _NESTING * len(source):
        return [line.strip()], True
    subjects = [_subject(node) for node in commands]
    outside = source[: tree.root_node.start_byte] + source[tree.root_node.end_byte :]
    understood = (
        subjects
        and not (tree.root_node.has_error or outside.strip() or _UNPRINTABLE.search(line))
        and all(_is_plain(node, source) for node in nodes)
    )
    return subjects or [line.strip()], not understood


def _walk(root: Node) -> Iterator[Node]:
    stack = [root]
    while stack:
        yield (node := stack.pop())
        if node.type not in (*_LITERALS, "file_redirect") or not _is_plain(node, b""):
            stack += reversed(node.children)


def _is_plain(node: Node, source: bytes) -> bool:
    if node.type == "file_redirect":
        return bool(_HARMLESS_REDIRECT.fullmatch(_text(node)))
    if literal := _LITERALS.get(node.type):
        return bool(literal.fullmatch(_text(node)))
    if node.type not in _STRUCTURE:
        return node.type in _JOINERS
    if node.type == "command_name":
        return _text(node) not in _KEYWORDS and not re.search(r"[*?\[=]", _text(node))
    if not node.children:
        return False
    gaps = [source[one.end_byte : other.start_byte].decode() for one, other in pairwise(node.children)]
    # The parser takes an escaped space for a blank, although bash makes a word of it.
    if (
        source[node.start_byte : node.children[0].start_byte] + source[node.children[-1].end_byte : node.end_byte]
    ).strip():
        return False
    if node.type in ("command", "redirected_statement"):
        return all(map(_BETWEEN_WORDS.fullmatch, gaps))
    if node.type == "concatenation":
        return not any(gaps)
    return all(not gap.strip(" \t\n") or _BETWEEN_WORDS.fullmatch(gap) for gap in gaps)


def _subject(command: Node) -> str:
    if command.type != "command":
        return _text(command)
    words = (child for child in command.children if not child.type.endswith(("_redirect", "variable_assignment")))
    return " ".join(map(_word, words))


def _word(node: Node) -> str:
    word = _QUOTING.sub(_unquoted, _text(node))
    return word if word and not re.search(r"\s", word) else shlex.quote(word)  # one word must not pass for two


def _unquoted(match: re.Match[str]) -> str:
    return match[1] or match[2] or re.sub(r'\\([$`"\\])|\\\n', r"\1", match[3] or "")


def _text(node: Node) -> str:
    return (node.text or b"").decode()
