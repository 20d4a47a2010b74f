"""The two services through which tools and rules touch the machine, and the files that they treat with care."""

from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import PurePath
from typing import Protocol

SECRET_FILES = (
    *(".env", ".env.*", "*.env", ".envrc", ".netrc", ".pgpass", ".npmrc", ".pypirc", ".git-credentials"),
    *("id_rsa", "id_dsa", "id_ecdsa", "id_ecdsa_sk", "id_ed25519", "id_ed25519_sk"),
    *("*.pem", "*.key", "*.p12", "*.pfx", "*.jks", "*.ppk", "*.tfstate", "credentials", "credentials.json"),
)
_SAMPLES = (".example", ".sample", ".template", ".dist")


def is_secret_file(path: str | PurePath) -> bool:
    """Whether a file of this name usually holds credentials."""
    name = PurePath(path).name.lower()
    return not name.endswith(_SAMPLES) and any(fnmatchcase(name, pattern) for pattern in SECRET_FILES)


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


@dataclass(frozen=True)
class CommandResult:
    exit_code: int | None  # `None` if it timed out
    output: str  # both streams, bounded


class Executor(Protocol):
    """The service "executor": runs a shell command in the workspace."""

    async def run(self, command: str, *, timeout: float, network: bool = False) -> CommandResult: ...
