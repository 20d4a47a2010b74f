"""Puts an addition in place, sees in a new process whether it loads, and takes it back if it does not."""

import importlib
import json
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from harness_host import SetupError
from harness_plugin_add import contents
from harness_plugin_add.installers import own_installer
from harness_plugin_add.register import Addition, Register
from harness_plugin_add.sources import Fetched


def apply(register: Register, fetched: Fetched, found: contents.Contents, *, editable: bool = False) -> Addition:
    """Add it, in place of any earlier addition of that name. Raises `SetupError` if it was taken back."""
    earlier = register.all().get(fetched.name)
    new = Addition(fetched.name, fetched.source, fetched.pinned, found.distribution, folders=found.folders)
    may_fail = new.distribution or found.folders.get("rules")  # skills were read when the source was surveyed
    faults_before = _faults() if may_fail else set()
    register.create()
    with tempfile.TemporaryDirectory(dir=register.folder) as scratch, ExitStack() as taking_back:
        taking_back.callback(lambda: register.put(earlier) if earlier else register.drop(new))
        if new.distribution:
            _install(new, new.distribution, editable, taking_back)
        elif fetched.folder:
            # An update keeps the path, or a running session would lose the rules that it found there.
            new.copy = f"files/{new.name}/{new.name}"
            contents.copy(fetched.folder, Path(scratch, "new"), found)
            _swap_in(Path(scratch, "new"), register.folder / new.copy, taking_back)
        register.put(new)
        if may_fail and (faults := sorted(_faults() - faults_before)):
            raise SetupError("\n  ".join([f"{new.name} does not load, so it was taken back:", *faults]))
        taking_back.pop_all()
    if earlier and not new.copy:
        register.delete_copy(earlier)
    return new


def _swap_in(folder: Path, target: Path, taking_back: ExitStack) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if target.exists():
        taking_back.callback(target.rename(folder.with_name("old")).rename, target)
    taking_back.callback(folder.rename(target).rename, folder)


def take_away(register: Register, addition: Addition) -> None:
    """Uninstall or delete it."""
    if addition.distribution and _installed_from(addition.distribution):
        own_installer().uninstall(addition.distribution)
    register.drop(addition)


def is_in_place(register: Register, addition: Addition) -> bool:
    """False for a package that another environment got, and for what was removed by hand."""
    if addition.distribution:
        return bool(_installed_from(addition.distribution))
    return (register.folder / str(addition.copy)).is_dir()


def is_editable(name: str) -> bool:
    """Whether the installed distribution runs from its source folder."""
    return bool((installed := _installed_from(name)) and installed[1])


def _install(new: Addition, name: str, editable: bool, taking_back: ExitStack) -> None:
    installer, before = own_installer(), _installed_from(name)
    installer.install(name, new.pinned, editable=editable)
    # What came from a folder cannot be had again once that folder has changed.
    if before and not (before == (new.pinned, False) and Path(new.pinned).is_dir()):
        taking_back.callback(installer.install, name, before[0], editable=before[1])
    else:
        taking_back.callback(installer.uninstall, name)
    importlib.invalidate_caches()
    installed = distribution(name)
    if not installed.entry_points.select(group="harness_host"):
        raise SetupError(f"The package {name} is no plugin of harness-host, so it was taken back.")
    if not installed.read_text("direct_url.json"):
        new.pinned = f"{name}=={installed.version}"


def _installed_from(name: str) -> tuple[str, bool] | None:
    """The requirement that gives the installed copy again, and whether that copy is editable."""
    try:
        installed = distribution(name)
    except PackageNotFoundError:
        return None
    if not (origin := json.loads(installed.read_text("direct_url.json") or "{}")):
        return f"{name}=={installed.version}", False
    if "vcs_info" in origin:
        inner = f"#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else ""
        return f"git+{origin['url']}@{origin['vcs_info']['commit_id']}{inner}", False
    url = urlsplit(origin["url"])
    is_editable = origin.get("dir_info", {}).get("editable", False)
    return url2pathname(url.path) if url.scheme == "file" else origin["url"], is_editable


def _faults() -> set[str]:
    """What keeps the installed plugins or their rules from loading."""
    with tempfile.TemporaryDirectory() as empty:
        command = [sys.executable, "-P", str(Path(__file__).with_name("probe.py"))]
        done = subprocess.run(command, cwd=empty, stdin=subprocess.DEVNULL, capture_output=True)
    output, errors = (stream.decode(errors="replace").splitlines() for stream in (done.stdout, done.stderr))
    return set(errors[-1:] or ["Python stopped."]) if done.returncode else set(json.loads(output[-1]))
