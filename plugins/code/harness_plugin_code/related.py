"""Ranks test files by how likely a change is to break them."""

import ast
import re
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate
from pathlib import Path, PurePosixPath

from harness_host import Change
from harness_plugin_code import project

_MOST_FILES_READ = 5000
_FEW = 12  # a name that more test files mention than this says little about any of them


def rank(
    root: Path, files: Sequence[str], tests: Sequence[str], changes: Sequence[Change]
) -> tuple[list[str], list[str]]:
    """The tests that are related to the changes, and the others. Each list starts with the likeliest to break."""
    paths = {change.path for change in changes}
    subjects = {_subject(path) for path in paths}
    names = {name for change in changes[:_MOST_FILES_READ] for name in _changed_names(change)} | subjects
    folders = {folder for path in paths for folder in _folders_of(path)}

    def nearness(path: str) -> int:
        return len(folders.intersection(_folders_of(path)))

    def words_in(some: Sequence[str]) -> dict[str, set[str]]:
        nearest = sorted(some, key=nearness, reverse=True)[:_MOST_FILES_READ]
        return {path: names.intersection(re.findall(r"\w+", project.read(root, path) or "")) for path in nearest}

    mentioned = words_in(tests)
    spread = Counter(name for found in mentioned.values() for name in found)
    sources = [path for path in files if project.language_of(path) and not project.is_test_file(path)]
    callers = {_subject(path) for path, found in words_in(sources).items() if found}

    def score(test: str) -> float:
        is_own = test in paths or _subject(test) in subjects
        rarity = sum(_FEW / spread[name] for name in mentioned.get(test, ()) if spread[name] <= _FEW)
        hints = (_subject(test) in callers) + bool(mentioned.get(test)) + min(nearness(test), 9) / 10
        return 100 * is_own + rarity + hints / 3  # hints alone stay below 1

    scores = {test: score(test) for test in tests}
    ordered = sorted(tests, key=lambda test: -scores[test])
    return [test for test in ordered if scores[test] >= 1], [test for test in ordered if scores[test] < 1]


def _folders_of(path: str) -> Iterator[str]:
    return accumulate(f"{name}/" for name in path.split("/")[:-1])


def _subject(path: str) -> str:
    """What a file is about: "calc" for calc.py, calc/index.js and test_calc.py alike."""
    file = PurePosixPath(path)
    stem = re.sub(r"^test[_-]|[_-](?:test|spec)$", "", file.name.lstrip(".").partition(".")[0])
    return file.parent.name if stem in ("__init__", "index", "mod", "tests") and file.parent.name else stem


def _changed_names(change: Change) -> set[str]:
    """The functions, classes and constants of a Python module that differ."""
    if not change.path.endswith(".py") or project.is_test_file(change.path):
        return set()
    try:
        with warnings.catch_warnings(action="ignore"):
            old, new = ({*_definitions(ast.parse(content or b"").body)} for content in (change.old, change.new))
    except (SyntaxError, ValueError, RecursionError):
        return set()
    return {name for name, _ in old ^ new if not name.startswith("__")}


def _definitions(body: Sequence[ast.stmt]) -> Iterator[tuple[str, str]]:
    for node in body:
        match node:
            case ast.ClassDef(name=name):
                yield name, ast.dump(node)
                yield from _definitions(node.body)
            case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) | ast.Assign([ast.Name(name)]):
                yield name, ast.dump(node)
