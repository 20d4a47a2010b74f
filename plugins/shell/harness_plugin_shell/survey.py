"""Finds the secret files and git repositories in folders. It runs before every command, so it remembers listings."""

import os
import re
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import translate
from pathlib import Path

from harness_host import SECRET_FILES, is_secret_file

_MAY_BE_SECRET = re.compile("|".join(map(translate, SECRET_FILES)), re.IGNORECASE).match
_NOT_ENTERED = {".git", "node_modules", "site-packages", "__pycache__"}  # installed packages hold public test keys
# A .npmrc or a .pem is often public and needed, so its content decides.
_NPM_CREDENTIAL = re.compile(rb"_auth|_password|key\s*=|://[^/\s]+@", re.IGNORECASE)
_PRIVATE_BLOCK = re.compile(rb"-----BEGIN (?!CERTIFICATE|TRUSTED|X509|PUBLIC|RSA PUBLIC|DH PARAM)")
_LARGEST_READ = 2_000_000
_SETTLED_NS = 2_000_000_000  # a folder that changed more recently may change again within one tick of its clock


@dataclass
class _Listing:
    stamp: tuple[int, int] | None = None
    folders: list[str] = field(default_factory=list)
    secrets: list[str] = field(default_factory=list)
    is_repository: bool = False


class Survey:
    def __init__(self) -> None:
        self._listings: dict[str, _Listing] = {}

    def below(self, roots: Iterable[Path]) -> tuple[list[Path], list[Path]]:
        """The secret files, and the `.git` folders and files."""
        secrets, repositories, stack = [], [], [str(root) for root in roots]
        while stack:
            listing = self._list(folder := stack.pop())
            stack += listing.folders
            secrets += listing.secrets
            if listing.is_repository:
                repositories.append(Path(folder, ".git"))
        return _holding_secrets(secrets), repositories

    def secrets_in(self, folders: Iterable[Path]) -> list[Path]:
        return _holding_secrets(file for folder in folders for file in self._list(str(folder)).secrets)

    def _list(self, folder: str) -> _Listing:
        listing = _Listing()
        with suppress(OSError):
            status = os.stat(folder)  # noqa: PTH116 (a Path for each folder would double the cost)
            stamp = status.st_ino, status.st_ctime_ns
            if (known := self._listings.get(folder)) and known.stamp == stamp:
                return known
            listing.stamp = stamp if time.time_ns() - status.st_ctime_ns > _SETTLED_NS else None
            for entry in os.scandir(folder):
                listing.is_repository |= entry.name == ".git"
                if entry.is_dir(follow_symlinks=False):
                    listing.folders += [] if entry.name in _NOT_ENTERED else [entry.path]
                elif _MAY_BE_SECRET(entry.name) and is_secret_file(entry.name):
                    listing.secrets.append(entry.path)
            self._listings[folder] = listing
        return listing


def _holding_secrets(files: Iterable[str]) -> list[Path]:
    return [file for file in map(Path, files) if _holds_secret(file)]


def _holds_secret(file: Path) -> bool:
    try:
        if not file.is_file() or not (size := file.stat().st_size):
            return False
        if size > _LARGEST_READ or (file.name != ".npmrc" and file.suffix != ".pem"):
            return True
        content = file.read_bytes()
    except OSError:
        return True  # a command might make it readable
    if file.name == ".npmrc":
        return bool(_NPM_CREDENTIAL.search(content))
    return b"-----BEGIN " not in content or bool(_PRIVATE_BLOCK.search(content))
