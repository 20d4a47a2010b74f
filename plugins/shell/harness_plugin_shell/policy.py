"""What a command may read and write, in terms that suit every mechanism."""

# pathlib raises on a loop of links, or in a folder that cannot be searched; os.path does not.
# ruff: noqa: PTH110, PTH111, PTH113, PTH114
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import filterfalse, takewhile
from os.path import exists, expanduser, isfile, islink, lexists
from pathlib import Path
from typing import Literal

from harness_host import PATH_LIMITS, Session, ToolError, is_secret_file, own_secrets
from harness_plugin_shell import places, repositories
from harness_plugin_shell.inside.guard import StandIn
from harness_plugin_shell.places import real, within
from harness_plugin_shell.settings import Settings
from harness_plugin_shell.survey import Access, Survey

ROOT, TMP = Path("/"), Path("/tmp")
_LEFT_BY_DENIAL: list[tuple[Literal["read", "write"], Access]] = [("write", "read"), ("read", "none")]
_WILDCARD = re.compile(r"[^/]*[*?\[{].*")


@dataclass
class Policy:
    """One command's view of the machine."""

    access: dict[Path, Access]  # by real path; the deepest entry above a file counts
    read_only: bool = False
    links: dict[Path, Path] = field(default_factory=dict)  # those in hidden folders that lead to what is shown
    guarded: list[Path] = field(default_factory=list)  # to stay as they are, or absent, in a writable folder
    git_configs: list[Path] = field(default_factory=list)  # may take harmless settings only
    committed: dict[Path, Access] = field(default_factory=dict)  # hidden files that git has, with git's own access
    kept_from_git: list[str] = field(default_factory=list)  # hidden files, relative to the work tree
    denied: list[Path] = field(default_factory=list)  # by the user, or as the harness's own data
    stand_ins: dict[str, StandIn] = field(default_factory=dict)  # by the path of a config of git's

    def having(self, access: Access) -> list[Path]:
        """The paths whose own entry has this access."""
        return [path for path, each in self.access.items() if each == access]

    def access_to(self, path: Path) -> Access:
        """The access to any real path."""
        while path not in self.access:
            path = path.parent
        return self.access[path]

    def pinned(self, also: Iterable[Path] = ()) -> set[Path]:
        """The folders that may not be renamed, since that would move a protected file from its place."""
        above = {folder for path in (*self.guarded, *self.git_configs, *self.denied, *also) for folder in path.parents}
        return {folder for folder in above if self.access_to(folder) == "write" and exists(folder)}

    def show(self, path: Path) -> None:
        """Make a path readable, with the links that lead to it."""
        if exists(path):
            if self.access_to(target := real(path)) == "none":
                self.access.setdefault(target, "read")
            if target != path:
                self.links |= {
                    real(each.parent) / each.name: real(each) for each in (path, *path.parents) if islink(each)
                }

    def show_to_git(self, tracked: dict[Path, bool], may_change: set[Path]) -> None:
        """Git would commit a hidden folder as deleted, so one with tracked files is hidden entry by entry.

        `tracked` says of each such file whether it is unchanged. Only then may git open it: it has that text already.
        """
        above = (takewhile(lambda folder: self.access_to(folder) == "none", file.parents) for file in tracked)
        for folder in sorted({folder for folders in above for folder in folders}):
            with suppress(OSError):
                for entry in filterfalse(islink, folder.iterdir()):
                    self.access.setdefault(entry, "none")
                self.access[folder] = "read"
        for file, is_unchanged in tracked.items():
            if is_unchanged and self.access_to(file) == "none":
                self.committed[file] = "write" if file in may_change else "read"

    def refereed_for_git(self) -> tuple["Policy", dict[str, str]]:
        """The policy with the committed files no longer hidden, and the referee's entries that protect them instead."""
        access = {path: each for path, each in self.access.items() if path not in self.committed}
        access |= {path: "read" for path, each in self.committed.items() if each == "read"}
        return replace(self, access=access), {str(path): f"git {each}" for path, each in self.committed.items()}


class Planner:
    """Makes each command's policy, from the settings and from what is on disk just then."""

    def __init__(self, settings: Settings, workspace: Path, session: Session) -> None:
        def named(paths: Iterable[str]) -> list[Path]:
            # Links are followed now and never again: a command could redirect one in the workspace.
            return [real(workspace / expanduser(path)) for path in paths]

        self._workspace, self._harness_home = workspace, real(session.host.home)
        self._limits = session.service(PATH_LIMITS)
        self.has_limits = bool(self._limits and (self._limits.globs("read") or self._limits.globs("write")))
        self._survey = Survey(self._left_by_limits if self.has_limits else None)
        self._readable, self._opened = named(settings.readable), named(settings.writable)
        self._hidden = [*named(settings.hidden), *map(real, session.private_paths)]
        files = [layer for layer in session.host.layers if layer.is_file]
        with_keys = (real(layer.source) for layer in files if own_secrets([layer], variables={}))
        self._with_keys = [file for file in with_keys if file not in self._readable]
        self._hidden += self._with_keys
        self._secret_files: list[Path] = []  # those of the work tree, when the last command started
        self._git_configs: set[Path] = set()  # the repositories' and the user's, at that time
        self._top, git = repositories.enclosing(workspace)
        self._repositories = {git: self._top} if git else {}
        self._is_surveyed = False
        self._index = repositories.Index(self._top) if git else None
        outside = (path for path in (*self._repositories, *self._opened) if not within(path, [workspace]))
        self._writable = [workspace, *outside]
        sources = [Path(layer.source) for layer in files]
        sources += (workspace / ".claude" / name for name in ("settings.json", "settings.local.json"))  # deny rules
        self._configs = [workspace / "harness.toml", *(real(file) for file in sources if isfile(file))]
        self._hidden_prefixes = tuple(f"{path}/" for path in self._hidden if not self._top.is_relative_to(path))
        programs = [*places.SYSTEM, *places.programs(workspace)]
        self._bases = {
            False: self._base([*programs, *places.toolchains(workspace)], read_only=False),
            True: self._base(programs, read_only=True),
        }
        self._shown = [path for path in self._bases[False].having("read") if path != ROOT]

    def is_beyond_readers(self, name: str) -> bool:
        """Whether the path exists, and a command sees it only outside the read-only sandbox."""
        path = real(self._workspace / expanduser(name))
        is_hidden = self._bases[True].access_to(path) == "none" != self._bases[False].access_to(path)
        return is_hidden and exists(path) and not within(path, [Path("/dev")])

    def why_hidden(self, name: str) -> Literal["secret", "denied"] | None:
        """Why commands may not read the file at this absolute path, even if it is gone."""
        if self._limits and self._limits.denies("read", self._relative(name)):
            return "denied"
        is_secret = is_secret_file(name.rpartition("/")[2])
        if not (is_secret or f"{name}/".startswith(self._hidden_prefixes)):
            return None
        if within(path := Path(name), self._readable) or path in self._opened:
            return None
        return "secret" if is_secret else "denied"

    def work_trees(self) -> list[Path]:
        """The tops of the user's repositories."""
        return [top for git, top in self._repositories.items() if exists(git)]

    def files_with_credentials(self) -> list[Path]:
        """The work tree's secret files, and git's settings, where a remote may have a token."""
        return [*self._secret_files, *self._with_keys, *self._git_configs]

    def configs_to_replace(self, policy: Policy) -> list[Path]:
        """Those of git's settings that the command may read, and is not to see a token in."""
        configs = (path for path in self._git_configs if path not in self._opened and path not in self._readable)
        protected = {*policy.git_configs, *policy.guarded}
        return [path for path in configs if policy.access_to(path) == "read" or path in protected]

    def policy(self, shared: Iterable[Path] = (), *, read_only: bool = False) -> Policy:
        """`shared` are the folders that the session offers for reading, such as skills."""
        base, shared = self._bases[read_only], list(shared)
        policy, found = Policy(dict(base.access), read_only, dict(base.links)), self._survey.below([self._top])
        if not self._is_surveyed:  # an inner repository that a command makes is the agent's own
            known = (*map(Path, found.repositories), *(p if p.name == ".git" else p / ".git" for p in self._writable))
            self._repositories = {git: git.parent for git in known} | self._repositories
            self._is_surveyed = True

        secret = set(self._secrets(found.secrets, shared))
        self._secret_files = [path for path in secret if path.is_relative_to(self._top)]
        closed = secret | {path for path in self._hidden if exists(path)}
        if self._workspace in closed:
            raise ToolError(f"The workspace {self._workspace} is a folder that commands may not read. Use another.")
        for folder in shared:
            policy.show(folder)
        for path in policy.having("read"):
            if not closed.isdisjoint(path.parents) and not within(path, [self._workspace]):
                del policy.access[path]
        policy.access |= dict.fromkeys(closed, "none")
        for path in (*self._readable, *(each for each in map(real, shared) if self._harness_home in each.parents)):
            policy.show(path)
        policy.denied += (path for path in self._hidden if path in closed)
        self._deny(policy, {Path(path): left for path, left in found.denied.items()} | dict(self._denied_by_name()))
        self._guard(policy)
        if self._index and policy.access_to(self._top / ".git") != "none":
            by_name_only = {path for path in secret if str(path) not in found.denied and not within(path, self._hidden)}
            outermost = (path for path in policy.having("none") if policy.access_to(path.parent) != "none")
            policy.show_to_git(self._index.tracked(outermost), may_change=by_name_only)
        if self._top in self._repositories.values():
            top = f"{self._top}/"
            policy.kept_from_git = [
                name.removeprefix(top) for name in map(str, policy.having("none")) if name.startswith(top)
            ]
        return policy

    def newly_denied(self, policy: Policy) -> list[Path]:
        """What has appeared, since the policy was made, under a name that the user has denied writing."""
        if not self._limits or policy.read_only:
            return []
        found = self._survey.below([self._top]).denied
        new = {Path(path) for path in found if self._limits.denies("write", self._relative(path))}
        new = {path for path in new if policy.access_to(path) == "write"}
        return sorted(path for path in new if new.isdisjoint(path.parents))

    def _base(self, needed: list[Path], *, read_only: bool) -> Policy:
        policy, homes = Policy({ROOT: "none" if read_only else "read"}, read_only), places.homes()
        policy.access |= dict.fromkeys(filter(exists, (TMP, *homes)), "none")
        policy.access |= {path: "read" for path in (self._top,) if path != self._workspace}
        for path in filter(exists, self._writable):
            policy.access = {each: access for each, access in policy.access.items() if not within(each, [path])}
            policy.access[path] = "read" if read_only else "write"
        for path in filter(exists, dict.fromkeys([*needed, *self._readable])):
            if not any(within(home, [real(path)]) for home in homes) or path in self._readable:
                policy.show(path)
        for path in self._readable:
            if policy.access.get(path) == "none":  # the home folder itself, or /tmp
                policy.access[path] = "read"
        return policy

    def _secrets(self, found: list[str], shared: list[Path]) -> Iterator[Path]:
        nearby = self._survey.secrets_directly_in({Path.home(), *self._workspace.parents, *self._shown})
        names = [*found, *nearby, *self._survey.below(shared).secrets, *places.credentials()]
        for path in map(real, filter(exists, names)):
            # A history file is often a link to /dev/null.
            if path not in self._opened and not within(path, [*self._readable, Path("/dev/null")]):
                yield path

    def _guard(self, policy: Policy) -> None:
        of_git = [path for git, top in self._repositories.items() for path in repositories.controls(git, top)]
        configs = (path for path in of_git if path.name in repositories.CONFIGS)
        self._git_configs = {real(path) for path in (*configs, *places.git_configs()) if exists(path)}
        for path in (*self._configs, *of_git):
            is_config = path in of_git and path.name in repositories.CONFIGS and not islink(path)
            for name in {real(path.parent) / path.name, real(path)}:  # a link, and what it points to
                if policy.access_to(name) == "write" and name not in self._opened:
                    (policy.git_configs if is_config else policy.guarded).append(name)

    def _deny(self, policy: Policy, denied: dict[Path, Access]) -> None:
        for path, left in sorted(denied.items()):
            if (had := policy.access_to(path)) not in ("none", left):
                if lexists(path):
                    policy.access[path] = left
                    policy.denied.append(path)
                elif had == "write" and left == "read":
                    policy.guarded.append(path)
        if denied:  # a denial also covers what the settings opened below it
            for path, had in policy.access.items():
                if above := {denied[folder] for folder in path.parents if folder in denied}:
                    policy.access[path] = "none" if "none" in (had, *above) else "read"

    def _denied_by_name(self) -> Iterator[tuple[Path, Access]]:
        """What a survey cannot find: paths that are absent or outside. There, a wildcard closes its whole folder."""
        if not self._limits:
            return
        for effect, left in _LEFT_BY_DENIAL:
            for glob in self._limits.globs(effect):
                fixed = expanduser(_WILDCARD.sub("", glob))
                for path in {real(self._workspace / fixed), real(self._workspace / fixed.lstrip("/"))}:
                    if within(path, [self._workspace]):
                        if self._left_by_limits(str(path), True) == left:
                            yield path, left
                    elif (
                        not glob.startswith("!")
                        and (exists(path) or not _WILDCARD.search(glob))
                        and not within(self._workspace, [path])
                    ):
                        yield path, left

    def _left_by_limits(self, path: str, is_folder: bool) -> Access:
        assert self._limits
        name = self._relative(path)
        names = [name, f"{name}/\x01".removeprefix("./")] if is_folder else [name]  # `private/**` denies any entry
        names = [each for each in names if each != "."]  # `.*` does not mean the workspace
        if any(self._limits.denies("read", each) for each in names):
            return "none"
        return "read" if any(self._limits.denies("write", each) for each in names) else "write"

    def _relative(self, path: str) -> str:
        return "." if path == str(self._workspace) else path.removeprefix(f"{self._workspace}/")
