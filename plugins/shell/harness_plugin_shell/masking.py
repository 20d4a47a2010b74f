"""Takes what hidden files hold out of a command's output. It goes by their text, so the command does not matter."""

import re
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from harness_host import SECRET_MASK, mask_secrets, secrets_in
from harness_plugin_shell.history import History
from harness_plugin_shell.policy import Planner
from harness_plugin_shell.repositories import stamp_of

_LARGEST_FILE = 1_000_000
_PRINTS_FILES = re.compile(r"\b(show|diff|grep|cat-file|blame|annotate|archive|format-patch)\b")
_WITH_PATCHES = re.compile(r"\s(-[pucULv]|--patch|--cc|--word-diff)")  # as options of `log`, `stash` or `status`
# What git, grep and `cat -n` put before a line: a patch's signs, a file's name, a line's number, or blame's brackets.
_PREFIX_END = re.compile(r"(?<=^[-+])|(?<=^[-+ ][-+])|(?<=[:\t])|(?<=\d[-)])|(?<=\w-)")
_LONGEST_PREFIX = 400
_FIELD = re.compile(r"""[^\s=:,;|"']+""")
_SAYS_SOMETHING = re.compile(r"\w\W*\w\W*\w").search  # unlike a lone bracket or a count


def may_print_history(command: str) -> bool:
    """Whether the command may print a committed file. Only then is the history worth reading."""
    rest = "".join(re.split(r"\bgit\s", command, maxsplit=1)[1:])
    has_patches = re.search(r"log\b|\b(whatchanged|stash|status)\b", rest) and _WITH_PATCHES.search(rest)
    return bool(has_patches or _PRINTS_FILES.search(rest))


class Masker:
    """Remembers, for a session, what the hidden files hold and have held."""

    def __init__(self, planner: Planner) -> None:
        self._planner, self._reading = planner, threading.Lock()
        self._stamps: dict[Path, tuple[int, int]] = {}
        self._credentials: frozenset[str] = frozenset()
        self._histories: dict[Path, History] = {}

    def masked(self, output: str, command: str = "") -> str:
        """The output with a marker for each credential and, if git may have printed it, each line of a hidden file."""
        self._read_files()
        if may_print_history(command):
            with self._reading:
                for top in self._planner.work_trees():
                    history = self._histories.setdefault(top, History(top, self._planner.why_hidden))
                    history.update()
                    self._credentials |= {value for text in history.secret for value in secrets_in(text)}
                    output = _without_lines(output, command, history)
        return mask_secrets(output, self._credentials, by_shape=False)

    def _read_files(self) -> None:
        for file in self._planner.files_with_credentials():
            if (stamp := stamp_of(file)) != self._stamps.get(file):
                with suppress(OSError):
                    if file.is_file() and file.stat().st_size <= _LARGEST_FILE:
                        self._credentials |= secrets_in(file.read_bytes().decode(errors="replace"))
                self._stamps[file] = stamp


def _without_lines(output: str, command: str, history: History) -> str:
    """Masks a hidden file's line after any prefix, and a line that is one field of such a file or part of a secret."""
    if named := next((name for name in sorted(history.unread) if name in command or name in output), None):
        return f"[The output is withheld: it may show {named}, which is denied and too large to mask. Leave that out.]"
    if not (texts := [*history.secret, *history.denied]):
        return output
    lines = output.split("\n")
    endings = [list(_endings(line)) for line in lines]
    sought, whole = {each for line in endings for each in line}, set(map(str.strip, lines))
    found: set[str] = set()
    for text in texts:
        found |= sought.intersection(map(str.strip, text.split("\n"))) | whole.intersection(_FIELD.findall(text))
    secrets = "\n".join(history.secret)[:_LARGEST_FILE]
    found |= {line for line in whole if len(line) > 3 and line in secrets}
    if found := set(filter(_SAYS_SOMETHING, found)):
        found -= history.in_open_files(found)
    for index, line in enumerate(endings):
        if hidden := next(filter(found.__contains__, line), None):
            lines[index] = lines[index].rstrip().removesuffix(hidden) + SECRET_MASK
    return "\n".join(lines)


def _endings(line: str) -> Iterator[str]:
    """The line, and what is left of it after each possible prefix."""
    yield line.strip()
    yield from (line[each.end() :].strip() for each in _PREFIX_END.finditer(line, 0, _LONGEST_PREFIX))
