"""`{{name}}` and `{{name.field}}` in a step's arguments."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from harness_host.core.util.text import as_text

_REFERENCE = re.compile(r"\{\{\s*(\w+(?:\.[\w-]+)*)\s*\}\}")


def names_in(template: Any) -> Iterator[str]:
    return (path.partition(".")[0] for path in _REFERENCE.findall(as_text(template)))


def fill(template: Any, values: Mapping[str, Any], *, strict: bool = True) -> Any:
    """A reference that is a whole string keeps its value's type. Raises `LookupError` for one that has no value.

    Unless `strict`, braces around a name that is not in `values` are ordinary text.
    """

    def value_of(match: re.Match[str]) -> Any:
        keys, value = match[1].split("."), values
        if keys[0] not in values and not strict:
            return match[0]
        try:
            for key in keys:
                value = value[int(key)] if isinstance(value, list) else value[key]
        except (LookupError, TypeError, ValueError):
            raise LookupError(f"There is no value for {match[0]}.") from None
        return value

    if isinstance(template, dict):
        return {key: fill(item, values, strict=strict) for key, item in template.items()}
    if isinstance(template, list):
        return [fill(item, values, strict=strict) for item in template]
    if not isinstance(template, str):
        return template
    if whole := _REFERENCE.fullmatch(template):
        return value_of(whole)
    return _REFERENCE.sub(lambda match: as_text(value_of(match)), template)
