"""Takes passwords and tokens out of text: those in a URL or a header, and those that the harness itself was given."""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from harness_host import HostView

MASK = "[secret withheld]"

# A bracket, a brace or a leading `$` marks a template, such as `${USER}:${PASSWORD}`.
_USER_PART = re.compile(
    r"""://(?P<user>[^\s/?#:"'`<>\[\]{}\\]*)(?::(?P<password>[^\s/?"'`<>\[\]{}\\]*))?@(?!sha256:)"""
)
_HEADER = re.compile(r"(?i)(authorization: (?:basic|bearer|token) )([\w.~+/-]+=*)")
_STAND_IN = re.compile(
    r"(?i)(my|your|db|test)?[_-]?(pass|pwd|passw(or)?d|secret|token|postgres|root|admin|guest|user|test|example)\d?"
    r"|changeme|x-oauth-basic|\$[A-Z_]+|%(\(\w+\))?s|[x*.]+|.{0,3}"
)
_SECRET_NAME = re.compile(r"(?i)(key|token|secret|password|authorization)$")
_SHORTEST_KEY = 12  # a shorter value may be an ordinary word elsewhere


def _is_token(word: str) -> bool:
    """Whether the word is too long and mixed to be a person's name or a stand-in such as `YOUR_TOKEN`."""
    return len(word) >= _SHORTEST_KEY and bool(re.search(r"\d|[a-z][A-Z].*[a-z][A-Z]|^(gh[pousr]_|glpat-)", word))


def mask(text: str, keys: Collection[str] = (), *, but_for: str = "") -> str:
    """The text with a marker for each credential. One that is also in `but_for` stays."""

    def user_part(found: re.Match[str]) -> str:
        user, password = found["user"], found["password"] or ""
        is_secret = not (password == user or _STAND_IN.fullmatch(password)) or (_is_token(user) and "@" not in user)
        return f"://{MASK}@" if is_secret and found[0] not in but_for else found[0]

    def header(found: re.Match[str]) -> str:
        return found[1] + MASK if _is_token(found[2]) and found[2] not in but_for else found[0]

    if "@" in text:
        text = _USER_PART.sub(user_part, text)
    if "uthorization: " in text or "AUTHORIZATION: " in text:
        text = _HEADER.sub(header, text)
    for key in keys:
        text = text if key in but_for else text.replace(key, MASK)
    return text


def own_keys(host: HostView) -> list[str]:
    """The keys in the harness's environment and settings, longest first, since one may hold another."""
    sources: list[Mapping[str, Any]] = [os.environ, *(layer.values for layer in host.layers)]
    values = {value.strip().removeprefix("Bearer ") for source in sources for value in _secret_values(source)}
    return sorted((each for each in values if _is_token(each) and not re.search(r"\s|^[/~]", each)), key=len)[::-1]


def _secret_values(table: Mapping[str, Any]) -> Iterator[str]:
    for name, value in table.items():
        if isinstance(value, Mapping):
            yield from _secret_values(value)
        elif isinstance(value, str) and _SECRET_NAME.search(str(name).removesuffix("_variable")):
            yield os.environ.get(value, "") if name.endswith("_variable") else value
