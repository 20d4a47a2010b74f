"""The Linux calls with which a process gives up its powers. The supervisor runs this: it imports little."""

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

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF, _IO_URING_SETUP = 444, 445, 446, 425
_MACHINES = {"x86_64": (0xC000003E, 41), "aarch64": (0xC00000B7, 198)}  # the audit number, and that of `socket`
_AF_UNIX, _AF_INET, _AF_INET6, _AF_NETLINK = 1, 2, 10, 16
_SET_SECCOMP, _SET_CHILD_SUBREAPER, _SET_NO_NEW_PRIVS = 22, 36, 38
_DAC_OVERRIDE_AND_FOWNER = 0b1010

_libc = ctypes.CDLL(None, use_errno=True)


def _call(function: str, *arguments: object) -> int:
    result: int = getattr(_libc, function)(*(ctypes.c_long(a) if isinstance(a, int) else a for a in arguments))
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{function} {arguments[0]!r}: {os.strerror(ctypes.get_errno())}")
    return result


def landlock_abi() -> int:
    """The version of Landlock, or 0 if it cannot be used."""
    if sys.platform != "linux" or os.uname().machine not in _MACHINES or sys.maxsize < 2**32:
        return 0
    try:
        return _call("syscall", _CREATE_RULESET, None, 0, 1)
    except OSError:
        return 0


def adopt_orphans() -> None:
    if sys.platform == "linux":
        _call("prctl", _SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def confine(abi: int, grants: list[tuple[str, int]], network: bool, as_owner: bool) -> None:
    """Restrict this process and all that it starts, for good."""
    _call("prctl", _SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    _restrict_files(abi, grants)
    # Only from version 9 can Landlock tell a command's own Unix sockets from those of Docker or D-Bus.
    families = [_AF_NETLINK, *([_AF_UNIX] if abi >= 9 else []), *([_AF_INET, _AF_INET6] if network else [])]
    _restrict_sockets(families)
    kept = _DAC_OVERRIDE_AND_FOWNER if as_owner else 0
    header = ctypes.create_string_buffer(struct.pack("Ii", 0x20080522, 0))  # version 3, this process
    _call("capset", header, struct.pack("6I", kept, kept, 0, 0, 0, 0))


def _restrict_files(abi: int, grants: list[tuple[str, int]]) -> None:
    handled = (1 << max(count for since, count in _RIGHTS_SINCE.items() if abi >= since)) - 1
    attributes = struct.pack("QQQ", handled, 0, _SCOPE_SOCKETS_AND_SIGNALS if abi >= 6 else 0)
    ruleset = _call("syscall", _CREATE_RULESET, attributes, len(attributes), 0)
    for path, rights in grants:
        try:
            target = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        except OSError:  # gone since it was listed, or out of this user's reach
            continue
        rights &= handled if stat.S_ISDIR(os.fstat(target).st_mode) else handled & _OF_FILES
        _call("syscall", _ADD_RULE, ruleset, 1, struct.pack("=Qi", rights, target), 0)
        os.close(target)
    _call("syscall", _RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def _restrict_sockets(families: list[int]) -> None:
    """A seccomp filter. Landlock's own network rules need Linux 6.7, and cover only some protocols."""
    machine, socket = _MACHINES[os.uname().machine]
    load, if_equal, if_at_least, finish = 0x20, 0x15, 0x35, 0x06
    allow, refuse = (finish, 0, 0, 0x7FFF0000), (finish, 0, 0, 0x00050000 | errno.EPERM)
    # An instruction is (operation, instructions to skip if true, to skip if false, operand).
    program = [(load, 0, 0, 4), (if_equal, 1, 0, machine), refuse]  # a 32-bit call has other numbers
    program += [(load, 0, 0, 0), (if_at_least, 0, 1, 0x40000000), refuse]  # so has an x32 call
    program += [(if_equal, 0, 1, _IO_URING_SETUP), refuse]  # it can make sockets too
    program += [(if_equal, 1, 0, socket), allow, (load, 0, 0, 16)]
    for family in families:
        program += [(if_equal, 0, 1, family), allow]
    program.append(refuse)
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *instruction) for instruction in program))
    _call("prctl", _SET_SECCOMP, 2, struct.pack("HP", len(program), ctypes.addressof(code)), 0, 0)
