"""The syntax of a rule, `NAME` or `NAME(PATTERN)`, and how a pattern is matched against a command or a host."""

from __future__ import annotations

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import NamedTuple

SECRET, PROTECTED = "secret_files", "protected_files"
UNKNOWN = "…"  # in a subject, text that is not known until the call runs

_RULE = re.compile(r"\s*([\w*-]+)\s*(?:\((.+)\)\s*)?", re.S)
_LAUNCHERS = {
    *("sudo", "doas", "env", "command", "builtin", "exec", "eval", "nohup", "setsid", "nice", "ionice", "time"),
    *("timeout", "stdbuf", "xargs", "watch", "busybox", "flock", "taskset", "chroot", "unshare", "strace", "parallel"),
    *("sh", "bash", "dash", "zsh", "uv", "uvx", "npx", "poetry", "pipenv", "conda", "bundle"),
}
_LAUNCHER_WORDS = 40  # how far into a launcher's arguments its command is sought


class Pattern(NamedTuple):
    """One allow or deny rule."""

    name: str  # of a tool, an effect or a permission
    glob: str | None = None

    @classmethod
    def parse(cls, text: str) -> Pattern:
        """Raises `ValueError` if the text is not exactly one rule."""
        match = _RULE.fullmatch(text)
        if not match or (match[2] and re.search(r"^\s*$|\)\s*,\s*[\w*-]+\(", match[2])):
            raise ValueError(f"{text!r} is not one rule. Write a name or NAME(PATTERN), as in 'shell(git status*)'")
        return cls(match[1], match[2] and match[2].strip())

    def __str__(self) -> str:
        return self.name if self.glob is None else f"{self.name}({self.glob})"

    def names(self, tool: str) -> bool:
        """Whether the rule is for that tool."""
        return fnmatchcase(tool, self.name)


def matches_text(glob: str, text: str) -> bool:
    """`*` is the only wildcard. `git log *` also matches plain `git log`, and may be written `git log:*`."""
    glob = re.sub(r":\*$", " *", glob) if not _matches(glob, text) else glob
    return _matches(glob, text) or (glob.endswith(" *") and _matches(glob[:-2], text))


def _matches(glob: str, text: str) -> bool:
    return fnmatchcase(text, re.sub(r"[\[?]", r"[\g<0>]", glob))


def is_meant(glob: str, subject: str) -> bool:
    """Whether a denied pattern matches the command, in any letter case and however the command is started."""
    return any(matches_text(glob.lower(), each) for each in _readings(subject.lower()))


def may_be_meant(glob: str, subject: str) -> bool:
    """Whether the pattern would match for some value of the unknown parts, as `git push *` would match `git …`."""
    start = re.sub(r":\*$", " *", glob.lower()).partition("*")[0]
    if UNKNOWN not in subject or not start:
        return False
    known = (each.partition(UNKNOWN)[0] for each in _readings(subject.lower()) if UNKNOWN in each)
    return any(" " in each and (start.startswith(each) or ("*" in glob and each.startswith(start))) for each in known)


def _readings(subject: str) -> Iterator[str]:
    """The command itself, and each command that it may start, as `sudo rm` starts `rm`."""
    yield subject
    yield from _spellings(subject.split(" "))
    program, _, rest = subject.partition(" ")
    if program.rpartition("/")[2] in _LAUNCHERS:
        for part in re.split(r"[;&|()`\n]", re.sub(r"""['"\\]""", "", rest)):
            words = part.split()
            for start in range(min(len(words), _LAUNCHER_WORDS)):
                yield from _spellings(words[start:])


def _spellings(words: list[str]) -> Iterator[str]:
    """Without the program's folder, and without options before a subcommand: `/bin/git -C x push` is `git push`."""
    program, arguments = words[0].rpartition("/")[2], words[1:]
    yield " ".join([program, *arguments])
    before = ""
    for index, word in enumerate(arguments[:_LAUNCHER_WORDS]):
        if not (word.startswith("-") or before.startswith("-")):
            return
        has_unknown_value = re.fullmatch(r"-\w+", word) and UNKNOWN in "".join(arguments[index + 1 : index + 2])
        if not has_unknown_value:  # the unknown word in `git -C … log` is no subcommand
            yield " ".join([program, *arguments[index + 1 :]])
        before = word
