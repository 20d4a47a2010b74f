"""Declared rules that look at one value: a pattern or a JSON Schema."""

import json
import re
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from pathlib import Path, PurePath
from typing import Any

from harness_host import Check, SetupError, Unchecked, Verdict, as_text, from_json, json_values, shorten, to_json
from harness_plugin_kit.declaration import Declaration
from harness_plugin_kit.declared import DeclaredRule, structured

_LISTED = 20


def _value(rule: DeclaredRule, check: Check) -> Any:
    if check.on == "file":
        return check.content.decode(json.detect_encoding(check.content), "replace")
    value = structured(check.value) if check.on == "tool_result" else check.value
    if key := rule.declaration.field:
        return value.get(key) if isinstance(value, dict) else None
    # A pattern also sees the keys and the syntax of a result that is text.
    return check.value if isinstance(rule, PatternRule) else value


def _lacks_field(rule: DeclaredRule, check: Check) -> bool:
    key, value = rule.declaration.field, structured(check.value)
    return key is not None and not (isinstance(value, dict) and key in value)


class PatternRule(DeclaredRule):
    """`require` and `forbid`."""

    @property
    def pattern(self) -> dict[str, Any] | None:
        """The rule as data, with which a hook can judge a call without loading any plugin."""
        declared = self.declaration
        regex, must_match = declared.require or declared.forbid, bool(declared.require)
        message = declared.message.strip() or f"It must {'' if must_match else 'not '}match the pattern {regex}"
        data = {"regex": regex, "must_match": must_match, "field": declared.field}
        return None if declared.when else data | {"message": message if declared.level == "fail" else None}

    def check(self, check: Check) -> list[Verdict]:
        source = self.declaration.require or self.declaration.forbid or ""
        pattern, value = re.compile(source, re.MULTILINE), _value(self, check)
        if self.declaration.forbid and check.on == "tool_result" and _lacks_field(self, check):
            return [Unchecked(f"The result has no key {self.declaration.field!r}.")]
        texts = [re.sub(r"\r\n?", "\n", text) for text in _texts(value)]
        matching = [text for text in texts if pattern.search(text)]
        if not matching and check.on == "file" and "\ufffd" in value and not source.isascii():
            return [Unchecked("The file is not UTF-8, so the pattern cannot be looked for. Save it as UTF-8.")]
        # What matched is not repeated: it may be the very thing that must not spread.
        detail = "" if self.declaration.message else f"It must {'not ' if matching else ''}match the pattern {source}"
        if self.declaration.require:
            return [] if matching else [self.refusal(detail)]
        if not (matching and check.on == "file"):
            return [self.refusal(detail)] if matching else []
        lines = list(islice(_lines_matching(pattern, texts[0]), _LISTED + 1))
        more = [self.refusal("There are more further on.")] if len(lines) > _LISTED else []
        return [self.refusal(detail, f"line {line}") for line in lines[:_LISTED]] + more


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


class SchemaRule(DeclaredRule):
    """`schema`, whose path starts from `folder`."""

    def __init__(self, name: str, declaration: Declaration, folder: Path) -> None:
        super().__init__(name, declaration)
        self._schema: Any = declaration.json_schema
        try:
            if isinstance(self._schema, str):
                self._schema = json.loads((folder / self._schema).read_bytes())
        except (OSError, ValueError) as error:
            raise SetupError(f"Rule {name} has no valid schema: {error}.") from None

    def compile(self) -> None:
        super().compile()
        _ = self._validator

    @cached_property
    def _validator(self) -> Any:
        from jsonschema import Draft202012Validator, SchemaError, validators
        from referencing import Registry

        try:
            kind = validators.validator_for(self._schema, Draft202012Validator)
            kind.check_schema(self._schema)
        except (TypeError, SchemaError) as error:
            raise SetupError(f"Rule {self.name} has no valid schema: {getattr(error, 'message', error)}.") from None
        # The empty registry keeps a `$ref` from fetching a URL.
        return kind(self._schema, registry=Registry(), format_checker=kind.FORMAT_CHECKER)

    def check(self, check: Check) -> list[Verdict]:
        try:
            documents = self._documents(check)
        except (ValueError, RecursionError) as error:
            return [self.refusal(f"It does not parse: {shorten(str(error), 300)}")]
        faults = (
            self.refusal(f"{_brief(error.message)}.", ", ".join(filter(None, (where, error.json_path))))
            for where, document in documents.items()
            for error in self._validator.iter_errors(document)
        )
        return list(islice(faults, _LISTED))

    def _documents(self, check: Check) -> dict[str, Any]:
        value = _value(self, check)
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
    import tomllib

    if suffix == ".toml":
        return {"": from_json(to_json(tomllib.loads(text)))}
    if suffix in (".yaml", ".yml"):
        import yaml

        try:
            documents = from_json(to_json(list(yaml.safe_load_all(text)))) or [None]
        except (yaml.YAMLError, TypeError) as error:
            raise ValueError(error) from None
        return {f"document {number}" if len(documents) > 1 else "": each for number, each in enumerate(documents, 1)}
    if suffix not in (".jsonl", ".ndjson"):
        return {"": _strict_json(text)}
    lines: dict[str, Any] = {}
    for number, line in enumerate(text.split("\n"), 1):
        try:
            lines |= {f"line {number}": _strict_json(line)} if line.strip() else {}
        except json.JSONDecodeError as error:
            raise ValueError(f"{error.msg}: line {number} column {error.colno}") from None
    return lines
