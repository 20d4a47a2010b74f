"""The one dialect of path globs: that of .gitignore, with `{a,b}` as a choice.

A glob without a slash matches at any depth, and one with a slash starts at the root. `*` and `?` stay within one
name, `**` spans folders, and a leading `!` makes an exception. Globs run on RE2, so none can make a run hang.
"""

import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import lru_cache

_CHOICE = r"(?<!\\)\{([^{},]*(?:,[^{},]*)+)\}"
_MOST_CHOICES = 256
_TOKEN = (
    r"(?P<folders>(?<![^/])\*\*+/)|(?P<below>(?<=/)\*\*+$)|(?P<run>\*+)|(?P<one>\?)"
    r"|\[(?P<negated>[!^]?+)(?P<members>\]?+(?:\[:\w+:\]|\\.|[^\]\\]){0,200}+)\]|\\?(?P<literal>.)"
)
# In a name that is matched, NUL marks a folder.
_WILDCARDS = {"folders": "(?:.*/)?", "below": ".*", "run": r"[^/\x00]*", "one": r"[^/\x00]"}


class Globs:
    """Tests paths against a list of globs. Raises `ValueError` for a glob that is malformed.

    With `gitignore`, the globs are the lines of such a file: there are comments and no choices, and a malformed
    line matches nothing.
    """

    def __init__(self, globs: Iterable[str], *, ignore_case: bool = False, gitignore: bool = False) -> None:
        import re2  # type: ignore[import-untyped]

        options = re2.Options()
        options.log_errors, options.never_capture, options.dot_nl = False, True, True
        options.case_sensitive = not ignore_case
        self._set, self._is_exception = re2.Set.FullMatchSet(options), list[bool]()
        lines = [line for line in globs if not line.startswith("#")] if gitignore else _as_lines(globs)
        for line in lines:
            with suppress(re2.error):
                self._set.Add(_regex(line.removeprefix("!")))
                self._is_exception.append(line.startswith("!"))
                continue
            if not gitignore:
                raise ValueError(f"The glob {line!r} is malformed.")
        self._set.Compile()

    def matches(self, path: str) -> bool:
        """Whether the file, or a folder that holds it, is matched. The nearest match decides."""
        name = path.removeprefix("/")
        while name:
            if (verdict := self.verdict(name)) is not None:
                return verdict
            folder, slash, _ = name.removesuffix("/").rpartition("/")
            name = folder + slash
        return False

    def verdict(self, name: str) -> bool | None:
        """What the last glob that matches this very entry says, or `None`. A folder's name ends in a slash."""
        marked = name[:-1] + "\0" if name.endswith("/") else name
        found = self._set.Match(marked.encode(errors="replace"))
        return not self._is_exception[max(found)] if found else None


@lru_cache(maxsize=512)
def compiled(globs: tuple[str, ...]) -> Globs:
    """Globs for rules. Case is ignored, as some file systems ignore it."""
    return Globs(globs, ignore_case=True)


def refuse_malformed(globs: Collection[str]) -> None:
    """Raise as `Globs` would. Only a class or a choice can be at fault, so most globs need not load RE2 for this."""
    if any("[" in glob or "{" in glob for glob in globs):
        compiled(tuple(globs))


@lru_cache(maxsize=4096)
def name_matches(name: str, glob: str) -> bool:
    """Whether a tool's name matches a glob, which has the same wildcards and choices as one for paths."""
    return any(fnmatchcase(name, choice) for choice in _choices(glob))


def _as_lines(globs: Iterable[str]) -> list[str]:
    lines = [line for glob in globs for line in _choices(re.sub(r"^(!?)\./", r"\1/", glob))]
    # An exception needs something to be an exception to.
    return ["*", *lines] if lines and lines[0].startswith("!") else lines


def _choices(glob: str) -> list[str]:
    done, waiting = [], [glob]
    while waiting:
        each = waiting.pop()
        if choice := re.search(_CHOICE, each):
            waiting += (each.replace(choice[0], option, 1) for option in choice[1].split(","))
        else:
            done.append(each)
        if len(done) + len(waiting) > _MOST_CHOICES:
            raise ValueError(f"The glob has more than {_MOST_CHOICES} choices.")
    return done


def _regex(line: str) -> str:
    glob = line.rstrip(" ")
    if glob.endswith("\\"):  # an escaped space is kept
        glob += " "
    stem = glob.removesuffix("/")
    if not stem:
        return ".*" if glob else r"\x00"
    regex = re.sub(_TOKEN, _translated, stem.removeprefix("/") if "/" in stem else f"**/{stem}")
    return regex + (r"\x00" if glob.endswith("/") else r"\x00?")


def _translated(token: re.Match[str]) -> str:
    if token.lastgroup == "members":
        return f"[^{token['members']}/\\x00]" if token["negated"] else f"[{token['members']}]"
    return _WILDCARDS.get(token.lastgroup or "") or re.escape(token["literal"])
