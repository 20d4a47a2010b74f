"""Finds passwords and tokens in text and in the harness's own settings, and masks them."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from pydantic import SecretStr

from harness_host.core.spec.host import Layer

SECRET_MASK = "[secret withheld]"

# The patterns are compiled on first use, since many runs need none.
# A bracket, a brace or a leading `$` marks a template, such as `${USER}:${PASSWORD}`.
_USER_PART = r"""://(?P<user>[^\s/?#:"'`<>\[\]{}\\]*)(?::(?P<password>[^\s/?"'`<>\[\]{}\\]*))?@(?!sha256:)"""
_HEADER = r"(?i)(authorization: (?:basic|bearer|token) )([\w.~+/-]+=*)"
_ASSIGNED = r"""(?i)(?:key|token|secret|pass(?:word|wd)?|pwd|auth)["']?[ \t]*[=:][ \t]*["']?([^\s"']+)"""
_STAND_IN = (
    r"(?i)(my|your|db|test)?[_-]?(pass|pwd|passw(or)?d|secret|token|postgres|root|admin|guest|user|test|example)\d?"
    r"|changeme|x-oauth-basic|\$[A-Z_]+|%(\(\w+\))?s|[x*.]+|.{0,3}"
)
_NAMES_A_KEY = r"(?i)(api[_-]?key|auth_token|authorization|^key_variable)$|bearer_token"
_MAY_NAME_A_SECRET = r"(?i)(key|token|secret|password)(_variable)?$"
_SHORTEST = 8  # a local server's stand-in, such as "none", may be part of any text


def mask_secrets(text: str, known: Iterable[str] = (), *, by_shape: bool = True, but_for: str = "") -> str:
    """The text with `SECRET_MASK` for each `known` secret, unless that could be an ordinary word or a path.

    With `by_shape`, also for any credential in a URL or an `Authorization` header. What is in `but_for` too stays.
    """

    def user_part(found: re.Match[str]) -> str:
        return f"://{SECRET_MASK}@" if _secrets_of_url(found) and found[0] not in but_for else found[0]

    def header(found: re.Match[str]) -> str:
        return found[1] + SECRET_MASK if _is_token(found[2]) and found[2] not in but_for else found[0]

    if by_shape and "@" in text:
        text = re.sub(_USER_PART, user_part, text)
    if by_shape and ("uthorization: " in text or "AUTHORIZATION: " in text):
        text = re.sub(_HEADER, header, text)
    present = (each for each in known if each in text and each not in but_for and _is_distinct(each))
    for secret in sorted(present, key=len, reverse=True):  # one may hold another
        text = text.replace(secret, SECRET_MASK)
    return text


def secrets_in(text: str) -> set[str]:
    """The credentials in a file such as `.env`: in URLs, in headers, and assigned to names such as `API_TOKEN`."""
    found = {secret for url in re.finditer(_USER_PART, text) for secret in _secrets_of_url(url)}
    found.update(re.findall(_ASSIGNED, text), (value for _, value in re.findall(_HEADER, text)))
    return set(filter(_is_distinct, found))


def own_secrets(layers: Iterable[Layer], variables: Mapping[str, str] = os.environ) -> set[str]:
    """The keys and tokens that the harness was given, in these settings or in the environment's `variables`."""
    secrets = set()
    for table in (variables, *(layer.values for layer in layers)):
        for name, given in _entries(table):
            is_key = isinstance(given, SecretStr) or re.search(_NAMES_A_KEY, name)
            if is_key or re.search(_MAY_NAME_A_SECRET, name):
                value = given.get_secret_value() if isinstance(given, SecretStr) else given
                value = variables.get(value, "") if name.endswith("_variable") else value
                value = re.sub(r"^(Bearer|Basic) ", "", value.strip())
                if (is_key and len(value) >= _SHORTEST) or (_is_token(value) and not re.search(r"\s|^[/~]", value)):
                    secrets.add(value)
    return secrets


def _entries(table: Mapping[str, Any]) -> Iterator[tuple[str, str | SecretStr]]:
    for name, value in table.items():
        if isinstance(value, Mapping):
            yield from _entries(value)
        elif isinstance(value, str | SecretStr):
            yield str(name), value


def _secrets_of_url(found: re.Match[str]) -> list[str]:
    user, password = found["user"], found["password"] or ""
    secrets = [] if password == user or re.fullmatch(_STAND_IN, password) else [password]
    return [*secrets, user] if _is_token(user) and "@" not in user else secrets


def _is_token(word: str) -> bool:
    """Whether the word is too long and mixed to be a person's name or a stand-in such as `YOUR_TOKEN`."""
    return len(word) >= 12 and bool(re.search(r"\d|[a-z][A-Z].*[a-z][A-Z]|^(gh[pousr]_|glpat-)", word))


def _is_distinct(secret: str) -> bool:
    """Whether it can be masked wherever it stands: `PASSWORD=postgres` must not mask every `postgres`."""
    is_mixed = len(secret) >= _SHORTEST and re.search(r"\d", secret) and re.search(r"[A-Za-z]", secret)
    return bool(is_mixed or len(secret) >= 20 or _is_token(secret)) and not re.match(r"[.~]*/|\$[{(]", secret)
