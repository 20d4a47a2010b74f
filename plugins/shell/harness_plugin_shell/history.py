"""Keeps hidden files out of what git prints. The sandbox hides a file, but not the copies that were committed."""

import re
from collections.abc import Callable
from functools import cache

_WITHHELD = "[The sandbox withheld the text of {}, which is secret or denied.]"
_GIT = r"\bgit(?: -[Cc] \S+| --\S+| -P)* "
_PRINTS_A_FILE, _SEARCHES = re.compile(_GIT + "(show|cat-file|blame|annotate) "), re.compile(_GIT + "grep ")
_PRINTS_SETTINGS = re.compile(_GIT + r"(remote|config)\b|\.git/config\b")
_CREDENTIAL = re.compile(r"(https?://)[^/\s@]+(?=@)|(authorization: \w+ )\S+", re.IGNORECASE)
_PATCH = re.compile(
    r'^diff --(?:git|cc) "?(?:\w/)?(?P<old>.{1,500}?)"?(?: "?\w/(?P<new>.{1,500}?)"?)?\n(?:(?!diff --|@@).*\n){0,8}'
    r"(?P<hunks>@@.*(?:\n[-+@ \\].*)*)",
    re.MULTILINE,
)
_HIT = re.compile(r"^([^\s:][^:\n]{0,300}):(?:([^:\n]{1,300}):)?.*", re.MULTILINE)  # PATH:TEXT or REVISION:PATH:TEXT


def without_hidden_files(output: str, subjects: list[str], is_hidden: Callable[[str], bool]) -> str:
    """The output of these commands, without the patches, search hits and contents of hidden files. It blocks."""
    is_hidden = cache(is_hidden)
    searched = {word for each in filter(_SEARCHES.search, subjects) for word in each.partition(" -- ")[0].split()}

    def first_hidden(*names: str | None) -> str | None:
        return next((name for name in names if name and is_hidden(name)), None)

    def patch(found: re.Match[str]) -> str:
        name = first_hidden(found["old"], found["new"])
        return found[0].removesuffix(found["hunks"]) + _WITHHELD.format(name) if name else found[0]

    def hit(found: re.Match[str]) -> str:
        name = first_hidden(found[1], found[2] if found[1] in searched else None)  # a revision is among the arguments
        return _WITHHELD.format(name) if name else found[0]

    words = (word for each in filter(_PRINTS_A_FILE.search, subjects) for word in each.split()[2:])
    if named := first_hidden(*(word.strip("'").rpartition(":")[2] for word in words if not word.startswith("-"))):
        return _WITHHELD.format(named)
    if any(map(_PRINTS_SETTINGS.search, subjects)):  # a remote's address or header may hold a token
        output = _CREDENTIAL.sub(r"\1\2[withheld]", output)
    output = _PATCH.sub(patch, output)
    return _HIT.sub(hit, output) if searched else output
