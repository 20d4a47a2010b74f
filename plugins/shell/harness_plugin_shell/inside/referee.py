"""Decides the system calls that Landlock cannot: it can neither spare one file in a granted folder, nor tell
loopback from the network. The kernel holds each such call until it is answered here (seccomp's user notification).

A program can change a call's arguments after they were read, so this stops ordinary programs and not one written
to defeat it. Landlock's rules, and the tie of each socket to loopback, hold against those too.
"""

# ruff: noqa: PTH115, PTH118, PTH123
import _socket
import ctypes
import errno
import os
import select
import struct
import sys

from harness_plugin_shell.inside.kernel import SYSTEM_CALLS, call

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_RECEIVE, _SEND, _ADD_DESCRIPTOR, _CONTINUE = 0xC0502100, 0xC0182101, 0x40182103, 1
_HERE, _LONGEST_PATH, _LISTENING = -100, 4096, "0A"
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
# For each path that a call names: the position of its folder's descriptor, if it has one, and its own position.
FILE_CALLS: dict[str, list[tuple[int | None, int]]] = {
    **{name: [(None, 0)] for name in ("open", "creat", "truncate", "unlink", "rmdir", "mkdir", "chmod")},
    **{name: [(0, 1)] for name in ("openat", "openat2", "unlinkat", "mkdirat", "fchmodat", "fchmodat2")},
    **{name: [(None, 0), (None, 1)] for name in ("rename", "link")},
    **{name: [(0, 1), (2, 3)] for name in ("renameat", "renameat2", "linkat")},
    "symlink": [(None, 1)],
    "symlinkat": [(1, 2)],
}
RENAMES = [name for name in FILE_CALLS if name.startswith("rename")]
_FOLLOWING = ("open", "creat", "truncate", "chmod", "fchmod")  # the calls that act on a link's target
_NAMES = {number: name for name, number in SYSTEM_CALLS.items()}


class Referee:
    """`access` has, by path: read, write or none; or `git read` or `git write` for a file that only git may open.

    A config of git's has `settings`: it is read-only, and `replace_settings` decides when git renames its lock to it.
    A file in `copies` is read from its copy. The file `sockets` lists the sockets of the session's commands.
    `is_backed_by_mounts` says that the kernel itself would stop whatever is refused here.
    """

    def __init__(
        self,
        access: dict[str, str],
        pinned: list[str],
        copies: dict[str, str],
        sockets: str,
        is_backed_by_mounts: bool,
        replace_settings: "Callable[[str], None]",
    ) -> None:
        self._access, self._pinned, self._copies, self._sockets = access, set(pinned), copies, sockets
        self._is_backed_by_mounts, self._replace_settings = is_backed_by_mounts, replace_settings

    def serve(self, channel: _socket.socket) -> None:
        """Receive the filter's descriptor on the channel, and answer calls until the process ends."""
        for _, _, data in channel.recvmsg(1, _socket.CMSG_SPACE(4))[1]:
            self._listener = int.from_bytes(data[:4], sys.byteorder)
            while self._answer_one():
                pass

    def _answer_one(self) -> bool:
        waiting = select.poll()
        waiting.register(self._listener, select.POLLIN)
        if not waiting.poll()[0][1] & select.POLLIN:
            return False
        try:
            call("ioctl", self._listener, _RECEIVE, request := ctypes.create_string_buffer(80))
            ticket, pid, _, number, _, _, *arguments = struct.unpack("QIIiIQ6Q", request.raw)
            try:
                made = self._decide(ticket, pid, _NAMES[number], arguments)
                answer = (0, 0, _CONTINUE) if made is None else (made, 0, 0)
            except (OSError, OverflowError) as error:
                answer = (0, -(getattr(error, "errno", None) or errno.EFAULT), 0)
            call("ioctl", self._listener, _SEND, struct.pack("QqiI", ticket, *answer))
        except OSError:  # the caller was interrupted or killed meanwhile
            pass
        return True

    def _decide(self, ticket: int, pid: int, name: str, arguments: list[int]) -> int | None:
        """The call's result, or `None` to let the kernel run it. Raises `OSError` to refuse it."""
        if name == "socket":
            return self._loopback_socket(ticket, *(ctypes.c_int(each).value for each in arguments[:2]))
        if name == "connect":
            self._check_address(_read(pid, arguments[1], 28))
            return None
        flags = os.O_WRONLY
        if name.startswith("open"):
            flags = arguments[1 if name == "open" else 2]
            flags = struct.unpack("Q", _read(pid, flags, 8))[0] if name == "openat2" else flags
        writes = bool(flags & _WRITING)
        try:
            paths = [_path_named(pid, name, arguments, *positions) for positions in FILE_CALLS[name]]
        except OSError:  # as for a process that forbids inspection
            if self._is_backed_by_mounts:
                return None
            raise
        if name in RENAMES and self._access.get(paths[1]) == "settings" and paths[0] == f"{paths[1]}.lock":
            self._replace_settings(paths[1])
            return 0
        if paths[0] in self._copies and not writes:
            with open(self._copies[paths[0]], "rb", buffering=0) as copy:
                return self._hand_over(ticket, copy.fileno(), flags)
        for path in paths:
            access = self._access_to(path)
            if access.startswith("git "):
                access = access.removeprefix("git ") if os.readlink(f"/proc/{pid}/exe").endswith("/git") else "none"
            moves_a_parent = name in RENAMES and path in self._pinned
            if access == "none" or (writes and access != "write") or moves_a_parent:
                is_there = name.startswith("mkdir") and os.path.lexists(path)  # as `mkdir -p` expects
                raise OSError(errno.EEXIST if is_there else errno.EACCES, path)
        return None

    def _access_to(self, path: str) -> str:
        while path and path not in self._access:
            path = path.rpartition("/")[0]
        return self._access.get(path, "write")

    def _loopback_socket(self, ticket: int, family: int, kind: int) -> int:
        """Untying a socket from its device takes a capability. UDP is refused, since it could reach a resolver."""
        if family not in (_socket.AF_INET, _socket.AF_INET6) or kind & 0xF != _socket.SOCK_STREAM:
            raise OSError(errno.EPERM, "only TCP")
        made = _socket.socket(family)
        try:
            made.setsockopt(_socket.SOL_SOCKET, _socket.SO_BINDTODEVICE, b"lo")
            made.setblocking(not kind & os.O_NONBLOCK)
            with open(self._sockets, "a") as file:
                file.write(f"{os.fstat(made.fileno()).st_ino}\n")
            return self._hand_over(ticket, made.fileno(), kind)
        finally:
            made.close()

    def _hand_over(self, ticket: int, descriptor: int, flags: int) -> int:
        """Give the caller a descriptor, and return its number there."""
        order = struct.pack("QIIII", ticket, 0, descriptor, 0, flags & os.O_CLOEXEC)
        return call("ioctl", self._listener, _ADD_DESCRIPTOR, order)

    def _check_address(self, address: bytes) -> None:
        """A command may connect to the session's own servers, and to no other."""
        family, port = int.from_bytes(address[:2], sys.byteorder), int.from_bytes(address[2:4])
        if family not in (_socket.AF_INET, _socket.AF_INET6):
            return
        host = address[4:8] if family == _socket.AF_INET else address[8:24].removeprefix(bytes(10) + b"\xff\xff")
        if int.from_bytes(host) > 1 and not (len(host) == 4 and host[0] == 127):
            raise OSError(errno.ENETUNREACH, "not loopback")
        servers = set()
        for table in filter(os.path.exists, ("/proc/net/tcp", "/proc/net/tcp6")):
            with open(table) as file:
                rows = map(str.split, file)
                servers |= {row[9] for row in rows if row[3] == _LISTENING and row[1].endswith(f":{port:04X}")}
        with open(self._sockets) as file:
            if not servers or not servers <= set(file.read().split()):
                raise OSError(errno.ECONNREFUSED, "not a server of this session")


def _read(pid: int, address: int, size: int) -> bytes:
    memory = os.open(f"/proc/{pid}/mem", os.O_RDONLY)
    try:
        return os.pread(memory, size, address)
    finally:
        os.close(memory)


def _path_named(pid: int, name: str, arguments: list[int], folder: int | None, position: int) -> str:
    start = _HERE if folder is None else ctypes.c_int(arguments[folder]).value
    given = os.fsdecode(_read(pid, arguments[position], _LONGEST_PATH).partition(b"\0")[0])
    return _resolved(pid, start, given, follow=name.startswith(_FOLLOWING))


def _resolved(pid: int, start: int, given: str, *, follow: bool) -> str:
    """The real path that a process means."""
    for alias, own in (("/proc/self/", ""), ("/proc/thread-self/", ""), ("/dev/fd/", "fd/")):
        if given.startswith(alias):
            given = f"/proc/{pid}/{own}{given.removeprefix(alias)}"
    path = os.path.join(f"/proc/{pid}/cwd" if start == _HERE else f"/proc/{pid}/fd/{start}", given)
    try:
        found = os.open(path, os.O_PATH | (0 if follow else os.O_NOFOLLOW))
    except OSError:  # it is yet to be made
        return os.path.realpath(path)
    try:
        return os.readlink(f"/proc/self/fd/{found}")
    finally:
        os.close(found)
