"""The services through which tools and rules touch the machine, and the files that they treat with care."""

import re
from collections.abc import Iterator, Sequence
from fnmatch import translate
from functools import cache
from pathlib import Path, PurePath
from typing import Literal, Protocol

from harness_host.core.spec.keys import Key
from harness_host.core.spec.records import record

_NAMES = (
    *(".env", ".env[._~-]*", "*.env", ".envrc", ".netrc", "_netrc", ".pgpass", ".npmrc", ".pypirc", ".git-credentials"),
    *("id_rsa*", "id_dsa*", "id_ecdsa*", "id_ed25519*", "ssh_host_*_key", "*.pem", "*.key", "*.p8", "*.p12", "*.pfx"),
    *("*.jks", "*.keystore", "*.ppk", "*.tfstate", "*.tfstate.*", "credentials", "credentials.json", ".vault-token"),
)
_COPIES = ("~", ".bak", ".backup", ".old", ".orig", ".save")
SECRET_FILES = (*_NAMES, *(name + suffix for name in _NAMES if not name.endswith("*") for suffix in _COPIES))
_NOT_SECRET = ("example", "sample", "template", ".dist", ".pub")


def is_secret_file(path: str | PurePath) -> bool:
    """Whether a file of this name usually holds credentials. So does a backup copy of such a file."""
    name = PurePath(path).name.lower()
    original = next((name.removesuffix(suffix) for suffix in _COPIES if name.endswith(suffix)), name)
    return not name.endswith(_NOT_SECRET) and bool(_any_name().match(original))


@cache
def _any_name() -> re.Pattern[str]:
    """One regex, since every file of a workspace may be asked about."""
    return re.compile("|".join(map(translate, _NAMES)))


def repository_of(folder: Path) -> Path | None:
    """The top of the git work tree that holds the folder."""
    return next((each for each in (folder, *folder.parents) if (each / ".git").exists()), None)


class FileStore(Protocol):
    """The service "files". The methods block, so call them from a sync tool or rule, or through `in_thread`.

    Paths are relative to the root. One that leaves the store's bounds raises `PermissionError`, a missing
    one `FileNotFoundError`, and any other fault an `OSError`.
    """

    def resolve(self, path: str, *, write: bool = False) -> str:
        """The path's one true name, with links followed: relative if under the root, else absolute."""

    def read(self, path: str) -> bytes: ...

    def write(self, path: str, content: bytes) -> None:
        """Create or replace a file, atomically, making its folders."""

    def delete(self, path: str) -> None: ...

    def walk(self, path: str = ".") -> Iterator[str]:
        """The files at or below `path`, in a stable order, without those that the store ignores."""


@record(frozen=True)
class CommandResult:
    """How a command ended, and what it printed."""

    exit_code: int | None  # `None` if it timed out
    output: str  # both streams, bounded


class Executor(Protocol):
    """The service "executor": runs a shell command in the workspace."""

    async def run(self, command: str, *, timeout: float, network: bool = False) -> CommandResult: ...


class Change(Protocol):
    """A file that differs from how it was. Its contents are read when they are first used, which blocks."""

    @property
    def path(self) -> str:
        """Relative to the workspace."""

    @property
    def kind(self) -> Literal["added", "modified", "deleted"]: ...

    @property
    def old(self) -> bytes | None:
        """`None` if the file did not exist, or no copy was kept of it."""

    @property
    def new(self) -> bytes | None:
        """`None` if the file is gone, or no copy was kept of it."""


class ChangeLog(Protocol):
    """The service "changes": what has happened to the workspace's files, whatever changed them."""

    async def since_completed(self, *, look_again: bool = False) -> Sequence[Change]:
        """The changes since the last completed turn: as last seen or, with `look_again`, as they are now."""

    async def made_by(self, call_key: str) -> Sequence[str]:
        """The paths that changed during the call with that key."""

    async def before_call(self, key: str, paths: Sequence[str] | None = None) -> None:
        """Say that a call from outside the loop, such as another agent's, may change those files, or else any."""

    async def after_call(self, key: str) -> None:
        """Say that it has ended. This need not be the process that called `before_call`."""

    async def mark_completed(self) -> None:
        """Accept the changes so far, for an agent whose turns are not in this journal."""


class PathLimits(Protocol):
    """The service "path_limits": paths that the user has denied, for tools that reach files which no call names."""

    def denies(self, effect: Literal["read", "write"], path: str) -> bool:
        """Whether the agent must not have that effect on the file. The path is as `FileStore.resolve` gives it."""

    def globs(self, effect: Literal["read", "write"]) -> Sequence[str]:
        """The denied globs, in the dialect of `Globs`."""


FILES = Key[FileStore]("files")
EXECUTOR = Key[Executor]("executor")
CHANGES = Key[ChangeLog]("changes")
PATH_LIMITS = Key[PathLimits]("path_limits")
