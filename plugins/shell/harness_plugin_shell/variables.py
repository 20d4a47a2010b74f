"""The environment of a command: the host's own, without what looks like a credential."""

import os
import re
import shutil
import tempfile
from collections.abc import Collection
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from harness_plugin_shell.places import ignored_by_user, real
from harness_plugin_shell.policy import TMP, Policy
from harness_plugin_shell.sandbox import Sandbox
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
    *("GOCACHE", "CCACHE_DIR", "COMPOSER_CACHE_DIR", "MPLCONFIGDIR", "UV_TOOL_DIR", "UV_TOOL_BIN_DIR"),
)


def is_withheld(name: str, value: str, keys: Collection[str] = ()) -> bool:
    """Whether a variable looks like a credential, holds one of `keys`, or would change how the shell runs a command."""
    if _SECRET_NAME.search(name) or _SECRET_VALUE.search(value) or value in keys:
        return True
    looks_random = any(not word.isalpha() or word[1:] != word[1:].lower() for word in _LONG_WORD.findall(value))
    is_suspect = looks_random or any(key in value for key in keys)  # a path may hold a project's "key"
    return is_suspect and not _PUBLIC_NAME.search(name) and not os.path.exists(value)  # noqa: PTH110 (never raises)


def environment(
    settings: Settings,
    workspace: Path,
    temp: Path,
    sandbox: Sandbox,
    policy: Policy | None,
    command: str,
    keys: Collection[str],
) -> dict[str, str]:
    """A command's variables. `temp` is the session's temp folder, as the host sees it. `keys` are withheld too."""
    seen = TMP if policy and sandbox.has_own_tmp and policy.access.get(TMP) == "none" else temp
    own = {"PWD": str(workspace), "TMPDIR": str(seen)}
    if seen == TMP and workspace.is_relative_to(TMP):  # a program may want the name of a folder above the workspace
        (temp / "scratch").mkdir(exist_ok=True)
        own["TMPDIR"] = str(TMP / "scratch")
    if policy and policy.read_only:
        own["GIT_OPTIONAL_LOCKS"] = "0"
        if sandbox.has_own_tmp and "TMPDIR" not in command:
            own["TMPDIR"] = "/dev/shm"  # for `sort`, say; it is gone with the command
    elif policy:
        own |= {name: str(seen / ".cache" / name.lower()) for name in _CACHES}
        cargo = Path(os.environ.get("CARGO_HOME") or Path.home() / ".cargo")
        uses_cargo = "cargo" in command or (workspace / "Cargo.toml").exists()
        if uses_cargo and policy.access_to(real(cargo / "registry")) != "write":
            _copy_cargo_home(cargo, temp / ".cargo")
            own["CARGO_HOME"] = str(seen / ".cargo")
        if seen != TMP:  # Java ignores TMPDIR
            own["JAVA_TOOL_OPTIONS"] = f'{os.environ.get("JAVA_TOOL_OPTIONS", "")} "-Djava.io.tmpdir={seen}"'.strip()
    if policy and policy.kept_from_git:
        own |= _git_ignoring(policy.kept_from_git, temp, seen)
    replaced = {name.lower() for name in own}  # npm reads its variables in either case
    inherited = {
        name: value
        for name, value in os.environ.items()
        if name.lower() not in replaced
        and (not is_withheld(name, value, keys) or any(fnmatchcase(name, each) for each in settings.pass_env))
    }
    return inherited | _UNATTENDED | own | settings.env


def _git_ignoring(names: list[str], temp: Path, seen: Path) -> dict[str, str]:
    """`git add -A` and `git stash -u` fail on a file that they cannot read, so git is told to ignore those."""
    patterns = ["/" + re.sub(r"[][*?\\ ]", r"\\\g<0>", name).replace("\n", "?") for name in names]
    (written := temp.parent / "ignore").write_bytes(os.fsencode("\n".join([ignored_by_user(), *patterns, ""])))
    written.replace(temp / ".git-ignore")
    return {
        "GIT_CONFIG_COUNT": "1",
        "GIT_CONFIG_KEY_0": "core.excludesFile",
        "GIT_CONFIG_VALUE_0": str(seen / ".git-ignore"),
    }


def _copy_cargo_home(home: Path, copy: Path) -> None:
    """Cargo must write in its home, and should find there what the user has already fetched."""

    def link_or_copy(source: str, target: str) -> None:
        (os.symlink if source.endswith((".crate", ".pack")) else shutil.copy2)(source, target)

    if os.path.lexists(copy):
        return
    with tempfile.TemporaryDirectory(dir=copy.parent.parent) as outside:  # where no running job can redirect it
        (made := Path(outside, "home")).mkdir()
        for name in ("bin", "config", "config.toml"):
            if (home / name).exists():
                (made / name).symlink_to(home / name)
        for name in ("registry/index", "registry/cache", "git/db"):
            with suppress(OSError):  # Cargo fetches what is missing
                shutil.copytree(home / name, made / name, copy_function=link_or_copy)
        made.rename(copy)
