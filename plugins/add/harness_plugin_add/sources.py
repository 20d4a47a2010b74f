"""Reads a source as a user types it, and fetches what it names."""

import json
import re
from dataclasses import dataclass
from importlib.metadata import distribution
from pathlib import Path
from urllib.parse import parse_qs, urlsplit
from urllib.request import url2pathname

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from harness_host import SetupError
from harness_plugin_add.programs import output_of

OPTIONAL_PLUGINS = ("acp", "adapters", "bridge", "finance", "local", "mcp", "postgres", "secrets", "serve", "temporal")

_SUFFIXES_OF_FILES = (".toml", ".md", ".txt", ".json", ".zip", ".gz", ".whl")
_GIT_URL = re.compile(r"(git\+)?(https?|ssh|file|git)://.+")
_SCP_FORM = re.compile(r"(\w[\w.-]*@[\w.-]+):(.+)")


@dataclass
class Fetched:
    """A source that is ready to be looked at."""

    name: str
    source: str  # means the same from any folder
    pinned: str  # a source that installers take too, and that always gives the same content if it is a git URL
    folder: Path | None = None  # its content; `None` for a package that only an installer can open


def fetch(source: str, scratch: Path, base: Path) -> Fetched:
    """`scratch` is an empty folder for a clone. A path is relative to `base`."""
    source = source.strip()
    if source.lower() in OPTIONAL_PLUGINS:
        own = fetch(_beside_the_host(source.lower()), scratch, base)
        return Fetched(source.lower(), source.lower(), own.pinned, own.folder)
    if _GIT_URL.fullmatch(source) or _SCP_FORM.fullmatch(source):
        return _clone(source, scratch)
    path = (base / Path(source).expanduser()).resolve()
    if source and path.is_dir():
        return Fetched(short_name(path.name), str(path), str(path), path)
    if path.suffix == ".whl" and path.is_file():
        return Fetched(short_name(path.name.partition("-")[0]), str(path), str(path))
    # Such a name is valid for a package too, and a stranger's package of that name must not be installed.
    if "://" not in source and (path.is_file() or path.suffix.lower() in _SUFFIXES_OF_FILES):
        raise SetupError(f"{source} is no folder or wheel here. To add a file, name the folder that holds it.")
    try:
        wanted = Requirement(source)
    except InvalidRequirement:
        raise SetupError(f"{source!r} is no folder, wheel, git URL or package name. Check its spelling.") from None
    return fetch(wanted.url, scratch, base) if wanted.url else Fetched(short_name(wanted.name), source, source)


def short_name(name: str) -> str:
    """The name by which an addition is listed, updated and removed."""
    normal = canonicalize_name(re.sub(r"[^\w.-]", "-", name.removesuffix(".git")))
    return normal.removeprefix("harness-plugin-").strip("-") or "unnamed"


def _clone(source: str, scratch: Path) -> Fetched:
    scp = _SCP_FORM.fullmatch(source)
    parts = urlsplit(f"ssh://{scp[1]}/{scp[2]}" if scp else source.removeprefix("git+"))
    if parts.password or (parts.username and parts.scheme.startswith("http")):
        raise SetupError("The URL holds a credential, which would be stored. Use ssh, or git's credential helper.")
    path, _, revision = parts.path.partition("@")
    url, inner = f"{parts.scheme}://{parts.netloc}{path}", parse_qs(parts.fragment).get("subdirectory", [""])[0]
    if re.fullmatch(r"[0-9a-f]{7,39}", revision):  # a server does not look up a short hash
        output_of("git", "clone", "--quiet", "--no-checkout", "--", url, scratch)
    else:
        output_of("git", "init", "--quiet", scratch)
        output_of("git", "-C", scratch, "fetch", "--quiet", "--depth=1", "--", url, revision or "HEAD")
        revision = "FETCH_HEAD"
    output_of("git", "-C", scratch, "checkout", "--quiet", revision, "--")
    commit, folder = output_of("git", "-C", scratch, "rev-parse", "HEAD"), (scratch / inner).resolve()
    if not (folder.is_dir() and folder.is_relative_to(scratch.resolve())):
        raise SetupError(f"{url} has no folder {inner!r}. Check what follows #subdirectory=.")
    pinned = f"git+{url}@{commit}" + (f"#subdirectory={inner}" if inner else "")
    return Fetched(short_name(Path(inner or path).name), source, pinned, folder)


def _beside_the_host(plugin: str) -> str:
    """One of our optional plugins, from wherever this host came from, and at the same commit or version."""
    host = distribution("harness-host")
    origin = json.loads(host.read_text("direct_url.json") or "{}")
    if not origin:
        return f"harness-plugin-{plugin}=={host.version}"
    if "vcs_info" in origin:
        return f"git+{origin['url']}@{origin['vcs_info']['commit_id']}#subdirectory=plugins/{plugin}"
    if not (folder := Path(url2pathname(urlsplit(origin["url"]).path), "plugins", plugin)).is_dir():
        raise SetupError(
            f"This harness-host came from {origin['url']}, which has no plugins/{plugin}. "
            f"Give that folder of a clone, or its git URL with #subdirectory=plugins/{plugin}."
        )
    return str(folder)
