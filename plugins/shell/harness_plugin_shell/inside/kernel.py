"""The Linux calls with which a process gives up its powers."""

# ruff: noqa: PTH123
import ctypes
import errno
import os
import stat
import struct
import sys

_EXECUTE, _WRITE_FILE, _READ_FILE, READ_DIR, _MAKE_CHAR, _MAKE_BLOCK = (1 << bit for bit in (0, 1, 2, 3, 6, 11))
_TRUNCATE, _IOCTL_DEV, _RESOLVE_UNIX = 1 << 14, 1 << 15, 1 << 16
_RIGHTS_SINCE = {1: 13, 2: 14, 3: 15, 5: 16, 9: 17}  # how many file system rights each version of Landlock knows
_OF_FILES = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _IOCTL_DEV | _RESOLVE_UNIX
READ = _EXECUTE | _READ_FILE
WRITE = (1 << 17) - 1 & ~(READ | _MAKE_CHAR | _MAKE_BLOCK)
_SCOPE_SOCKETS_AND_SIGNALS = 0b11

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_SET_PDEATHSIG, _SET_NAME, _SET_CHILD_SUBREAPER, _SET_NO_NEW_PRIVS = 1, 15, 36, 38
_DAC_OVERRIDE_AND_FOWNER = 0b1010
_SET_FILTER, _NEW_LISTENER = 1, 8

_COMMON = {"io_uring_setup": 425, "openat2": 437, "fchmodat2": 452}
# fmt: off
_MACHINES = {  # the audit number, and the numbers of system calls
    "x86_64": (0xC000003E, _COMMON | {
        "open": 2, "socket": 41, "connect": 42, "truncate": 76, "rename": 82, "mkdir": 83, "rmdir": 84, "creat": 85,
        "link": 86, "unlink": 87, "symlink": 88, "chmod": 90, "fchmod": 91, "pivot_root": 155, "openat": 257,
        "mkdirat": 258, "unlinkat": 263, "renameat": 264, "linkat": 265, "symlinkat": 266, "fchmodat": 268,
        "utimensat": 280, "renameat2": 316, "seccomp": 317,
    }),
    "aarch64": (0xC00000B7, _COMMON | {
        "mkdirat": 34, "unlinkat": 35, "symlinkat": 36, "linkat": 37, "renameat": 38, "pivot_root": 41, "truncate": 45,
        "fchmod": 52, "fchmodat": 53, "openat": 56, "utimensat": 88, "socket": 198, "connect": 203, "renameat2": 276,
        "seccomp": 277,
    }),
}
# fmt: on
IS_SUPPORTED = sys.platform == "linux" and os.uname().machine in _MACHINES and sys.maxsize > 2**32
_MACHINE, SYSTEM_CALLS = _MACHINES[os.uname().machine] if IS_SUPPORTED else (0, {})

_libc = ctypes.CDLL(None, use_errno=True)


def call(function: str, *arguments: object) -> int:
    """Call a function of the C library. Raises `OSError` if it fails."""
    result: int = getattr(_libc, function)(*(ctypes.c_long(a) if isinstance(a, int) else a for a in arguments))
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")
    return result


def landlock_abi() -> int:
    """The version of Landlock, or 0 if it cannot be used."""
    try:
        return call("syscall", _CREATE_RULESET, None, 0, 1) if IS_SUPPORTED else 0
    except OSError:
        return 0


def adopt_orphans() -> None:
    """Become the parent of every descendant whose own parent ends."""
    if sys.platform == "linux":
        call("prctl", _SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def end_with_parent() -> None:
    """Be killed when the parent process ends."""
    call("prctl", _SET_PDEATHSIG, 9, 0, 0, 0)


def rename_process(name: bytes) -> None:
    """Change what `ps` shows, so that a command's `pkill -f python` passes over this process."""
    with open("/proc/self/stat", "rb") as file:
        start, end = map(int, file.read().rpartition(b")")[2].split()[45:47])
    ctypes.memmove(start, name.ljust(end - start, b"\0"), end - start)
    call("prctl", _SET_NAME, name, 0, 0, 0)


def drop_privileges(as_owner: bool) -> None:
    """Give up all capabilities for good. With `as_owner`, keep the two that override file permissions."""
    call("prctl", _SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    kept = _DAC_OVERRIDE_AND_FOWNER if as_owner else 0
    header = ctypes.create_string_buffer(struct.pack("Ii", 0x20080522, 0))  # version 3, this process
    call("capset", header, struct.pack("6I", kept, kept, 0, 0, 0, 0))


def restrict_files(abi: int, grants: list[tuple[str, int]]) -> None:
    """Leave this process, and all that it starts, only these Landlock rights."""
    handled = (1 << max(count for since, count in _RIGHTS_SINCE.items() if abi >= since)) - 1
    attributes = struct.pack("QQQ", handled, 0, _SCOPE_SOCKETS_AND_SIGNALS if abi >= 6 else 0)
    ruleset = call("syscall", _CREATE_RULESET, attributes, len(attributes), 0)
    for path, rights in grants:
        try:
            target = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        except OSError:  # gone since it was listed, or out of this user's reach
            continue
        if rights := rights & (handled if stat.S_ISDIR(os.fstat(target).st_mode) else handled & _OF_FILES):
            call("syscall", _ADD_RULE, ruleset, 1, struct.pack("=Qi", rights, target), 0)
        os.close(target)
    call("syscall", _RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def restrict_calls(families: list[int] | None, refused: list[str], referred: list[str], is_strict: bool = True) -> int:
    """Install a seccomp filter. Sockets of other `families` than these are refused, or referred if `socket` is.

    A `referred` call waits for an answer on the descriptor that is returned. The ways around a filter, which are
    32-bit calls and io_uring, are refused if it `is_strict`.
    """
    load, if_equal, if_at_least, finish = 0x20, 0x15, 0x35, 0x06
    allow, refer, refuse = ((finish, 0, 0, how) for how in (0x7FFF0000, 0x7FC00000, 0x00050000 | errno.EPERM))
    # An instruction is (operation, instructions to skip if true, to skip if false, operand).
    way_around = refuse if is_strict else allow
    program = [(load, 0, 0, 4), (if_equal, 1, 0, _MACHINE), way_around]  # a 32-bit call has other numbers
    program += [(load, 0, 0, 0), (if_at_least, 0, 1, 0x40000000), way_around]  # so has an x32 call
    verdicts = dict.fromkeys(referred, refer) | dict.fromkeys(refused, refuse) | {"io_uring_setup": way_around}
    other_sockets = verdicts.pop("socket", allow if families is None else refuse)
    for name in verdicts.keys() & SYSTEM_CALLS.keys():
        program += [(if_equal, 0, 1, SYSTEM_CALLS[name]), verdicts[name]]
    program += [(if_equal, 1, 0, SYSTEM_CALLS["socket"]), allow, (load, 0, 0, 16)]
    for family in families or ():
        program += [(if_equal, 0, 1, family), allow]
    program.append(other_sockets)
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *instruction) for instruction in program))
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    return call("syscall", SYSTEM_CALLS["seccomp"], _SET_FILTER, _NEW_LISTENER if referred else 0, header)
