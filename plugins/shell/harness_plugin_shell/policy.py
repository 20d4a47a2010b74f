"""What a command may read and write, in terms that suit either mechanism."""

# pathlib raises on a loop of links, or in a folder that cannot be searched; os.path does not.
# ruff: noqa: PTH110, PTH111, PTH112, PTH113
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from os.path import exists, expanduser, isdir, isfile, realpath
from pathlib import Path
from typing import Literal

from harness_host import HostView, ToolError
from harness_plugin_shell.settings import Settings
from harness_plugin_shell.survey import Survey

Access = Literal["write", "read", "none"]

_IN_HOME = """
    .ssh .gnupg .aws .azure .kube .docker .oci .password-store .pki .vault-token .terraformrc .s3cfg .boto .my.cnf
    .terraform.d/credentials.tfrc.json .cargo/credentials .cargo/credentials.toml .gem/credentials .m2/settings.xml
    .gradle/gradle.properties .cache/huggingface/token .cache/huggingface/stored_tokens .huggingface .kaggle
    .local/share/keyrings .local/share/kwalletd .local/share/python_keyring .local/share/uv/credentials
    .local/share/harness-host .local/share/fish .claude/.credentials.json .claude.json .codex/auth.json
    .gemini/oauth_creds.json .mozilla .thunderbird .Xauthority
    .bashrc .bash_profile .profile .zshrc .zshenv .zprofile .bash_history .zsh_history .python_history .psql_history
"""
_IN_CONFIG = """
    gh glab-cli hub gcloud doctl op rclone sops age fish github-copilot git/credentials containers/auth.json
    pypoetry/auth.toml composer/auth.json google-chrome chromium BraveSoftware mozilla harness-host/harness.toml
"""
_IN_SYSTEM = "/etc/shadow /etc/shadow- /etc/gshadow /etc/gshadow- /etc/ssh /etc/ssl/private /run/secrets"
_NAMED_BY = ("KUBECONFIG", "GOOGLE_APPLICATION_CREDENTIALS", "AWS_SHARED_CREDENTIALS_FILE", "GNUPGHOME", "NETRC")
# Through each of these, git can be made to run a program the next time that the user calls it.
_GIT_CONTROLS = ("config", "config.worktree", "commondir", "hooks")


@dataclass(frozen=True)
class Policy:
    access: dict[Path, Access]  # by real path; the deepest entry above a file counts
    guarded: list[Path]  # to be left as they are, or absent, although their folders are writable

    def having(self, access: Access) -> list[Path]:
        return [path for path, each in self.access.items() if each == access]

    def access_to(self, path: Path) -> Access:
        return next(self.access[each] for each in (path, *path.parents) if each in self.access)


class Planner:
    """Makes each command's policy, from the settings and from what is on disk just then."""

    def __init__(self, settings: Settings, workspace: Path, host: HostView, journal: Path | None = None) -> None:
        def named(paths: Iterable[str]) -> list[Path]:
            # Links are followed now and never again: a command could redirect one in the workspace.
            return [_real(workspace / expanduser(path)) for path in paths]

        self._workspace, self._harness_home, self._survey = workspace, _real(host.home), Survey()
        self._readable, self._hidden = named(settings.readable), named(settings.hidden)
        self._opened = named(settings.writable)
        self._writable = [workspace, *(path for path in self._opened if not _within(path, [workspace]))]
        self._private = [self._harness_home]
        if journal:
            self._private += (Path(f"{journal}{ending}") for ending in ("", "-wal", "-shm", "-journal", "-owners"))
        sources = (Path(layer.source) for layer in host.layers if layer.is_file)
        self._configs = [workspace / "harness.toml", *(_real(file) for file in sources if isfile(file))]
        self._repositories: set[Path] | None = None

    def policy(self, temp: Path, shared: Iterable[Path] = (), *, read_only: bool = False) -> Policy:
        """`shared` are the folders that the session offers for reading, such as skills."""
        shared = [_real(path) for path in shared]
        secrets, repositories = self._survey.below([self._workspace])
        if self._repositories is None:  # an inner one that a command makes is the agent's own, to configure or delete
            self._repositories = {*repositories, *(p if p.name == ".git" else p / ".git" for p in self._writable)}

        policy = Policy({Path("/"): "read", temp: "write"}, [])
        for path in self._writable:
            if _real(path) == path and exists(path):
                policy.access[path] = "read" if read_only else "write"
        policy.access.update((path, "none") for path in self._unreadable(secrets, shared) if exists(path))
        if policy.access.get(self._workspace) == "none":
            raise ToolError(f"The workspace {self._workspace} is a folder that commands may not read. Use another.")
        for path in (*self._readable, *(skills for skills in shared if self._harness_home in skills.parents)):
            if exists(path) and path not in policy.access and policy.access_to(path) == "none":
                policy.access[path] = "read"

        for path in (*self._configs, *(each for git in self._repositories for each in _git_controls(git))):
            for name in {_real(path.parent) / path.name, _real(path)}:  # a link, and what it points to
                if policy.access_to(name) == "write" and name not in self._opened:
                    policy.guarded.append(name)
        return policy

    def _unreadable(self, secrets: list[Path], shared: list[Path]) -> Iterator[Path]:
        nearby = self._survey.secrets_in({Path.home(), *self._workspace.parents})
        for path in map(_real, (*secrets, *nearby, *self._survey.below(shared)[0], *_credentials())):
            # A history file is often a link to /dev/null.
            if path not in self._opened and not _within(path, [*self._readable, Path("/dev")]):
                yield path
        yield from (*self._private, *self._hidden)


def _credentials() -> Iterator[Path]:
    config = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    yield from (Path.home() / name for name in _IN_HOME.split())
    yield from (config / name for name in _IN_CONFIG.split())
    yield from map(Path, _IN_SYSTEM.split())
    yield from (Path(path) for name in _NAMED_BY for path in os.environ.get(name, "").split(":") if path.strip("/"))


def _git_controls(git: Path) -> Iterator[Path]:
    if not isdir(git):
        yield from [git] if exists(git) else []  # a file that says where the folder is
        return
    if exists(git / "HEAD"):
        yield from (git / name for name in _GIT_CONTROLS)
        inner = [*git.glob("modules/*/"), *git.glob("worktrees/*/")]
    else:  # a submodule's name may have several parts
        inner = list(git.glob("*/"))
    for folder in inner:
        yield from () if folder.is_symlink() else _git_controls(folder)


def _within(path: Path, folders: Iterable[Path]) -> bool:
    return any(path.is_relative_to(folder) for folder in folders)


def _real(path: Path) -> Path:
    return Path(realpath(path))
