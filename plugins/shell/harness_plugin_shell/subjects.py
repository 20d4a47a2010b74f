"""Finds what a command line runs, for approval patterns and for the choice of a read-only sandbox.

A subject is one simple command without its quoting, with `…` for each part that is not known until it runs. Three
other things are subjects too, so that a pattern for a program does not allow them: a write to a file (`> notes.txt`),
a variable that changes what programs run (`PATH=bin`), and an expansion that evaluates text as code (`$((x))`).
"""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from harness_plugin_shell import programs
from harness_plugin_shell.words import (
    UNKNOWN,
    expanded,
    is_before_lost_dash,
    is_misread,
    joined,
    split_at_expansions,
    text_of,
    without_escapes,
    words_of,
)

_BASH = Language(tree_sitter_bash.language())
_KEYWORDS = {"!", "{", "}", "coproc", "[[", "]]", "if", "then", "else", "elif", "fi", "for", "while", "do", "done"}
_STEERING_VARIABLE = re.compile(
    r"(LD_|DYLD_|GIT_|BASH|npm_).*|ENV|IFS|PS4|CC|CXX|SHELL\w*"
    r"|\w*(PATH|HOME|PAGER|EDITOR|OPTIONS|OPTS?|FLAGS|CONFIG\w*|COMMAND|WRAPPER|STARTUP|PLUGINS)"
)
_EVALUATES = re.compile(r"\$\{(!|#?\w+\[(?![@*]\]|\d+\])|.*@P|\w+:(?![-=+?]|[ \d:-]+\}))|\$?(\(\(|\[).*[A-Za-z_$`]")
_TEST_EVALUATES = re.compile(r"\s-v\s|^\[\[.*\s-(eq|ne|lt|le|gt|ge)\s", re.DOTALL)
_CODE_IN_SUBSCRIPT = re.compile(r"\w\[(\$\(|`)")
_NO_FILE = re.compile(r"/dev/(null|stdout|stderr)")
_SCRATCH_FILE = re.compile(rf"/tmp/[^/{UNKNOWN}]+")
_DEEPEST = 150
_LOOP_VALUES = 16


class Parsed(NamedTuple):
    """What a command line runs."""

    subjects: list[str]
    opaque: bool  # it may run a program that the subjects do not show
    only_reads: bool
    harmless: Sequence[str] = ()  # the subjects that only change folder, print, or filter what the others print


def parse(line: str) -> Parsed:
    """The commands of a line, whether it may run others too, and whether all of them only read."""
    found = _Findings(line)
    _Script(line, found).read(0)
    subjects = list(dict.fromkeys(found.subjects)) or [line.strip()]
    # With a redirection, `echo` could put code in a scratch file, for an allowed program to run.
    harmless = [] if found.writes else [each for each in subjects if each.partition(" ")[0] in programs.ALWAYS_HARMLESS]
    return Parsed(subjects, found.opaque, not (found.opaque or found.has_effects), harmless)


class _Findings:
    def __init__(self, line: str) -> None:
        self.subjects: list[str] = []
        self.opaque = self.has_effects = self.writes = False
        self._room = 10_000 + 10 * len(line)  # nested commands repeat each other's text

    def has_room(self, text: str, depth: int) -> bool:
        self._room -= len(text)
        fits = self._room > 0 and depth < _DEEPEST
        self.opaque |= not fits
        return fits


class _Script:
    """One text of shell code: the line itself, or a text that the line gives to a shell."""

    def __init__(self, text: str, found: _Findings) -> None:
        self._text, self._source, self._found = text, text.encode(), found
        self._redirects: dict[int, list[Node]] = {}  # by the command that they belong to
        self._is_in_loop = False
        # A name that is written a second time, other than to expand it, may be set a second time.
        self._mentions = Counter(re.findall(r"(?<![\w$/.-])(?<!\$\{)\w+(?![\w/.-])", text))

    def read(self, depth: int) -> None:
        if not self._found.has_room(self._text, depth):
            return
        root = Parser(_BASH).parse(self._source).root_node
        outside = self._source[: root.start_byte] + self._source[root.end_byte :]
        self._found.opaque |= root.has_error or bool(outside.strip())
        self._visit(root, {}, depth)

    def _visit(self, node: Node, variables: dict[str, str], depth: int) -> None:
        found = self._found
        if not found.has_room("", depth):
            return
        found.opaque |= is_misread(node, self._source)
        match node.type:
            case "command":
                self._command(node, variables, depth)
            case "redirected_statement":
                self._attach_redirects(node)
            case "file_redirect":
                self._file_redirect(node, variables)
            case "heredoc_redirect":
                self._here_document(node, depth)
            case "heredoc_body" if node.parent and _is_quoted(node.parent):
                return
            case "variable_assignment":
                self._assignment(node, variables)
            case "for_statement" if self._loop(node, variables, depth):
                return
            case "declaration_command" | "unset_command":
                names = (text_of(each) for each in node.named_children if each.type != "variable_assignment")
                if node.type == "unset_command" or not all(map(str.isidentifier, names)):
                    self._add(text_of(node))
            case "test_command" if _TEST_EVALUATES.search(text_of(node)):
                self._add(text_of(node))
            case "expansion" | "arithmetic_expansion" | "compound_statement" if _EVALUATES.match(text_of(node)):
                self._add(text_of(node))
            case "c_style_for_statement" | "subscript" if not re.fullmatch(r"\w+\[[@*\d]+\]", text_of(node)):
                self._add(text_of(node).partition("))")[0])
            case "raw_string":
                found.opaque |= bool(_CODE_IN_SUBSCRIPT.search(text_of(node)))
            case "&" | "function_definition":
                found.has_effects = True
        for child in node.children:
            # An assignment counts only for the commands that are sure to run after it.
            is_sure = child.type == "variable_assignment" or (_is_chain(child) and _is_chain(node))
            self._visit(child, variables if is_sure or not child.children else dict(variables), depth + 1)

    def _add(self, subject: str) -> None:
        if self._found.has_room(subject, 0):
            self._found.subjects.append(subject)

    def _command(self, node: Node, variables: dict[str, str], depth: int) -> None:
        redirects = [*node.children_by_field_name("redirect"), *self._redirects.get(node.id, ())]
        parts = [*node.children_by_field_name("name"), *node.children_by_field_name("argument")]
        words = words_of(parts, variables)
        if parts and is_before_lost_dash(parts[-1], self._source):
            words.append("-")
        words += words_of((word for redirect in redirects for word in _arguments_after(redirect)), variables)
        self._found.opaque |= any(each.type == "subshell" for each in node.children) and words != ["time"]
        if words:
            self._add(joined(words))
            self._run(words, _input_of(redirects, variables), depth)

    def _run(self, words: programs.Words, stdin: str, depth: int) -> None:
        """Judge one command, and those that it starts."""
        found, name = self._found, programs.name_of(words[0])
        if not found.has_room(" ".join(words), depth):
            return
        found.opaque |= words[0] in _KEYWORDS or bool(re.search(rf"[*?={UNKNOWN}]|\[.", name))
        found.has_effects |= not programs.only_reads(words)
        for command in filter(None, programs.started_by(words)):
            if name in ("xargs", "find"):  # they add arguments, so their own subject does not show the command
                self._add(joined(command))
            self._run(command, stdin, depth + 1)
        if script := programs.script_of(words, stdin):
            _Script(script, found).read(depth + 1)

    def _attach_redirects(self, node: Node) -> None:
        """The parser hangs a redirection, and the arguments after it, on the whole pipeline that comes before."""
        redirects = [each for each in node.children if each.type.endswith("_redirect")]
        redirects += [inner for each in redirects for inner in each.children_by_field_name("redirect")]
        last = node.child_by_field_name("body")
        while last and last.type in ("list", "pipeline", "negated_command"):
            last = last.children[-1]
        if last and last.type == "command":
            self._redirects[last.id] = redirects
        else:
            self._found.opaque |= any(map(_arguments_after, redirects))

    def _file_redirect(self, node: Node, variables: dict[str, str]) -> None:
        operator = next(each.type for each in node.children if not each.is_named or each.is_error)
        target = joined(words_of(node.children_by_field_name("destination")[:1], variables))
        is_descriptor = "&" in operator[1:] and re.fullmatch(r"\d*-?", target)
        if target.startswith(("/dev/tcp/", "/dev/udp/")) or (
            ">" in operator and not is_descriptor and not _NO_FILE.fullmatch(target)
        ):
            self._found.has_effects = self._found.writes = True
            if not _SCRATCH_FILE.fullmatch(target):
                self._add(f"> {target}")

    def _here_document(self, node: Node, depth: int) -> None:
        start, body, end = (_child(node, f"heredoc_{part}") for part in ("start", "body", "end"))
        if not (start and body and end):
            self._found.opaque = True
            return
        # The parser also ends the text at a line that only starts with the delimiter.
        delimiter = re.sub(r"""['"\\]""", "", text_of(start))
        first_line = self._source.rfind(b"\n", 0, body.start_byte) + 1
        tabs = rb"\t*" if _child(node, "<<-") else b""
        ending = re.compile(b"(?m)^" + tabs + re.escape(delimiter.encode()) + b"$").search(self._source, first_line)
        self._found.opaque |= not ending or ending.end() != end.end_byte
        if _is_quoted(node):
            return
        for text in map(without_escapes, split_at_expansions(body)[0]):  # it also misses substitutions here
            self._found.opaque |= "$(" in text or text.count("`") % 2 == 1
            for script in text.split("`")[1::2]:
                _Script(script, self._found).read(depth + 1)

    def _assignment(self, node: Node, variables: dict[str, str]) -> None:
        name = text_of(node.children[0])
        value = " ".join(words_of(node.children_by_field_name("value"), variables))
        if _STEERING_VARIABLE.fullmatch(name):
            self._add(f"{name}={value}")
            self._found.has_effects |= name not in ("IFS", "PAGER", "GIT_PAGER")
        parent, following = node.parent, node.next_sibling
        is_statement = parent and (parent.type in ("program", "do_group") or _is_chain(parent))
        if is_statement and not (following and following.type == "&") and _child(node, "=") and self._is_fixed(name):
            variables[name] = value

    def _loop(self, node: Node, variables: dict[str, str], depth: int) -> bool:
        """Read the body once for each value, if the values are few and known."""
        name, body = text_of(node.children[1]), node.child_by_field_name("body")
        listed = node.children_by_field_name("value")
        values = words_of(listed, variables)
        if _STEERING_VARIABLE.fullmatch(name):
            self._add(f"{name}={UNKNOWN}")
        are_known = 0 < len(values) <= _LOOP_VALUES and not re.search(rf"[*?\[{UNKNOWN}]", "".join(values))
        if self._is_in_loop or not (body and are_known and self._is_fixed(name) and len(text_of(body)) < 300):
            return False
        self._is_in_loop = True
        for each in listed:
            self._visit(each, variables, depth + 1)
        for value in values:
            self._visit(body, variables | {name: value}, depth + 1)
        self._is_in_loop = False
        return True

    def _is_fixed(self, name: str) -> bool:
        return self._mentions[name] == 1 and not self._mentions["IFS"] and name != "_"


def _child(node: Node, type: str) -> Node | None:
    return next((each for each in node.children if each.type == type), None)


def _is_chain(node: Node) -> bool:
    return node.type == "list" and _child(node, "&&") is not None


def _is_quoted(here_document: Node) -> bool:
    start = _child(here_document, "heredoc_start")
    return bool(start and re.search(r"""['"\\]""", text_of(start)))


def _arguments_after(redirect: Node) -> list[Node]:
    targets = 0 if _child(redirect, ">&-") or _child(redirect, "<&-") else 1
    return [*redirect.children_by_field_name("destination")[targets:], *redirect.children_by_field_name("argument")]


def _input_of(redirects: list[Node], variables: dict[str, str]) -> str:
    """The text that a command reads from a here-document or a here-string, or else `UNKNOWN`."""
    inputs = [each for each in redirects if each.type != "file_redirect" or _child(each, "<")]
    if len(inputs) != 1 or inputs[0].type == "file_redirect" or _child(inputs[0], "file_descriptor"):
        return UNKNOWN
    if body := _child(inputs[0], "heredoc_body"):
        return text_of(body) if _is_quoted(inputs[0]) else expanded(body, variables)
    return " ".join(words_of(inputs[0].named_children, variables))
