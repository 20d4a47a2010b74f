"""Makes and enters Linux namespaces, and builds the file system that a command sees in them."""

# ruff: noqa: PTH102, PTH103, PTH110, PTH112, PTH115, PTH120, PTH121, PTH123, PTH211
import errno
import os
import stat
import struct

from harness_plugin_shell.inside.kernel import SYSTEM_CALLS, call, end_with_parent, rename_process

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
else:
    import _signal as signal

_MOUNT, _UTS, _IPC, _USER, _PID, _NET = 0x20000, 0x4000000, 0x8000000, 0x10000000, 0x20000000, 0x40000000
_READ_ONLY, _NO_SUID, _NO_DEVICES, _NO_EXEC, _REMOUNT, _BIND, _RECURSIVE = 1, 2, 4, 8, 32, 4096, 16384
_PRIVATE, _DETACH, _SET_INTERFACE_FLAGS, _INTERFACE_UP = 1 << 18, 2, 0x8914, 1
_DEVICES = ("null", "zero", "full", "random", "urandom", "tty")
_DEVICE_LINKS = {"fd": "/proc/self/fd", "ptmx": "pts/ptmx", "stdin": "fd/0", "stdout": "fd/1", "stderr": "fd/2"}


def create(joined: list[int], new_user: bool) -> None:
    """Make a session's namespaces, with a loopback and a first process. They last until the caller ends."""
    for namespace in joined:
        call("setns", namespace, 0)
    if new_user:
        user, group = os.geteuid(), os.getegid()
        call("unshare", _USER)
        for name, text in ("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1"):
            with open(f"/proc/self/{name}", "w") as file:
                file.write(text)
    call("unshare", _NET | _PID | _IPC)
    call("ioctl", call("socket", 2, 2, 0), _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _INTERFACE_UP))
    if not os.fork():  # it keeps its capabilities, so that no command can inspect it
        end_with_parent()
        rename_process(b"sandbox")
        os.closerange(0, 3)
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        while True:
            signal.pause()


def enter(joined: list[int], own_processes: bool) -> None:
    """Join a session's namespaces. Only a child of the caller is among their processes."""
    for namespace in joined:
        call("setns", namespace, 0)
        os.close(namespace)
    call("unshare", _MOUNT | _UTS | (_PID | _IPC if own_processes else 0))


def build(root: str, view: list[tuple[str, str, str]]) -> None:
    """Assemble the view in the empty folder `root`, and make it the whole file system.

    An entry is a path, its kind (read, write, none or link) and its source. Parents come first.
    """
    _mount(None, "/", None, _RECURSIVE | _PRIVATE)
    with open("/proc/self/mountinfo", "rb") as file:
        points = [os.fsdecode(row.split()[4].decode("unicode_escape").encode("latin-1")) for row in file]
    empty = []
    for path, kind, source in view:
        target = (root + path).rstrip("/")
        try:
            if kind == "link":
                os.makedirs(os.path.dirname(target), exist_ok=True)
                os.symlink(source, target)
            elif kind != "none":
                _bind(source, target)
                if kind == "read":
                    _seal_tree(source.rstrip("/"), target, points)
            elif os.path.isdir(path):
                _mount_empty(target)
                empty.append(target)
            elif os.path.lexists(target):
                _bind("/dev/null", target)
                _seal(target)  # which forbids devices, so that opening it fails
        except FileNotFoundError:
            if os.path.lexists(source):  # otherwise it has gone since it was listed
                raise
        if path == "/":
            _add_devices(f"{root}/dev")
            _add_processes(f"{root}/proc")
    for target in (*empty, f"{root}/dev"):  # last, since what is shown inside needed its mount point
        _seal(target)
    os.chdir(root)
    call("syscall", SYSTEM_CALLS["pivot_root"], b".", b".")
    call("umount2", b".", _DETACH)


class ProtectedFiles:
    """The view's hidden and read-only files. A mount goes when its file is replaced from outside, as by an editor."""

    def __init__(self, view: list[tuple[str, str, str]]) -> None:
        files = (entry for entry in view if entry[1] in ("none", "read") and not os.path.isdir(entry[0]))
        self._sources = {path: "/dev/null" if kind == "none" else source for path, kind, source in files}

    def cover_again(self) -> None:
        """Mount anew over each file that has lost its mount."""
        for path, source in self._sources.items():
            try:
                is_covered = os.path.samefile(source, path) and os.statvfs(path).f_flag & os.ST_RDONLY
                if not is_covered and stat.S_ISREG(os.lstat(path).st_mode):
                    _bind(source, path)
                    _seal(path)
            except OSError:  # it is gone, for now
                continue


def _add_devices(folder: str) -> None:
    _mount_empty(folder)
    for name in _DEVICES:
        _bind(f"/dev/{name}", f"{folder}/{name}")
    for name, source in _DEVICE_LINKS.items():
        os.symlink(source, f"{folder}/{name}")
    _mount_empty(f"{folder}/shm")
    os.mkdir(f"{folder}/pts")
    _mount("devpts", f"{folder}/pts", "devpts", _NO_SUID | _NO_EXEC, b"newinstance,ptmxmode=0666,mode=620")


def _add_processes(folder: str) -> None:
    os.makedirs(folder, exist_ok=True)
    _mount("proc", folder, "proc", _NO_SUID | _NO_DEVICES | _NO_EXEC)
    for name in ("sys", "sysrq-trigger", "irq", "bus"):  # root could write these without any capability
        if os.path.exists(path := f"{folder}/{name}"):
            _bind(path, path)
            _seal(path)


def _mount_empty(target: str) -> None:
    os.makedirs(target, exist_ok=True)
    os.close(_open_without_links(target))
    _mount("tmpfs", target, "tmpfs", _NO_SUID | _NO_DEVICES, b"mode=755")


def _bind(source: str, target: str) -> None:
    origin = _open_without_links(source)
    if not os.path.lexists(target):
        is_folder = stat.S_ISDIR(os.fstat(origin).st_mode)
        os.makedirs(target if is_folder else os.path.dirname(target), exist_ok=True)
        if not is_folder:
            os.close(os.open(target, os.O_CREAT | os.O_EXCL))
    place = _open_without_links(target)
    _mount(f"/proc/self/fd/{origin}", f"/proc/self/fd/{place}", None, _BIND | _RECURSIVE)
    os.close(origin)
    os.close(place)


def _open_without_links(path: str) -> int:
    """A running job could have put a link in the path, to have something else mounted."""
    descriptor = os.open(path, os.O_PATH)
    if os.readlink(f"/proc/self/fd/{descriptor}") != path:
        raise OSError(f"{path} has become a link")
    return descriptor


def _seal_tree(source: str, target: str, points: list[str]) -> None:
    _seal(target)
    for point in points:
        if point.startswith(f"{source}/"):
            try:
                _seal(target + point.removeprefix(source))
            except OSError as error:
                if error.errno not in (errno.EACCES, errno.ENOENT, errno.EINVAL):  # out of reach, or covered
                    raise


def _seal(target: str) -> None:
    flags = _REMOUNT | _BIND | _READ_ONLY | _NO_SUID | _NO_DEVICES
    try:
        _mount(None, target, None, flags)
    except PermissionError:  # a mount that forbids programs must go on forbidding them
        _mount(None, target, None, flags | _NO_EXEC)


def _mount(source: str | None, target: str, kind: str | None, flags: int, options: bytes | None = None) -> None:
    call("mount", *(each and os.fsencode(each) for each in (source, target, kind)), flags, options)
