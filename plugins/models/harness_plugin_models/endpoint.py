"""Where a provider's requests go, and which key goes with them."""

import os
import re
import shlex
import shutil
from collections import deque
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

from harness_host import SetupError
from harness_plugin_models import clouds
from harness_plugin_models.presets import COMPATIBLE, PRESETS, Preset
from harness_plugin_models.settings import ProviderSettings

_OLLAMA_PORT = 11434
_SHORTEST_SECRET = 4


@dataclass(eq=False, repr=False)  # a repr would show the key
class Endpoint:
    """One provider's address and credentials. As text, it is the address without them."""

    provider: str
    preset: Preset
    is_official: bool  # whether the address is the preset's own
    key_source: str | None
    address: SplitResult
    key: str | None
    headers: dict[str, str]
    own: ProviderSettings
    token_command: list[str]
    tokens: deque[str] = field(default_factory=lambda: deque(maxlen=8))  # the latest, to be scrubbed

    def url(self, path: str) -> str:
        """`path` is below the base URL or, if it starts with a slash, beside the API's root."""
        base = self.address.path.removesuffix("/v1") if path.startswith("/") else self.address.path + "/"
        return self.address._replace(path=base + path).geturl()

    def __str__(self) -> str:
        return f"{self.address.scheme}://{self.address.netloc.rpartition('@')[2]}{self.address.path}"

    def scrub(self, text: str) -> str:
        """Services and client libraries quote what they were sent."""
        named = (*self.headers.items(), *parse_qsl(self.address.query))
        secrets = [self.key, *self.tokens, self.address.password, unquote(self.address.password or "")]
        secrets += (value.rpartition(" ")[2] for name, value in named if re.search("(?i)key|auth|token|secret", name))
        for secret in sorted(filter(None, secrets), key=len, reverse=True):
            text = text.replace(secret, "[key]") if len(secret) >= _SHORTEST_SECRET else text
        return text


def find_key(preset: Preset, own: ProviderSettings) -> tuple[str | None, str | None]:
    """The key, if there is one, and where it is or should be."""
    if own.api_key:
        return own.api_key.get_secret_value().strip(), "the setting api_key"
    variables = (own.key_variable,) if own.key_variable else preset.key_variables
    for variable in variables:
        if key := os.environ.get(variable, "").strip():
            return key, variable
    return None, next(iter(variables), None)


def resolve(provider: str, preset: Preset, own: ProviderSettings, base_url: str | None) -> Endpoint:
    """The provider's endpoint, from the arguments, the settings, the environment and the preset, in that order."""
    given = base_url or own.base_url or _from_environment(preset) or preset.base_url or clouds.address(preset.name)
    if not given:
        where = preset.url_variable or f"base_url in [plugins.models.providers.{provider}]"
        raise SetupError(f"The provider {provider} needs an address. Pass --base-url URL, or set {where}.")
    address = _parse(given, preset)
    key, source = find_key(preset, own)
    if preset.name == COMPATIBLE.name:  # the address says which dialect it is
        hosted = (each for each in PRESETS.values() if each.protocol == "chat" and not each.self_hosted)
        preset = next((each for each in hosted if _owns(each, address)), COMPATIBLE)
        if provider == COMPATIBLE.name and ((its_own := find_key(preset, own))[0] or not key):
            key, source = its_own
    is_official = _owns(preset, address)
    if key and not re.fullmatch(r"[!-~]+", key):
        raise SetupError(f"The key in {source} has a space or a character that no key has. Copy it again.")
    table = f"[plugins.models.providers.{provider}]"
    if command := _token_command(own.token_command, table):
        key, source = None, None
    elif not key and (own.key_variable or (is_official and not preset.self_hosted and not own.headers)):
        program = preset.token_command.split()[0] if preset.token_command and not own.key_variable else None
        if not (program and shutil.which(program)):
            where = f"{source}, or token_command" if source else "key_variable or token_command"
            sign_in = f" Or install {program}, and sign in with it." if program else ""
            raise SetupError(f"The provider {provider} needs a key. Set {where} in {table}.{sign_in}")
        command, source = _token_command(preset.token_command, table), None
    headers = {name.lower(): value for name, value in own.headers.items()}
    for name, value in headers.items():
        if not (re.fullmatch(r"[\w-]+", name, re.ASCII) and value.isprintable() and value.isascii()):
            raise SetupError(f"In {table}, the header {name!r} cannot be sent as it is.")
    if address.username:  # the address brings its own credentials
        key, source = None, "the address"
    if preset.protocol == "messages" and not re.search(r"/v1($|/projects/)", address.path):
        address = address._replace(path=address.path + "/v1")  # Anthropic's tools leave this out
    return Endpoint(provider, preset, is_official, source, address, key, headers, own, command)


def _token_command(given: str | list[str] | None, table: str) -> list[str]:
    try:
        words = shlex.split(given, posix=os.name == "posix") if isinstance(given, str) else given
    except ValueError as error:
        raise SetupError(f"In {table}, token_command cannot be read: {error}.") from None
    if not words:
        return []
    if not (program := shutil.which(Path(words[0]).expanduser() if words[0].startswith("~") else words[0])):
        raise SetupError(f"In {table}, token_command names {words[0]!r}, which is not installed. Give its path.")
    return [str(Path(program).absolute()), *words[1:]]


def new_preset(like: Preset) -> Preset:
    """A provider of the user's own speaks a preset's dialect, but never gets that preset's key or address."""
    return like._replace(key_variables=(), token_command=None, url_variable=None, default_model=None, base_url=None)


def _from_environment(preset: Preset) -> str | None:
    url = os.environ.get(preset.url_variable or "", "").strip()
    if url and preset.name == "ollama" and "://" not in url:  # Ollama's own form is HOST or HOST:PORT
        host, _, port = url.rpartition(":") if re.search(r":\d+$", url) else (url, "", _OLLAMA_PORT)
        return f"http://{'127.0.0.1' if host in ('', '0.0.0.0') else host}:{port}"
    return url or None


def _parse(url: str, preset: Preset) -> SplitResult:
    try:
        address = urlsplit(url.strip())
        is_sound = (
            address.scheme in ("http", "https") and address.hostname and address.port != 0 and " " not in address.netloc
        )
    except ValueError:
        is_sound = False
    if not is_sound:
        shown = url.rpartition("@")[2].partition("?")[0]
        raise SetupError(f"{shown!r:.200} is not a model service's address. Give one such as http://127.0.0.1:8080/v1.")
    path = re.sub(r"/(chat/completions|responses|messages)$", "", address.path.rstrip("/"))
    return address._replace(path=path or preset.root, fragment="")


def _owns(preset: Preset, address: SplitResult) -> bool:
    if preset.domain:
        return (address.hostname or "").endswith(preset.domain)
    return address[:2] == urlsplit(preset.base_url or "")[:2]
