"""Finds secret files, denied paths and git repositories. It runs before every command, so it remembers listings."""

import os
import re
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from harness_host import is_secret_file

Access = Literal["write", "read", "none"]

_INSTALLED = {"node_modules", "site-packages", "__pycache__"}  # installed packages hold public test keys
# A .npmrc or a .pem is often public and needed, so its content decides.
_NPM_CREDENTIAL = re.compile(rb"_auth|_password|key\s*=|://[^/\s]+@", re.IGNORECASE)
_PRIVATE_BLOCK = re.compile(rb"-----BEGIN (?!CERTIFICATE|TRUSTED|X509|PUBLIC|RSA PUBLIC|DH PARAM)")
_LARGEST_READ = 2_000_000
_SETTLED_NS = 2_000_000_000  # a folder that changed more recently may change again within one tick of its clock


@dataclass
class Found:
    """What a survey found, as paths."""

    secrets: list[str] = field(default_factory=list)
    repositories: list[str] = field(default_factory=list)  # the `.git` folders and files
    denied: dict[str, Access] = field(default_factory=dict)  # with the access that is left


@dataclass
class _Listing(Found):
    stamp: tuple[int, int] | None = None
    folders: list[str] = field(default_factory=list)
    installed: list[str] = field(default_factory=list)  # folders that are searched for denied paths only


class Survey:
    """`limit` gives the access that the user's denials leave to a path, which is a folder or not."""

    def __init__(self, limit: Callable[[str, bool], Access] | None = None) -> None:
        self._listings: dict[str, _Listing] = {}
        self._limit = limit

    def below(self, roots: Iterable[Path]) -> Found:
        """What is in these folders, at any depth."""
        found, stack, installed = Found(), [str(root) for root in roots], list[str]()
        while stack:
            listing = self._list(stack.pop())
            stack += listing.folders
            installed += listing.installed
            found.secrets += listing.secrets
            found.repositories += listing.repositories
            found.denied |= listing.denied
        while self._limit and installed:
            listing = self._list(installed.pop())
            installed += listing.folders + listing.installed
            found.denied |= listing.denied
        found.secrets = _holding_secrets(found.secrets)
        return found

    def secrets_directly_in(self, folders: Iterable[Path]) -> list[str]:
        """The secret files directly in these folders."""
        return _holding_secrets(file for folder in folders for file in self._list(str(folder)).secrets)

    def _list(self, folder: str) -> _Listing:
        try:
            status = os.stat(folder)  # noqa: PTH116 (a Path for each folder would double the cost)
        except OSError:
            return _Listing()
        stamp = status.st_ino, status.st_ctime_ns
        if (known := self._listings.get(folder)) and known.stamp == stamp:
            return known
        listing = _Listing(stamp=stamp if time.time_ns() - status.st_ctime_ns > _SETTLED_NS else None)
        with suppress(OSError):
            for entry in os.scandir(folder):
                is_folder = entry.is_dir(follow_symlinks=False)
                if self._limit and not entry.is_symlink() and (left := self._limit(entry.path, is_folder)) != "write":
                    listing.denied[entry.path] = left
                if entry.name == ".git":
                    listing.repositories.append(entry.path)
                elif is_folder:
                    (listing.installed if entry.name in _INSTALLED else listing.folders).append(entry.path)
                elif is_secret_file(entry.name):
                    listing.secrets.append(entry.path)
        self._listings[folder] = listing
        return listing


def _holding_secrets(files: Iterable[str]) -> list[str]:
    return [file for file in files if _holds_secret(Path(file))]


def _holds_secret(file: Path) -> bool:
    """Whether a file with a secret file's name has content to match."""
    try:
        if not file.is_file() or not (size := file.stat().st_size):
            return False
        if size > _LARGEST_READ or (file.name != ".npmrc" and file.suffix != ".pem"):
            return True
        return not is_public(file, file.read_bytes())
    except OSError:
        return True  # a command might make it readable


def is_public(file: Path, content: bytes) -> bool:
    """Whether a file with a secret file's name has only certificates, or only npm's settings."""
    if file.name == ".npmrc":
        return not _NPM_CREDENTIAL.search(content)
    return file.suffix == ".pem" and b"-----BEGIN " in content and not _PRIVATE_BLOCK.search(content)
