"""Fills the placeholders in a skill's text. It takes one pass, so an argument or an output is never read as one."""

import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict

from harness_host.skills import Skill

# The patterns are compiled on first use, and not at start-up.
# `$1` is the second argument, but `$1.50` and `\$1` are none.
_VALUE = r"\$ARGUMENTS(?:\[\d{1,3}\])?|(?<!\\)\$\d(?!\w|[.,]\d)|\$\{CLAUDE_[A-Z_]+\}"
_IN_TEXT = (
    r"(?m)(?<![^\s(:=\"'])!`(?P<command>[^`\n]+)`"
    r"|^```![ \t]*\n(?P<block>(?:(?!```).*\n)+)```"
    r"|(?<![^\s(])@(?P<file>[\w~./$\{][^\s`'\"),;]{0,1000})"
    rf"|{_VALUE}"
)
_IN_COMMAND = rf"\\.|\$\(|['\"()\n]|(?<![^\s;&|(])#|{_VALUE}"
_CLOSERS = {"'": "'", '"': '"', "$(": ")", "(": ")", "#": "\n"}
# Quotes do not keep a value from being run in a here-document, backticks, $'...', arithmetic or ${name:-...}.
# The unpaired brackets of `case` hide which quotes are open.
_DEFEATS_QUOTES = r"(?<!<)<<(?!<)|`|\$'|\(\(|\$\[|\$\{[^}]{0,200}\$|\besac\b"
_MOST_CALLS = 50


class Call(TypedDict):
    """A tool call whose result a placeholder stands for."""

    tool: str
    arguments: dict[str, str]


class Template:
    """A skill's text, with the arguments that the user typed after its name. One that the model loads has none."""

    def __init__(self, skill: Skill, arguments: str, workspace: Path | None) -> None:
        self._body, self._arguments, self._workspace = skill.body or skill.description, arguments, workspace
        self._folders = skill.folders(workspace)
        self._room = max(len(arguments), 100_000)
        self.took_arguments = False  # known once it is filled
        try:
            self._words = shlex.split(arguments) if len(arguments) <= 10_000 else arguments.split()  # shlex is slow
        except ValueError:  # an apostrophe
            self._words = arguments.split()

    def calls(self) -> list[Call]:
        """A call for each !`command`, and for each @path that names a file."""
        calls: list[Call] = []
        for match in re.finditer(_IN_TEXT, self._body):
            if not (call := self._call(match)) or call in calls or len(calls) == _MOST_CALLS:
                continue
            if call["tool"] == "shell" or self._is_file(call["arguments"]["path"]):
                calls.append(call)
        return calls

    def filled(self, results: Sequence[tuple[Call, str]]) -> str:
        """The text, given what the calls returned."""

        def fill(match: re.Match[str]) -> str:
            if not (call := self._call(match)):
                if command := match["command"] or match["block"]:
                    return f"[Not run, because an argument cannot be quoted safely in it: {command.strip()}]"
                return self._value(match)
            result = next((text for made, text in results if made == call), None)
            if call["tool"] == "shell":
                return f"[Not run: {call['arguments']['command']}]" if result is None else result
            mention = "@" + re.sub(_VALUE, self._value, match["file"])
            return mention if result is None else f"{mention}\n<file>\n{result}\n</file>\n"

        self._room = max(len(self._arguments), 100_000)
        return re.sub(_IN_TEXT, fill, self._body)

    def _call(self, match: re.Match[str]) -> Call | None:
        if command := match["command"] or match["block"]:
            quoted = self._command(command.strip())
            return None if quoted is None else Call(tool="shell", arguments={"command": quoted})
        if match["file"]:
            return Call(tool="read_file", arguments={"path": re.sub(_VALUE, self._value, match["file"].rstrip(".:?!"))})
        return None

    def _is_file(self, path: str) -> bool:
        return bool(self._workspace and os.path.isfile(self._workspace / path))  # noqa: PTH113 (it never raises)

    def _value(self, match: re.Match[str]) -> str:
        placeholder = match[0]
        if placeholder.startswith("${"):
            return self._folders.get(placeholder, placeholder)
        index = re.sub(r"\D", "", placeholder)
        if placeholder == f"${index}" and int(index) >= len(self._words):
            return placeholder  # more likely a price, or a script's own parameter
        if not self._arguments:
            return "(what the user asked for)"
        text = "".join(self._words[int(index) :][:1]) if index else self._arguments
        self.took_arguments, self._room = True, self._room - len(text)
        return text if self._room >= 0 else "(the same arguments)"

    def _command(self, command: str) -> str | None:
        """The command with its values quoted, so that the shell runs none of them; `None` if quotes cannot do that."""
        opened = [""]  # the quotes, brackets and comment around the present place
        quoted: list[str] = []  # the placeholders whose values needed quotes

        def fill(match: re.Match[str]) -> str:
            token, quote = match[0], opened[-1].strip("$(")
            if token == "$(" or not token.startswith("$"):
                if token == _CLOSERS.get(opened[-1]) or (quote, token) == ("'", "\\'"):  # in '...' nothing escapes
                    opened.pop()
                elif token in _CLOSERS and (not quote or (quote, token) == ('"', "$(")):
                    opened.append(token)
                return token
            if token.startswith("$ARGUMENTS") and not self._arguments:
                return ""
            if quote == "#" or (value := self._value(match)) == token:
                return token
            words = self._words if token == "$ARGUMENTS" and not quote else [value]
            if (text := shlex.join(words)) == " ".join(words):
                return text
            quoted.append(token)
            return f"{quote}{text}{quote}"

        filled = re.sub(_IN_COMMAND, fill, command)
        is_unsafe = any(not token.startswith("${") for token in quoted) and re.search(_DEFEATS_QUOTES, command)
        return None if is_unsafe else filled
