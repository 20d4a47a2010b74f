"""The environment of a command: the host's own, without what looks like a credential."""

import os
import re
from fnmatch import fnmatchcase
from pathlib import Path

from harness_plugin_shell.settings import Settings

_SECRET_NAME = re.compile(
    r"(KEYS?|TOKENS?|SECRETS?|PASS|CREDS?|AUTH|AUTHORIZATION|COOKIES?|HEADERS?)(_|\d|$)"
    r"|PASSW|PASSPHRASE|CREDENTIAL|WEBHOOK|CONNECTION_?STRING|(^|_)(PAT|JWT|DSN|SALT|SESSION|PW)(_|$)|_PWD$"
    # These are no secrets, but configure the host, or change what the shell and git do with a command.
    r"|^(HARNESS_|BASH_FUNC_|GIT_CONFIG_(COUNT|VALUE|PARAMETERS))|^(BASH_ENV|ENV|SHELLOPTS|BASHOPTS|CDPATH)$",
    re.IGNORECASE,
)
_SECRET_VALUE = re.compile(r"://[^/\s@]+@|PRIVATE KEY|\bBearer\s|(password|pwd|secret|token|key)\"?\s*[=:]", re.I)
_LONG_WORD = re.compile(r"[A-Za-z0-9+]{20,}|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|\bsk-[\w-]{8,}")
_PUBLIC_NAME = re.compile(r"(SHA|COMMIT|REF|VERSION|PATH)$")

_UNATTENDED = {
    "TERM": "dumb",
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "GIT_EDITOR": "true",
    "GIT_TERMINAL_PROMPT": "0",
    "PYTHONUNBUFFERED": "1",  # so that a timeout loses no output
    "PYTHONDONTWRITEBYTECODE": "1",  # Python would miss an edit of the same size within the same second
}
# Not XDG_CACHE_HOME: that would hide what is installed there, such as browsers, models and virtualenvs.
_CACHES = (
    *("UV_CACHE_DIR", "PIP_CACHE_DIR", "npm_config_cache", "YARN_CACHE_FOLDER", "BUN_INSTALL_CACHE_DIR"),
    *("GOCACHE", "CCACHE_DIR", "COMPOSER_CACHE_DIR", "MPLCONFIGDIR"),
)


def is_withheld(name: str, value: str) -> bool:
    if _SECRET_NAME.search(name) or _SECRET_VALUE.search(value):
        return True
    looks_random = any(not word.isalpha() or word[1:] != word[1:].lower() for word in _LONG_WORD.findall(value))
    return looks_random and not _PUBLIC_NAME.search(name) and not os.path.exists(value)  # noqa: PTH110 (never raises)


def environment(settings: Settings, workspace: Path, temp: Path, *, confined: bool) -> dict[str, str]:
    caches = {name: str(temp / "cache" / name.lower()) for name in _CACHES if confined}
    replaced = {name.lower() for name in caches}  # npm reads its variables in either case
    inherited = {
        name: value
        for name, value in os.environ.items()
        if name.lower() not in replaced
        and (not is_withheld(name, value) or any(fnmatchcase(name, pattern) for pattern in settings.pass_env))
    }
    return inherited | _UNATTENDED | caches | {"PWD": str(workspace), "TMPDIR": str(temp)} | settings.env
