"""Whether a file parses, and whether it holds conflict markers."""

import json
import re
import sys
import warnings
from collections.abc import Callable
from pathlib import PurePosixPath

from harness_host import Fail, Unchecked

_SOURCE_NAME = "<checked>"
_LARGEST_PARSED = 20_000_000  # bytes; parsing takes many times a file's size in memory
_DEEPEST_YAML = 500  # the parser's time grows with the square of the depth
# Syntax that the project's Python may know although this one does not, by the version that brought it.
_NEWER_PYTHON = {
    (3, 12): r"^\s*(type\s+\w+.*=|((async\s+)?def|class)\s+\w+\[)"
    r"|\b[fF][rR]?(?P<q>[\"'])(?:(?!(?P=q)).)*\{[^}]*((?P=q)|\\).*\}",
    (3, 13): r"^\s*(type|(async\s+)?def|class)\s+\w+\[[^\]]*=",
    (3, 14): r"\b[tT][rR]?[\"']|^\s*except\*?\s+[\w.]+(\s*,\s*[\w.]+)+:",
}
_ALLOWS_COMMENTS = (
    r"(^|/)(([jt]sconfig|\.?eslintrc|\.?devcontainer|deno|biome|turbo|typedoc|appsettings)[^/]*|\.vscode/.*)$|\.jsonc$"
)
_STRING = r'("(?:[^"\\\n]|\\.)*"?)'
_COMMENT = _STRING + r"|//.*|/\*(?s:.*?)(?:\*/|\Z)"
_TRAILING_COMMA = _STRING + r"|,(?=\s*[\]}])"
_TEMPLATE = rb"(?<!\$)\{\{|\{%|<%"
_MARKER_OR_FENCE = rb"(?m)^(?:\xef\xbb\xbf)?(?:(<{7}|>{7})(?: .*)?|[ \t]*(?:```|~~~).*)\r?$"


def _python(path: str, content: bytes) -> Fail | Unchecked | None:
    warnings.filterwarnings("ignore", module=_SOURCE_NAME)  # such as for an odd escape, which is not ours to report
    try:
        compile(content, _SOURCE_NAME, "exec", dont_inherit=True)  # `ast.parse` accepts `return` outside a function
    except SyntaxError as error:
        place, line = f"line {error.lineno or 1}", (error.text or "")[:500]
        if any(sys.version_info < since and re.search(form, line) for since, form in _NEWER_PYTHON.items()):
            return Unchecked("It seems to be for a newer Python than the one that runs the harness.", place)
        return Fail(f"It is not valid Python: {error.msg}.", place)
    return None


def _json(path: str, content: bytes) -> Fail | None:
    text = content.decode(json.detect_encoding(content))
    if re.search(_ALLOWS_COMMENTS, path.lower()):
        for pattern in (_COMMENT, _TRAILING_COMMA):
            text = re.sub(pattern, lambda match: match[1] or " " + "\n" * match[0].count("\n"), text)
    try:
        json.loads(text, parse_int=str, parse_constant=_no_constant)
    except json.JSONDecodeError as error:
        return Fail(f"It is not valid JSON: {error.msg}.", f"line {error.lineno}")
    return None


def _no_constant(name: str) -> None:
    raise ValueError(f"JSON has no {name}")


def _toml(path: str, content: bytes) -> Fail | None:
    import tomllib

    try:
        tomllib.loads(content.decode("utf-8-sig"))
    except tomllib.TOMLDecodeError as error:
        cause, _, place = str(error).removesuffix(")").rpartition(" (at ")
        return Fail(f"It is not valid TOML: {cause}.", place)
    return None


def _yaml(path: str, content: bytes) -> Fail | Unchecked | None:
    import yaml

    try:
        depth = 0
        # Only events: tags such as !Ref are the project's own business, and no alias is expanded.
        for event in yaml.parse(content, getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > _DEEPEST_YAML:
                raise RecursionError
    except yaml.YAMLError as error:
        if "nesting depth" in str(error):  # a newer libyaml has a limit of its own
            raise RecursionError from None
        if re.search(_TEMPLATE, content):
            return Unchecked("It seems to be a template, which is YAML only once it is filled in.")
        if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
            return Fail(f"It is not valid YAML: {error.problem}.", f"line {error.problem_mark.line + 1}")
        return Fail(f"It is not valid YAML: {str(error).splitlines()[0]}.")
    return None


PARSERS: dict[str, Callable[[str, bytes], Fail | Unchecked | None]] = {
    **dict.fromkeys((".py", ".pyi"), _python),
    **dict.fromkeys((".json", ".jsonc", ".ipynb"), _json),
    **dict.fromkeys((".yaml", ".yml"), _yaml),
    ".toml": _toml,
}


def parse_fault(path: str, content: bytes) -> Fail | Unchecked | None:
    """Why the file does not parse, if it is of a kind that can be parsed."""
    parser = PARSERS.get(PurePosixPath(path).suffix.lower())
    if parser and len(content) > _LARGEST_PARSED:
        return Unchecked(f"It has more than {_LARGEST_PARSED:,} bytes, so it was not parsed.")
    try:
        return parser(path, content) if parser else None
    except (RecursionError, MemoryError):
        return Unchecked("It is nested too deeply to parse.")
    except UnicodeDecodeError as error:
        return Fail("It is not UTF-8 text.", f"byte {error.start}")
    except ValueError as error:
        return Fail(f"It does not parse: {error}.")


def may_have_marker(content: bytes) -> bool:
    """Much quicker than `conflict_fault`."""
    return b"<<<<<<<" in content or b">>>>>>>" in content


def conflict_fault(path: str, content: bytes) -> Fail | None:
    """A row of `=` alone proves nothing: it underlines headings. In Markdown, a code block may show a conflict."""
    if b"\0" in content[:8000] or not may_have_marker(content):
        return None
    is_example = False
    for match in re.finditer(_MARKER_OR_FENCE, content):
        if not match[1]:
            is_example = not is_example and path.lower().endswith((".md", ".mdx"))
        elif not is_example:
            line = content.count(b"\n", 0, match.start()) + 1
            return Fail(f"It has the conflict marker {match[1].decode()}. Resolve the conflict.", f"line {line}")
    return None
