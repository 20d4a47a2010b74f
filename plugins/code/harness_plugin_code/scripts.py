"""The project's own scripts that a command runs, directly or through other scripts."""

import posixpath
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from harness_plugin_code.configuration import MAKEFILES, make_rules, npm_scripts
from harness_plugin_code.project import is_test_file

_SHELLS = r"(ba|da|z|k)?sh|source|\."
_INTERPRETERS = rf"{_SHELLS}|python[\d.]*|node|tsx|ts-node|deno|ruby|perl|php|Rscript"
_PREFIXES = (
    r"\w+=.*|-.*|\d+[sm]?|env|exec|time|timeout|nice|command|uvx?|poetry|pdm|pipenv|bundle|run|npx"
    r"|if|then|else|do|while|!|\{"
)
_TASK_FILES = {  # what a task runner reads, although the command does not name it
    "just": ("justfile", "Justfile", ".justfile"),
    "nox": ("noxfile.py",),
    "task": ("Taskfile.yml", "Taskfile.yaml"),
    "rake": ("Rakefile",),
    "invoke": ("tasks.py",),
}


class Scripts:
    """Follows commands into the files that they run.

    `parts` has, for each such file, the part that matters. `programs` has the names that are looked up on `PATH`.
    """

    def __init__(self, commands: Iterable[str], read: Callable[[str], str | None]) -> None:
        self.parts: dict[str, list[Any]] = {}
        self.programs: set[str] = set()
        self._read = read
        for command in commands:
            self._follow(command, "")

    def _follow(self, line: str, folder: str, beside: str = "") -> None:
        for program, *arguments in _simple_commands(line):
            name, operands = posixpath.basename(program), [each for each in arguments if not each.startswith("-")]
            if "/" in program:
                self._script(program, folder, beside)
            else:
                self.programs.add(name)
            for path in _TASK_FILES.get(name, ()):
                self._script(path, folder, beside, is_shell=True)
            if name == "cd" and operands:
                folder = beside if "$" in operands[0] else posixpath.join(folder, operands[0])
            elif name == "make":
                self._make([each for each in operands if "=" not in each], folder)
            elif name in ("npm", "pnpm", "yarn", "bun"):
                self._npm(operands, folder)
            elif re.fullmatch(_INTERPRETERS, name) and operands:
                options = arguments[: arguments.index(operands[0])]
                if "-m" in options:
                    for ending in (".py", "/__main__.py"):
                        self._script(operands[0].replace(".", "/") + ending, folder, beside)
                elif re.fullmatch(_SHELLS, name) and any(re.fullmatch(r"-[a-z]*c", each) for each in options):
                    self._follow(" ".join(operands), folder, beside)
                else:
                    self._script(operands[0], folder, beside, is_shell=bool(re.fullmatch(_SHELLS, name)))

    def _script(self, given: str, folder: str, beside: str, *, is_shell: bool = False) -> None:
        # "$DIR/x.sh" most often means the folder of the script that says so.
        path = posixpath.join(beside, given.partition("/")[2]) if given[0] in "$/" else posixpath.join(folder, given)
        path = posixpath.normpath(given if given[0] == "/" and self._read(given) is not None else path)
        text = self._read(path)
        is_compared_as_test = is_test_file(path)  # so that tests can be added to it
        if text is None or "\0" in text or is_compared_as_test or not self._add(path, text):
            return
        if is_shell or path.endswith(".sh") or re.match(r"#!.*sh\b", text):
            self._follow(re.sub(r"(?m)^\s*#.*", "", text), folder, posixpath.dirname(path))

    def _make(self, targets: list[str], folder: str) -> None:
        for path in (posixpath.normpath(posixpath.join(folder, name)) for name in MAKEFILES):
            if (text := self._read(path)) is not None:
                if self._add(path, rules := make_rules(text, targets)):
                    self._follow("\n".join(re.findall(r"(?m)^\t[@+-]*(.*)", "\n".join(rules))), folder)
                return

    def _npm(self, names: list[str], folder: str) -> None:
        path = posixpath.normpath(posixpath.join(folder, "package.json"))
        if (scripts := npm_scripts(self._read(path) or "", names)) and self._add(path, scripts):
            self._follow("\n".join(scripts.values()), folder)

    def _add(self, path: str, part: Any) -> bool:
        parts = self.parts.setdefault(path, [])
        if is_new := part not in parts:
            parts.append(part)
        return is_new


def _simple_commands(line: str) -> Iterator[list[str]]:
    """Roughly: quotes are dropped, so a quoted command counts too."""
    line = re.sub(r"\$\(dirname [^)]*\)", "$DIR", line.replace("\\\n", " "))
    line = re.sub(r"\$[({]PYTHON\w*[)}]|\$PYTHON\w*", "python", line)
    for part in re.split(r"[;&|\n()`]", re.sub(r"[\"']", "", line)):
        words = part.split()
        while words and re.fullmatch(_PREFIXES, words[0]):
            del words[0]
        if words:
            yield words
