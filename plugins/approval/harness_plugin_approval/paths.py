"""Matches a rule's pattern against paths, in the host's one dialect of globs."""

import os
import posixpath
import re
from functools import lru_cache
from pathlib import Path, PurePath

from harness_host import Globs


def rooted(glob: str, workspace: Path | None) -> str:
    """The glob without `~` and `..`. One that starts with the workspace's own path starts at the root instead."""
    if glob.startswith("~/"):
        glob = Path.home().as_posix() + glob[1:]
    elif ".." in glob.split("/") and workspace:
        glob = posixpath.normpath(posixpath.join(workspace.as_posix(), glob))
    if workspace and f"{glob}/".startswith(root := f"{workspace.as_posix()}/"):
        glob = f"./{glob[len(root) :]}"
    return "*" if glob in (".", "./") else glob


def allows(glob: str, path: str, workspace: Path | None) -> bool:
    """Only a glob that starts with a slash reaches outside the workspace. A malformed one allows nothing."""
    glob = rooted(glob, workspace)
    if (PurePath(path).is_absolute() or ".." in PurePath(path).parts) and not glob.startswith("/"):
        return False
    try:
        return compiled(glob, ignore_case=False).matches(posixpath.normpath(path))
    except ValueError:
        return False


def denied_globs(glob: str, workspace: Path | None) -> list[str]:
    """The glob and, if its first folders are a link, the same glob for the link's target: paths come resolved."""
    globs = [rooted(glob, workspace)]
    fixed = re.match(r"(?:[^*?\[{!\\/]*(?:/|$))*", globs[0])
    if workspace and fixed and (start := fixed[0].rstrip("/")):
        given = workspace / start
        if (real := Path(os.path.realpath(given))) != given:
            globs.append(rooted(real.as_posix() + globs[0][len(start) :], workspace))
    return globs


def denies(glob: str, path: str, workspace: Path | None) -> bool:
    """Case is ignored, as some file systems ignore it. An absolute glob may name a folder above the workspace."""
    names = [path, (workspace / path).as_posix()] if workspace and glob.startswith("/") else [path]
    return any(map(compiled(glob, ignore_case=True).matches, names))


@lru_cache(maxsize=512)
def compiled(glob: str, *, ignore_case: bool) -> Globs:
    """Raises `ValueError` if the glob is malformed."""
    return Globs([glob], ignore_case=ignore_case)
