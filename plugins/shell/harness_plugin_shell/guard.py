"""Undoes a command's changes to guarded files, where no mechanism could stop them: bubblewrap cannot keep a name
from being created, and Landlock cannot spare one file in a writable folder. The supervisor runs this.
"""

# Importing pathlib would slow every command.
# ruff: noqa: PTH101, PTH102, PTH103, PTH112, PTH115, PTH116, PTH120, PTH123, PTH208, PTH211
import os
import stat

Snapshot = tuple[int, "bytes | str | dict[str, Snapshot]"] | None  # a mode, and content, a link's target or entries


class Guard:
    def __init__(self, paths: list[str], keep_in: str) -> None:
        self._before, self._keep_in = {path: _snapshot(path) for path in paths}, keep_in

    def undo(self) -> list[str]:
        """Put back what has changed, and say so."""
        notices = []
        for path, before in self._before.items():
            folder = os.path.dirname(path)
            if os.path.isdir(folder) and _snapshot(path) != before:  # a repository that is gone stays gone
                try:
                    notices.append(f"Commands may not change {path}, so that was undone.{self._restore(path, before)}")
                except OSError as error:
                    notices.append(f"Commands may not change {path}, but it could not be put back: {error}.")
        return notices

    def _restore(self, path: str, before: Snapshot) -> str:
        import shutil
        import tempfile

        folder, notice = os.path.dirname(path), ""
        if os.path.realpath(folder) != folder:  # writing there would act for the command, outside its sandbox
            raise OSError(f"{folder} has become a link")
        if not os.access(folder, os.W_OK | os.X_OK):
            os.chmod(folder, os.stat(folder).st_mode | stat.S_IRWXU)
        if os.path.lexists(path):
            # The user may have edited it meanwhile, so nothing is thrown away.
            os.makedirs(self._keep_in, mode=0o700, exist_ok=True)
            notice = f" The changed version is in {shutil.move(path, tempfile.mkdtemp(dir=self._keep_in))}."
        _write(path, before)
        return notice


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
