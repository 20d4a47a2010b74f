"""Turns the parser's nodes into the words that a program is given, and tells where the parser differs from bash."""

import re
import shlex
from collections.abc import Iterable, Mapping
from itertools import pairwise

from tree_sitter import Node

UNKNOWN = "…"  # stands for text that is not known until the command runs

Variables = Mapping[str, str]

_VARIABLE = re.compile(r"\$(\w+)|\$\{(\w+)\}")
_BRACES = re.compile(r"\{[^{}]*(?:,|\.\.)")
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "\\": "\\", "'": "'"}
_SPLIT = "\0"  # no command holds this character, so it can mark where bash splits a word
_WORD = re.compile(r"(?:[^\s\\`'\"<>|&;()]|\\.)+")
_SUBSTITUTION = re.compile(r"`|\$\(")
_BETWEEN_WORDS = re.compile(r"(?:\\\n)*[ \t](?:[ \t]|\\\n)*")
_BETWEEN_COMMANDS = re.compile(r"(?:[ \t\n]|\\\n)*")
_LOST_DASH = re.compile(rb"[ \t]+-[ \t]+\d*[<>]")
_REDIRECTS = ("file_redirect", "heredoc_redirect", "herestring_redirect")
_QUOTED = ("string", "heredoc_body", "heredoc_redirect", "expansion")


def text_of(node: Node) -> str:
    """The node as it was written."""
    return (node.text or b"").decode()


def words_of(nodes: Iterable[Node], variables: Variables) -> list[str]:
    """The words without their quoting, with the known variables filled in and `UNKNOWN` for every other expansion."""
    words: list[str] = []
    for node in nodes:
        value = _value(node, variables)
        words += filter(None, value.split(_SPLIT)) if _SPLIT in value else [value]
    return words


def joined(words: Iterable[str]) -> str:
    """The words as one text. One that holds a space is quoted, so that it cannot pass for two."""
    return " ".join(word if word and not re.search(r"\s", word) else shlex.quote(word) for word in words)


def _value(node: Node, variables: Variables, is_quoted: bool = False) -> str:
    text = text_of(node)
    match node.type:
        case "word" | "number" | "variable_name" | "$" | "==" | "=~":
            return UNKNOWN if text == "$$" else re.sub(r"\\(.)", r"\1", text)
        case "raw_string":
            return text[1:-1]
        case "ansi_c_string":
            return re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], UNKNOWN), text[2:-1])
        case "string":
            return expanded(node, variables, r'[$`"\\]')[1:-1]
        case "command_name" | "concatenation":
            unquoted = "".join(text_of(each) if each.type == "word" else "x" for each in node.children)
            if _BRACES.search(unquoted):
                return UNKNOWN
            return "".join(_value(each, variables) for each in node.children)
    if (name := _VARIABLE.fullmatch(text)) and (value := variables.get(name[1] or name[2])):
        return value if is_quoted else re.sub(r"[ \t\n]+", _SPLIT, value)
    return UNKNOWN


def expanded(node: Node, variables: Variables, escaped: str = r"[$`\\]") -> str:
    """The text of a double-quoted string or a here-document. A backslash quotes the characters in `escaped`."""
    literals, expansions = split_at_expansions(node)
    values = [*(_value(each, variables, is_quoted=True) for each in expansions), ""]
    plain = (re.sub(rf"\\({escaped})|\\\n", r"\1", each) for each in literals)
    return "".join(literal + value for literal, value in zip(plain, values, strict=True))


def split_at_expansions(node: Node) -> tuple[list[str], list[Node]]:
    """The expansions that the parser found in a string or a here-document, and the texts around them."""
    expansions = [each for each in node.named_children if not each.type.endswith("_content")]
    source, literals, position = node.text or b"", [], 0
    for each in expansions:
        blanks = len(each.text or b"") - len((each.text or b"").lstrip())  # the parser counts these as the expansion's
        literals.append(source[position : each.start_byte - node.start_byte + blanks].decode())
        position = each.end_byte - node.start_byte
    return [*literals, source[position:].decode()], expansions


def without_escapes(text: str) -> str:
    """The text without the characters that a backslash quotes."""
    return re.sub(r"\\[\s\S]", "", text)


def is_misread(node: Node, source: bytes) -> bool:
    """Whether bash may read the node otherwise than the parser did. The parser reports none of these cases."""
    if node.type == "comment":
        return node.start_byte > 0 and (
            source[node.start_byte - 1] not in b" \t\n;&|(" or source.endswith(b"\\\n", 0, node.start_byte)
        )
    if node.type == "file_descriptor":
        return not text_of(node).isdigit()
    if node.type == "number" and source.startswith((b"<", b">"), node.end_byte) and node.parent:
        return node.parent.type == "command"  # bash takes it for a descriptor
    if node.type == "variable_assignment" and not re.match(r"[A-Za-z_]\w*[+=\[]", text_of(node), re.ASCII):
        return True
    if node.type == "$" and node.parent and node.parent.type in ("command", "command_name", "concatenation"):
        return bool(re.match(rb'[\w$"]', source[node.end_byte : node.end_byte + 1]))
    if node.type == "string":
        return any(_SUBSTITUTION.search(without_escapes(each)) for each in split_at_expansions(node)[0])
    if node.type in ("word", "regex", "extglob_pattern", "raw_string"):
        parent = node.parent.type if node.parent else ""
        if node.type == "word" and parent in ("command", "command_name", "file_redirect"):
            return not _WORD.fullmatch(text_of(node))
        is_literal = node.type == "raw_string" and parent != "expansion"
        return not is_literal and bool(_SUBSTITUTION.search(without_escapes(text_of(node))))
    if node.type == "command_substitution" and re.match(r"\s*\$?`.*[\\`].*`", text_of(node), re.DOTALL):
        return True  # between backticks, bash removes backslashes first, and ignores quotes when it seeks the end
    if node.type in _QUOTED or not node.children:
        return node.type == "``"
    if source[node.start_byte : node.children[0].start_byte].strip():
        return True
    if source[node.children[-1].end_byte : node.end_byte].strip():
        return True
    return not all(_is_gap(node, one, other, source) for one, other in pairwise(node.children))


def is_before_lost_dash(node: Node, source: bytes) -> bool:
    """The parser drops the argument `-` if a redirection follows it, as in `python - <<EOF`."""
    return bool(_LOST_DASH.match(source, node.end_byte))


def _is_gap(node: Node, one: Node, other: Node, source: bytes) -> bool:
    gap = source[one.end_byte : other.start_byte].decode()
    if node.type in ("concatenation", "simple_expansion", "variable_assignment"):
        return not gap
    if not gap.replace("\\\n", "") and (
        (node.type, one.type) in {("negated_command", "!"), ("compound_statement", "{")}
    ):
        return False  # to bash, this is the start of a word
    if node.type in ("command", "redirected_statement", "file_redirect"):
        if other.type in _REDIRECTS and gap.strip(" \t") == "-":
            return is_before_lost_dash(one, source)
        may_touch = other.type in _REDIRECTS or not (one.is_named and other.is_named)
        return bool(_BETWEEN_WORDS.fullmatch(gap)) or (may_touch and not gap)
    return bool(_BETWEEN_COMMANDS.fullmatch(gap))
