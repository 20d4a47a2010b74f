"""Guards what a read-only mount cannot. A mount cannot keep a name from being created, so that is undone. Git's config
must take harmless settings, such as a branch's upstream, but none that runs a program, so each change is looked at.
"""

# ruff: noqa: PTH101, PTH102, PTH103, PTH108, PTH112, PTH115, PTH116, PTH119, PTH120, PTH123, PTH208, PTH211
import errno
import os
import stat

Snapshot = tuple[int, "bytes | str | dict[str, Snapshot]"] | None  # a mode, and content, a link's target or entries
# The path of the copy that a command sees in place of a config with tokens, and the original of each line that differs.
StandIn = tuple[str, dict[bytes, bytes]]
PLACEHOLDER = "secret-withheld-"  # valid in a URL, unlike the usual marker

_HARMLESS_SETTING = r"""(?x)
    branch\..+\.(?!mergeoptions)[\w-]+ | branch\.(sort|autosetup\w+)
    | remote\..+\.(url|pushurl|fetch|push|tagopt|prune|mirror|promisor|partialclonefilter|gh-resolved)
    | remote\.pushdefault | submodule\..+\.(url|active|branch) | submodule\.(active|recurse)
    | (user|author|committer)\.(name|email) | (advice|color|pull|push|fetch|rebase|rerere|status|log|index|init)\.
      (?!templatedir)[\w.]+
    | core\.(autocrlf|eol|safecrlf|filemode|ignorecase|symlinks|quotepath|sparsecheckout\w*|untrackedcache|longpaths)
    | core\.(abbrev|whitespace) | commit\.(verbose|cleanup) | extensions\.worktreeconfig | user\.signingkey
    | (commit|tag)\.gpgsign | merge\.(ff|conflictstyle) | diff\.(algorithm|renames) | gc\.auto | lfs\.repository\w+
"""


class Guard:
    """Keeps `paths` as they are, and `git_configs` free of new programs. What it removes goes to `keep_in`."""

    def __init__(
        self, paths: list[str], git_configs: list[str], git: str | None, keep_in: str, stand_ins: dict[str, StandIn]
    ) -> None:
        self._before = {path: _snapshot(path) for path in (*paths, *git_configs)}
        self._git, self._keep_in, self._stand_ins = git, keep_in, stand_ins
        self._git_configs = git_configs if git else []

    def replace_settings(self, path: str) -> None:
        """Do the rename with which git changes a config that is read-only to it. Raises `OSError` to refuse that."""
        lock = f"{path}.lock"
        if os.path.realpath(lock) != lock or not self._git or not (new := _snapshot(lock)) or not stat.S_ISREG(new[0]):
            raise OSError(errno.EACCES, path)
        old, written = _content(_snapshot(path)), _content(new)
        copy, originals = self._stand_ins.get(path, ("", {}))
        content = _with_tokens(written, originals)
        if copy and _with_tokens(_content(_snapshot(copy)), originals) != old:
            _refuse(path, "Git's settings have changed since this command began. Set that in a new command.")
        if copy and content.count(PLACEHOLDER.encode()) > old.count(PLACEHOLDER.encode()):
            _refuse(path, f"{PLACEHOLDER}N stands for a token, which only a command with network=true can move.")
        if keys := ", ".join(_may_run_programs(self._settings(old), self._settings(content))):
            _refuse(path, f"The sandbox lets no command set {keys}: that could run a program. The user can set it.")
        _overwrite(path, content)
        if copy:
            _overwrite(copy, written)
        os.unlink(lock)

    def undo(self) -> list[str]:
        """Put back what has changed, and say so."""
        notices = []
        for path, before in self._before.items():
            # A repository that is gone stays gone.
            if not os.path.isdir(os.path.dirname(path)) or (now := _snapshot(path)) == before:
                continue
            try:
                if path in self._git_configs and (keys := self._reset_settings(path, before, now)) is not None:
                    self._before[path] = _snapshot(path) if keys else now
                    if keys:
                        notices.append(
                            f"The sandbox undid the change to {', '.join(keys)} in {path}: that could run a program. "
                            f"The changed version is in {self._keep(path, now)}."
                        )
                else:
                    kept = self._restore(path, before)
                    notices.append(f"The sandbox lets no command change {path}, so that was undone.{kept}")
            except OSError as error:
                notices.append(f"The sandbox lets no command change {path}, but it could not be put back: {error}.")
        return notices

    def _reset_settings(self, path: str, before: Snapshot, now: Snapshot) -> list[str] | None:
        """Give each setting that is not harmless its old values. `None` if the file must be put back whole."""
        if not (now and stat.S_ISREG(now[0]) and os.path.realpath(path) == path):
            return None
        try:
            keys = _may_run_programs(old := self._settings(_content(before)), self._settings(_content(now)))
            for key in keys:
                self._config(path, "--unset-all", "--", key)
                for value in old.get(key, ()):
                    self._config(path, "--add", "--", key, value)
        except OSError:
            return None
        return keys

    def _settings(self, content: bytes) -> dict[str, list[str]]:
        settings: dict[str, list[str]] = {}
        for entry in self._config("-", "--no-includes", "--list", "-z", content=content).split("\0")[:-1]:
            key, has_value, value = entry.partition("\n")
            settings.setdefault(key, []).append(value if has_value else "true")
        return settings

    def _config(self, file: str, *arguments: str, content: bytes = b"") -> str:
        import subprocess

        command = [str(self._git), "config", "--file", file, *arguments]
        done = subprocess.run(command, input=content, capture_output=True, env={})
        if done.returncode:
            raise OSError(os.fsdecode(done.stderr))
        return os.fsdecode(done.stdout)

    def _keep(self, path: str, snapshot: Snapshot) -> str:
        _write(copy := f"{new_folder_in(self._keep_in)}/{os.path.basename(path)}", snapshot)
        return copy

    def _restore(self, path: str, before: Snapshot) -> str:
        import shutil

        folder, notice = os.path.dirname(path), ""
        if os.path.realpath(folder) != folder:  # writing there would act for the command, outside its sandbox
            raise OSError(f"{folder} has become a link")
        if not os.access(folder, os.W_OK | os.X_OK):
            os.chmod(folder, os.stat(folder).st_mode | stat.S_IRWXU)
        if os.path.lexists(path):
            # The user may have edited it meanwhile, so nothing is thrown away.
            notice = f" The changed version is in {shutil.move(path, new_folder_in(self._keep_in))}."
        _write(path, before)
        return notice


def _refuse(path: str, reason: str) -> None:
    os.write(1, os.fsencode(f"[{reason}]\n"))
    raise OSError(errno.EACCES, path)


def _with_tokens(content: bytes, originals: dict[bytes, bytes]) -> bytes:
    """By whole lines, so that a token goes back only into the address that had it."""
    return b"\n".join(originals.get(line, line) for line in content.split(b"\n"))


def _overwrite(path: str, content: bytes) -> None:
    """In place, since a new file would not be under the mounts of running jobs. It is valid after each call."""
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o666), "wb", buffering=0) as file:
        file.write(content.ljust(os.fstat(file.fileno()).st_size, b"\n"))
        file.truncate(len(content))


def _content(snapshot: Snapshot) -> bytes:
    return snapshot[1] if snapshot and isinstance(snapshot[1], bytes) else b""


def _may_run_programs(old: dict[str, list[str]], new: dict[str, list[str]]) -> list[str]:
    """The settings that have changed, and are not known to be harmless."""
    import re

    return sorted(key for key in new if old.get(key) != new[key] and not re.fullmatch(_HARMLESS_SETTING, key))


def new_folder_in(parent: str) -> str:
    """A folder for one thing that was taken out of the workspace."""
    import tempfile

    os.makedirs(parent, mode=0o700, exist_ok=True)
    return tempfile.mkdtemp(dir=parent)


def _snapshot(path: str) -> Snapshot:
    try:
        mode = os.lstat(path).st_mode
    except OSError:
        return None
    try:
        if stat.S_ISLNK(mode):
            return mode, os.readlink(path)
        if stat.S_ISDIR(mode):
            return mode, {name: _snapshot(f"{path}/{name}") for name in os.listdir(path)}
        if stat.S_ISREG(mode):
            with open(path, "rb") as file:
                return mode, file.read()
    except (OSError, RecursionError):
        pass
    return mode, b""


def _write(path: str, snapshot: Snapshot) -> None:
    if snapshot is None:
        return
    mode, content = snapshot
    if isinstance(content, str):
        os.symlink(content, path)
        return
    if isinstance(content, dict):
        os.mkdir(path)
        for name, inner in content.items():
            _write(f"{path}/{name}", inner)
    else:
        with open(path, "xb") as file:
            file.write(content)
    os.chmod(path, stat.S_IMODE(mode))
