"""Rules without Python: a pattern, a JSON Schema or a command."""

import json
import re
import shlex
import tomllib
from collections.abc import Iterator
from itertools import islice
from pathlib import Path, PurePath
from typing import Any

from pydantic import ValidationError

from harness_host import (
    Ask,
    Check,
    Fail,
    Rule,
    Session,
    SetupError,
    Unchecked,
    Verdict,
    as_text,
    from_json,
    json_values,
    shorten,
    suggest,
    to_json,
)
from harness_plugin_kit.declaration import Declaration

_LISTED = 20
_OUTPUT_CHARACTERS = 4000
_CLEAN_UP_SECONDS = 30


def rules_from(file: Path) -> list[Rule]:
    """The rules of a pack's TOML file, which has one table for each."""
    try:
        tables = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise SetupError(f"Cannot read {file}: {error}.") from None
    rules = []
    for name, table in tables.items():
        try:
            rules.append(declared_rule(name, Declaration.model_validate(table), file.parent))
        except ValidationError as error:
            first = error.errors()[0]
            problem = first["msg"].removeprefix("Value error, ") + "."
            if first["type"] == "extra_forbidden":
                keys = (info.alias or key for key, info in Declaration.model_fields.items())
                problem = f"no such key. {suggest(str(first['loc'][0]), keys)}"
            raise SetupError(f"In {file}, {'.'.join(map(str, (name, *first['loc'])))}: {problem}") from None
    return rules


def declared_rule(name: str, declaration: Declaration, folder: Path) -> Rule:
    """A schema's path starts from `folder`."""
    if declaration.command:
        return _CommandRule(name, declaration)
    if declaration.json_schema is not None:
        return _SchemaRule(name, declaration, folder)
    return _PatternRule(name, declaration)


class _Declared(Rule):
    def __init__(self, name: str, declaration: Declaration) -> None:
        self.name, self.on, self._declaration = name, declaration.subject, declaration
        self.files, self.tools, self.timeout = declaration.files, declaration.tools, declaration.timeout
        self.enabled, self.level = declaration.enabled, "warn" if declaration.level == "warn" else "fail"
        self.root_only = self.on in ("task", "answer")  # a child's task and answer are not the run's
        key = declaration.field
        self.passes = [{key: example} if key else example for example in declaration.passes]
        self.fails = [{key: example} if key else example for example in declaration.fails]

    def _value(self, check: Check) -> Any:
        if check.on == "file":
            return check.content.decode(json.detect_encoding(check.content), "replace")
        if key := self._declaration.field:
            return check.value.get(key) if isinstance(check.value, dict) else None
        return check.value

    def _refusal(self, detail: str, place: str | None = None) -> Verdict:
        verdict = Ask if self._declaration.level == "ask" else Fail
        return verdict(f"{self._declaration.message} {detail}".strip(), place)


class _PatternRule(_Declared):
    def check(self, check: Check) -> list[Verdict]:
        source = self._declaration.require or self._declaration.forbid or ""
        pattern, value = re.compile(source, re.MULTILINE), self._value(check)
        texts = [re.sub(r"\r\n?", "\n", text) for text in _texts(value)]
        matching = [text for text in texts if pattern.search(text)]
        if not matching and check.on == "file" and "\ufffd" in value and not source.isascii():
            return [Unchecked("The file is not UTF-8, so the pattern cannot be looked for. Save it as UTF-8.")]
        # What matched is not repeated: it may be the very thing that must not spread.
        detail = "" if self._declaration.message else f"It must {'not ' * bool(matching)}match the pattern {source}"
        if self._declaration.require:
            return [] if matching else [self._refusal(detail)]
        if not (matching and check.on == "file"):
            return [self._refusal(detail)] if matching else []
        lines = list(islice(_lines_matching(pattern, texts[0]), _LISTED + 1))
        more = [self._refusal("There are more further on.")] * (len(lines) > _LISTED)
        return [self._refusal(detail, f"line {line}") for line in lines[:_LISTED]] + more


def _texts(value: Any) -> Iterator[str]:
    """Each value inside, as it is: in JSON, escapes would hide a quote or a line break from the pattern."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
    elif value is not None:
        yield as_text(value)


def _lines_matching(pattern: re.Pattern[str], text: str) -> Iterator[int]:
    line, position, last = 1, 0, 0
    for match in pattern.finditer(text):
        line, position = line + text.count("\n", position, match.start()), match.start()
        if line != last:
            yield (last := line)


class _SchemaRule(_Declared):
    def __init__(self, name: str, declaration: Declaration, folder: Path) -> None:
        from jsonschema import Draft202012Validator, SchemaError, validators
        from referencing import Registry

        super().__init__(name, declaration)
        schema: Any = declaration.json_schema
        try:
            if isinstance(schema, str):
                schema = json.loads((folder / schema).read_bytes())
            kind = validators.validator_for(schema, Draft202012Validator)
            kind.check_schema(schema)
        except (OSError, ValueError, TypeError, SchemaError) as error:
            raise SetupError(f"Rule {name} has no valid schema: {getattr(error, 'message', error)}.") from None
        # The empty registry keeps a `$ref` from fetching a URL.
        self._validator = kind(schema, registry=Registry(), format_checker=kind.FORMAT_CHECKER)

    def check(self, check: Check) -> list[Verdict]:
        try:
            documents = self._documents(check)
        except (ValueError, RecursionError) as error:
            return [self._refusal(f"It does not parse: {shorten(str(error), 300)}")]
        faults = (
            self._refusal(f"{_brief(error.message)}.", ", ".join(filter(None, (where, error.json_path))))
            for where, document in documents.items()
            for error in self._validator.iter_errors(document)
        )
        return list(islice(faults, _LISTED))

    def _documents(self, check: Check) -> dict[str, Any]:
        value = self._value(check)
        if check.on == "file":
            return _parsed(value, PurePath(check.path or "").suffix.lower())
        if check.on == "answer" and check.data is not None and not isinstance(check.data, str):
            return {"": check.data}
        if check.on in ("task", "answer"):  # a model may put prose or a code fence around its JSON
            return {"": found[0] if len(found := list(json_values(value))) == 1 else _strict_json(value)}
        return {"": value}


def _brief(message: str) -> str:
    """The validator begins with the whole value, and ends with what is wrong."""
    return message if len(message) <= 300 else f"{message[:100]} … {message[-200:]}"


def _strict_json(text: str) -> Any:
    def refuse(constant: str) -> None:
        raise ValueError(f"{constant} is not JSON")

    return json.loads(text, parse_constant=refuse)


def _parsed(text: str, suffix: str) -> dict[str, Any]:
    """A file's documents, by their place in it. Dates become text, as they are in JSON."""
    if suffix == ".toml":
        return {"": from_json(to_json(tomllib.loads(text)))}
    if suffix in (".yaml", ".yml"):
        import yaml

        try:
            documents = from_json(to_json(list(yaml.safe_load_all(text)))) or [None]
        except (yaml.YAMLError, TypeError) as error:
            raise ValueError(error) from None
        return {f"document {number}" * (len(documents) > 1): each for number, each in enumerate(documents, 1)}
    if suffix not in (".jsonl", ".ndjson"):
        return {"": _strict_json(text)}
    lines: dict[str, Any] = {}
    for number, line in enumerate(text.split("\n"), 1):
        try:
            lines |= {f"line {number}": _strict_json(line)} if line.strip() else {}
        except json.JSONDecodeError as error:
            raise ValueError(f"{error.msg}: line {number} column {error.colno}") from None
    return lines


class _CommandRule(_Declared):
    live, needs = True, ["executor"]

    def __init__(self, name: str, declaration: Declaration) -> None:
        super().__init__(name, declaration)
        self.timeout = declaration.timeout + _CLEAN_UP_SECONDS

    async def check(self, check: Check, session: Session) -> Verdict | None:
        assert session.executor and self._declaration.command
        path = check.path or ""
        command = self._declaration.command.replace("{file}", shlex.quote(f"./{path}" if path[:1] == "-" else path))
        result = await session.executor.run(command, timeout=self._declaration.timeout)
        if result.exit_code == 0:
            return None
        ending = "ran out of time" if result.exit_code is None else f"exited with {result.exit_code}"
        return self._refusal(f"`{command}` {ending}.\n{result.output.strip()[-_OUTPUT_CHARACTERS:]}")
