"""The places outside a workspace that commands need, and those that they must not see."""

# pathlib raises on a loop of links, or in a folder that cannot be searched; os.path does not.
# ruff: noqa: PTH110, PTH111, PTH117
import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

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

SYSTEM = [
    Path("/", name)
    for name in ["usr", "bin", "sbin", "lib", "lib32", "lib64", "libx32", "etc", "opt", "nix", "snap", "sys"]
]
_TOOLCHAINS = """
    .cargo .rustup .pyenv .rbenv .rvm .gem .nvm .volta .fnm .bun .deno .asdf .sdkman .jdks .m2 .gradle .ivy2 .sbt
    .dotnet .nuget .ghcup .cabal .stack .opam .julia .pub-cache .mix .hex .conda .condarc .mamba .pixi .virtualenvs
    .nix-profile .tool-versions .python-version .pip go/pkg go/bin miniconda3 anaconda3 miniforge3 micromamba
    .local/bin .local/lib .local/pipx .local/share/uv .local/share/pipx .local/share/mise .local/share/pnpm
    .local/share/fnm .local/share/virtualenvs .local/share/hatch .local/share/pypoetry .local/share/gem
    .cache/pypoetry .cache/ms-playwright .cache/puppeteer .cache/Cypress .cache/node .cache/pre-commit
    .config/pip .config/uv .config/mise .config/go .config/pypoetry .config/ruff .npmrc
"""
_TOOLCHAIN_VARIABLES = """
    JAVA_HOME CARGO_HOME RUSTUP_HOME GOROOT GOMODCACHE PYENV_ROOT NVM_DIR VIRTUAL_ENV CONDA_PREFIX ANDROID_HOME
    PYTHONPATH NODE_PATH LD_LIBRARY_PATH SSL_CERT_FILE REQUESTS_CA_BUNDLE NODE_EXTRA_CA_CERTS PIP_CONFIG_FILE
"""
_GIT_FILE_SETTING = re.compile(r'^\s*(path|excludesfile|attributesfile)\s*=\s*"?([^"\n]+?)"?\s*$', re.I | re.M)


def real(path: str | Path) -> Path:
    """The path with every link followed."""
    return Path(os.path.realpath(path))


def within(path: Path, folders: Iterable[Path]) -> bool:
    """Whether the path is one of the folders, or lies below one."""
    name = f"{path}/"  # as text, since `is_relative_to` is slow, and this is called often
    return any(name.startswith(f"{folder}/".replace("//", "/")) for folder in folders)


def text_of(file: Path) -> str:
    """A small file's text, or nothing if it cannot be read."""
    try:
        return os.fsdecode(file.read_bytes()).strip() if file.is_file() else ""
    except OSError:
        return ""


def trusted_program(name: str, workspace: Path) -> str | None:
    """A program on the PATH that no command can have put there."""
    folders = (each for each in os.get_exec_path() if os.path.isabs(each) and not within(real(each), [workspace]))
    return shutil.which(name, path=os.pathsep.join(folders))


def homes() -> set[Path]:
    """The user's home folder, by $HOME and by the system's list of users."""
    import pwd

    found = {Path.home()}
    with suppress(KeyError):
        found.add(Path(pwd.getpwuid(os.geteuid()).pw_dir))
    return {home for home in map(real, found) if home.parent != home and not within(home, [*SYSTEM, Path("/dev")])}


def credentials() -> Iterator[str]:
    """The usual stores of credentials, whether they exist or not."""
    for folder, names in (Path.home(), _IN_HOME), (_config_home(), _IN_CONFIG):
        yield from (f"{folder}/{name}" for name in names.split())
    yield from _IN_SYSTEM.split()
    yield from (path for name in _NAMED_BY for path in os.environ.get(name, "").split(":") if path.strip("/"))


def programs(workspace: Path) -> Iterator[Path]:
    """The folders on the PATH with what is installed beside them, and git's settings."""
    home_folders = homes()
    for folder in map(Path, dict.fromkeys(os.get_exec_path())):
        if folder.is_absolute() and not within(folder, [workspace]):
            yield from _installation(folder)
            if within(folder, home_folders):
                yield from _linked_from(folder)
    yield from (Path(sys.base_prefix), Path(sys.prefix))
    yield _config_home() / "git"
    for file in git_configs():
        yield file
        yield from (file.parent / os.path.expanduser(name) for _, name in _GIT_FILE_SETTING.findall(text_of(file)))


def _linked_from(folder: Path) -> Iterator[Path]:
    with suppress(OSError):
        links = {Path(each): real(each.path).parent for each in os.scandir(folder) if each.is_symlink()}
        yield from (link for link, place in links.items() if place.name != "bin")
        for place in dict.fromkeys(place for place in links.values() if place.name == "bin"):
            yield from _installation(place)


def ignored_by_user() -> str:
    """The text of the user's own ignore file for git."""
    settings = (each for file in git_configs() for each in _GIT_FILE_SETTING.findall(text_of(file)))
    named = [Path(os.path.expanduser(name)) for key, name in settings if key.lower() == "excludesfile"]
    return text_of(named[-1] if named else _config_home() / "git/ignore")


def git_configs() -> list[Path]:
    """The files with the user's own settings for git."""
    return [_config_home() / "git/config", Path(os.environ.get("GIT_CONFIG_GLOBAL") or Path.home() / ".gitconfig")]


def _config_home() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")


def toolchains(workspace: Path) -> Iterator[Path]:
    """Where compilers, runtimes and their packages are usually installed."""
    yield from (home / name for home in {Path.home(), *homes()} for name in _TOOLCHAINS.split())
    named = (Path(each) for name in _TOOLCHAIN_VARIABLES.split() for each in os.environ.get(name, "").split(":"))
    yield from (path for path in named if path.is_absolute() and not within(path, [workspace]))
    yield from _editable_sources(workspace)
    for name in (".venv", "venv"):
        prefix = real(workspace / name / "bin/python").parent.parent
        if any(prefix.glob("lib/python*/os.py")):  # a command may have made the link, so it must lead to a Python
            yield prefix


def _editable_sources(workspace: Path) -> Iterator[Path]:
    """The modules that an environment on the PATH imports from elsewhere, after `pip install -e`.

    An environment in the workspace does not count: a command could make it name any folder.
    """
    prefixes = {real(folder).parent for folder in os.get_exec_path() if os.path.isabs(folder)}
    environments = (each for each in prefixes if not within(each, [workspace]))
    for site in (site for each in environments for site in each.glob("lib/python*/site-packages")):
        for line in (line for file in site.glob("*.pth") for line in text_of(file).splitlines()):
            if os.path.isabs(line) and not within(folder := Path(line), [workspace]):
                yield from (*folder.glob("*.py"), *(file.parent for file in folder.glob("*/__init__.py")))
        for finder in site.glob("__editable__*finder.py"):  # setuptools maps each package's name to its place
            mapping = "".join(re.findall(r"(?m)^MAPPING\b.*", text_of(finder)))
            yield from (Path(path + ending) for path in re.findall(r"'(/[^']*)'", mapping) for ending in ("", ".py"))


def _installation(folder: Path) -> Iterator[Path]:
    yield folder
    if folder.name in ("bin", "shims") and folder.parent.name != ".local":
        if folder.name == "shims" or os.path.exists(folder.parent / "pyvenv.cfg"):
            yield folder.parent
        yield from (folder.parent / name for name in ("lib", "lib64", "libexec", "include", "share", "conf", "ssl"))
