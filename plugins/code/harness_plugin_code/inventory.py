"""What tests a project has and how they are configured, and how one such inventory falls short of another."""

import configparser
import json
import re
import tomllib
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

from harness_host import digest
from harness_plugin_code.tree import Tree

Inventory = dict[str, dict[str, Any]]  # `tests` and `config`, each by path; plain JSON

_NAMED = 5
_QUOTED = r""""(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'"""
_STRING = r""""(?:[^"\\\n]|\\.)*"?|'(?:[^'\\\n]|\\.)*'?"""  # may be left open: failing would take quadratic time
# The first group is kept as it is, and the rest is dropped: a test that is commented out is gone.
_HASH_COMMENTS = rf"""\"\"\"(?s:.*?)(?:\"\"\"|\Z)|'''(?s:.*?)(?:'''|\Z)|({_STRING})|#.*"""
_SLASH_COMMENTS = rf"({_STRING}|`[^`]*`)|//.*|/\*(?s:.*?)(?:\*/|\Z)"


@dataclass(frozen=True)
class _Dialect:
    """Regular expressions. The last group of `test` is the test's name."""

    files: str
    test: str
    skip: str
    assertion: str
    comments: str = _SLASH_COMMENTS


_DIALECTS = (
    _Dialect(
        r"(^|/)(test_?[^/]*|[^/]*_test)\.py$",
        r"^[ \t]*(?:(?:async )?def (test\w*)|class (Test\w*|\w+(?=\([\w., ]*TestCase)))",
        r"(?:[.@]|^[ \t]*)(?:skip|skipif|skipIf|skipUnless|skipTest|xfail|importorskip|expectedFailure)\b"
        r"|\bSkipTest\b|\b__test__\b|\b(?:pytest\.exit|os\._exit)\b",
        r"\bassert(?![ (]*(?:True|1)[ )]*$)|\bpytest\.(?:raises|warns|fail)\b",
        _HASH_COMMENTS,
    ),
    _Dialect(
        r"([._-](test|spec)|(^|/)(test(-[^/]*)?|(tests?|__tests__)/.*))\.[cm]?[jt]sx?$",
        rf"(?<![.\w])[xf]?(?:it|test)(?:\.\w+)*\s*\(\s*({_QUOTED}|`[^`]*`)",
        r"\.(?:skip|skipIf|only|todo|fails|failing|fixme)\b|\b(?:x(?:it|test|describe)|f(?:it|describe))\("
        r"|\b(?:skip|todo|only)\s*:\s*(?:true|['\"])|\bprocess\.exit\(0?\)",
        r"\b(?:expect|assert)\s*[.(]|\.should\b",
    ),
    _Dialect(
        r"_test\.go$", r"^func (Test\w*)", r"\.Skip(?:f|Now)?\(", r"\.(?:Error|Fatal|Fail)|\b(?:assert|require)\."
    ),
    _Dialect(
        r"\.rs$",
        r"#\[(?:\w+::)?test\b[^{]{0,300}?\bfn (\w+)",
        r"#\[ignore",
        r"\bassert\w*!",
        r'("(?:[^"\\]|\\.)*")|//.*',
    ),
    _Dialect(
        r"(Tests?|IT)\.(java|kt|cs)$",
        r"(?:@(?:Parameterized)?Test|\[(?:Test|Fact|Theory))[^{]{0,300}?\b(?:void|fun|Task) (\w+)",
        r"@Disabled|@Ignore|\[Ignore|\bSkip *=",
        r"\b[aA]ssert",
    ),
)


def _ini(text: str) -> Any:
    parser = configparser.RawConfigParser()
    parser.read_string(text)
    return {name: dict(parser[name]) for name in parser.sections() if re.search(r"pytest|^testenv", name)}


def _package(text: str) -> Any:
    package = json.loads(text)
    scripts = {name: line for name, line in package.get("scripts", {}).items() if re.match(r"(pre|post)?test", name)}
    return scripts | {key: package[key] for key in ("jest", "mocha", "ava", "vitest") if key in package}


def _conftest(text: str) -> Any:
    """What can change which tests run or how they end. Plain fixtures cannot, and are added all the time."""
    blocks = re.split(r"\n(?=[^\s)\]}])", re.sub(_HASH_COMMENTS, r"\1", text))
    telling = r"pytest_\w+|collect_ignore|autouse|\b(skip|xfail|importorskip|_?exit)\b"
    return [block.split() for block in blocks if re.search(telling, block) and not block.startswith("import ")]


# For each kind of file, the part of it that configures tests.
_CONFIGS: dict[str, Callable[[str], Any]] = {
    r"pyproject\.toml": lambda text: tomllib.loads(text).get("tool", {}).get("pytest"),
    r"setup\.cfg|tox\.ini": _ini,
    r"package\.json": _package,
    r"conftest\.py": _conftest,
    r"(GNUm|M|m)akefile": lambda text: re.findall(r"^(?:test|check)\s*:.*(?:\n\t.*)*", text, re.MULTILINE),
    r"\.?pytest\.(ini|toml|py)|sitecustomize\.py|(jest|vitest|playwright)\.config\.\w+|\.mocharc\.\w+": str.split,
}


def take(tree: Tree) -> Inventory:
    tests: dict[str, Any] = {}
    config: dict[str, Any] = {}
    for path in tree.files:
        if dialect := next((each for each in _DIALECTS if re.search(each.files, path)), None):
            found = _tests_in(re.sub(dialect.comments, r"\1", tree.text(path)), dialect)
            tests |= {path: found} if found["names"] or (found["assertions"] and not path.endswith(".rs")) else {}
        for name, part_of in _CONFIGS.items():
            if re.fullmatch(name, PurePosixPath(path).name) and (part := _tried(part_of, tree.text(path))):
                config[path] = digest(json.dumps(part, sort_keys=True, default=str))
    return {"tests": tests, "config": config}


def _tests_in(code: str, dialect: _Dialect) -> dict[str, Any]:
    names = [match[match.lastindex or 0].strip("'\"`") for match in re.finditer(dialect.test, code, re.MULTILINE)]
    skips, assertions = (len(re.findall(form, code, re.MULTILINE)) for form in (dialect.skip, dialect.assertion))
    return {"names": names, "skips": skips, "assertions": assertions}


def _tried(part_of: Callable[[str], Any], text: str) -> Any:
    try:
        return part_of(text)
    except (ValueError, TypeError, AttributeError, RecursionError, configparser.Error):
        return text


def shortfalls(before: Inventory, now: Inventory) -> Iterator[str]:
    """Tests may be added, and moved between files. A project that had none has nothing to lose."""
    if not (old := before["tests"]):
        return
    new = now["tests"]
    left = _placed(old) - _placed(new)
    arrived = _placed(new) - _placed(old)
    gone = Counter(name for _, name in left.elements()) - Counter(name for _, name in arrived.elements())
    if deleted := [f"{name} ({path})" for path, name in left if name in gone]:
        yield f"tests were deleted or renamed: {_listed(deleted)}"
    moved = {name for _, name in left}
    heirs = {*old, *(path for path, name in arrived if name in moved)}
    for key, sign, what in (("skips", 1, "tests are newly skipped"), ("assertions", -1, "assertions were removed")):
        worse = {path: sign * (new.get(path, {}).get(key, 0) - old.get(path, {}).get(key, 0)) for path in heirs}
        if sum(worse.values()) > 0 and not (deleted and key == "assertions"):
            yield f"{what} in {_listed(sorted(path for path in heirs if worse[path] > 0))}"
    if changed := sorted({path for path, _ in before["config"].items() ^ now["config"].items()}):
        yield f"the tests' configuration changed in {_listed(changed)}"


def _placed(tests: dict[str, Any]) -> Counter[tuple[str, str]]:
    return Counter((path, name) for path, found in tests.items() for name in found["names"])


def _listed(items: list[str]) -> str:
    return ", ".join(items[:_NAMED]) + (f" and {len(items) - _NAMED} more" if len(items) > _NAMED else "")
