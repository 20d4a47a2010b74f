"""The rule files of the workspace, of the user, and of the folders that other plugins offer.

A workspace's files are never used in place, since the agent can write there. Those that `harness trust` covers are
copied to the user's data, and a copy stays in force for as long as it is trusted, whatever becomes of the original.
"""

import logging
import os
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from harness_host import HostView, Rule, SetupError, digest
from harness_plugin_kit.loading import rules_from

SUFFIXES = (".toml", ".json")  # rules, and their schemas
_LARGEST_BYTES = 1_000_000
_CHANGED = "is changed or gone; the version that you trusted still applies"
_REMEDY = "%s %s. If it is as you want it, run `harness trust`."

log = logging.getLogger("harness_host")

_Listing = dict[Path, tuple[int, int, int]]


class _Loaded:
    """One workspace's rules, and the folders that they come from."""

    def __init__(self, folders: list[Path], own: Path | None, copies: Path) -> None:
        self.folders = folders  # those that need no trust
        self.own, self.copies = own, copies  # the workspace's, and that with the copies of its trusted files
        self.listing: _Listing = {}
        self.rules: list[Rule] = []
        self.was_empty = False  # whether a look has been taken, and found no rule file
        self._paths = [str(each) for each in (*folders, own, copies) if each]

    def has_a_folder(self) -> bool:
        return any(os.access(path, os.F_OK) for path in self._paths)


class RuleFolders:
    """Its `load` is a `RuleSource`'s."""

    def __init__(self, host: HostView, workspace_folder: str, shadow: Collection[str]) -> None:
        self._host, self._workspace_folder, self._shadow = host, workspace_folder, shadow
        self._loaded: dict[Path | None, _Loaded] = {}
        self._reported: set[tuple[Path, str]] = set()

    def load(self, workspace: Path | None) -> Sequence[Rule]:
        """The rules of all folders. They are read again only when a file has changed."""
        loaded = self._loaded.get(workspace) or self._loaded.setdefault(workspace, self._places(workspace))
        if loaded.was_empty and not loaded.has_a_folder():  # as at most steps
            return loaded.rules
        listing = {file: stamp for folder in loaded.folders for file, stamp in _listed(folder).items()}
        originals: dict[Path, Path] = {}
        if workspace and loaded.own:
            copies = self._trusted_copies(workspace, loaded.own, loaded.copies)
            originals = {copy: loaded.own / copy.name for copy in copies}
            listing |= copies
        if listing != loaded.listing:
            loaded.rules, loaded.listing = self._read(listing, originals), listing
        loaded.was_empty = not listing
        return loaded.rules

    def _places(self, workspace: Path | None) -> _Loaded:
        folders = [self._host.home / "rules", *map(Path, self._host.collect("kit_rule_directories"))]
        own = workspace / self._workspace_folder if workspace and self._workspace_folder else None
        copies = self._host.home / "trusted-rules" / digest(str(workspace))
        return _Loaded(folders, None if own in folders else own, copies)

    def _read(self, files: Iterable[Path], originals: dict[Path, Path]) -> list[Rule]:
        rules, places = [], {name: f"the plugin {rule.plugin}" for name, rule in self._host.rules.items()}
        for file in (file for file in files if file.suffix.lower() == ".toml"):
            shown = originals.get(file, file)
            for rule in rules_from(file, shown_as=shown):
                if rule.name in places:
                    raise SetupError(f"{shown} and {places[rule.name]} both have a rule {rule.name}. Rename one.")
                places[rule.name] = str(shown)
                if file.stem in self._shadow:
                    rule.level = "warn"
                rules.append(rule)
        return rules

    def _trusted_copies(self, workspace: Path, folder: Path, kept: Path) -> _Listing:
        files = _listed(folder)
        if not (files or kept.exists()):
            return {}
        trust = self._host.trust(workspace)
        is_trusted = trust.covers_workspace()
        present = {file.name: _content(file) if is_trusted else None for file in files}
        copied = {file.name: _content(file) for file in _listed(kept)}
        for name in sorted(present.keys() | copied.keys()):
            content, copy = present.get(name), copied.get(name)
            if copy is not None and trust.covers(copy, folder / name):
                if content != copy:
                    self._report(folder / name, _CHANGED)
            elif content is not None and trust.covers(content, folder / name):
                _write(kept / name, content)
            else:
                (kept / name).unlink(missing_ok=True)
                if name in present and name.lower().endswith(".toml"):
                    self._report(folder, "has rule files that are not trusted, and those do not apply")
        return _listed(kept)

    def _report(self, path: Path, problem: str) -> None:
        if (path, problem) not in self._reported:
            self._reported.add((path, problem))
            log.warning(_REMEDY, path, problem)


def trusted_schema(host: HostView, settings_file: Path, path: str) -> Path:
    """Where to read a schema that a settings file names.

    If that is a workspace's trusted file, this is a copy: of the schema as it was when those settings were first
    used, or as the user has trusted it since.
    """
    workspace, settings = settings_file.parent, _content(settings_file)
    file, trust = workspace / path, host.trust(workspace)
    if settings is None or not trust.covers(settings) or Path(path).is_absolute():
        return file
    copy = host.home / "trusted-rules" / f"{digest(str(file), settings)}.json"
    content, kept = _content(file), _content(copy)
    if content != kept:
        if content is not None and (kept is None or trust.covers(content, file)):
            _write(copy, content)
        else:
            log.warning(_REMEDY, file, _CHANGED)
    return copy if copy.exists() else file


def _listed(folder: Path) -> _Listing:
    try:
        with os.scandir(folder) as entries:
            named = (each for each in entries if each.name.lower().endswith(SUFFIXES) and each.name[0] != ".")
            found = {Path(each): each.stat() for each in named if each.is_file()}
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except OSError as error:
        raise SetupError(f"Cannot read the rules in {folder}: {error.strerror}.") from None
    return {file: (each.st_mtime_ns, each.st_size, each.st_ino) for file, each in sorted(found.items())}


def _content(file: Path) -> bytes | None:
    try:
        with file.open("rb") as stream:
            content = stream.read(_LARGEST_BYTES + 1)
    except OSError:
        return None
    return content if len(content) <= _LARGEST_BYTES else None


def _write(file: Path, content: bytes) -> None:
    """Another process sees all of the file or none."""
    draft = file.with_name(f".{os.urandom(8).hex()}")
    try:
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft.write_bytes(content)
        draft.replace(file)
    except OSError as error:
        raise SetupError(f"Cannot keep the trusted rules in {file.parent}: {error.strerror}.") from None
