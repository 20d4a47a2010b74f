"""What common programs do with their arguments: which only read, and which start other commands.

A mistake about reading costs one failed command and no more, since such a command runs in a read-only sandbox.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import takewhile

from harness_plugin_shell.words import UNKNOWN

Words = Sequence[str]

SHELLS = {"sh", "bash", "dash", "zsh", "ksh", "ash"}
# Programs that run their operands as a command: the options that take a value, and the operands before the command.
_WRAPPERS = {
    **dict.fromkeys(["builtin", "busybox", "command", "nohup", "setsid"], ("", 0)),
    "doas": ("-u -C", 0),
    "env": ("-u -C --unset --chdir", 0),
    "exec": ("-a", 0),
    "flock": ("-w -E --timeout", 1),
    "ionice": ("-c -n", 0),
    "nice": ("-n --adjustment", 0),
    "stdbuf": ("-i -o -e", 0),
    "sudo": ("-u -g -C -D -h -p -R -T -U --user --group", 0),
    "taskset": ("", 1),
    "time": ("-f -o --format --output", 0),
    "timeout": ("-s -k --signal --kill-after", 1),
    "watch": ("-n --interval", 0),
    "xargs": ("-a -d -E -I -L -n -P -s --arg-file --delimiter --max-args --max-procs", 0),
}
_FIND_RUNS = ("-exec", "-execdir", "-ok", "-okdir")

# No argument makes one of these write or run anything, so they are safe outside the read-only sandbox too.
ALWAYS_HARMLESS = {
    *("cat", "cd", "column", "cut", "diff", "echo", "egrep", "fgrep", "grep", "head", "jq", "ls", "nl", "pwd", "rev"),
    *("sleep", "tac", "tail", "tr", "true", "wc"),
}
_READERS = {
    *ALWAYS_HARMLESS,
    *(":", "[", "basename", "break", "cksum", "cmp", "comm", "continue", "df", "dirname", "du", "exit", "expand"),
    *("expr", "false", "file", "fold", "hexdump", "id", "join", "md5sum", "nm", "nproc", "objdump", "od", "paste"),
    *("popd", "printf", "pushd", "read", "readelf", "readlink", "realpath", "seq", "set", "sha1sum", "sha256sum"),
    *("sha512sum", "stat", "strings", "test", "type", "uname", "whereis", "which", "whoami", "zcat", "zgrep"),
    *("command", "nice", "time", "timeout", "xargs"),  # what they start is judged by itself
}
# Programs that only read, unless an argument matches.
_READERS_UNLESS = {
    "awk": r"^-[fi]|system *\(|\bprintf?\b[^;}]*[>|]|\| *getline",
    "base64": r"^-o",
    "date": r"^-s|^--set",
    "fd": r"^-\w*[xX]|^--exec",
    "find": r"^-(delete|fls|fprint)",
    "rg": r"^--pre",
    "sed": r"^-[a-zA-Z]*[if]|^--(in-place|file)|(^|[;{}/$\d\s])[gpI]*[wWe](\s|;|$)",
    "sort": r"^-[a-zA-Z]*o|^--(output|compress)",
    "tree": r"^-o",
}
_GIT_READERS = {
    *("blame", "cat-file", "check-ignore", "cherry", "count-objects", "describe", "diff", "diff-tree", "for-each-ref"),
    *("grep", "log", "ls-files", "ls-tree", "merge-base", "name-rev", "rev-list", "rev-parse", "shortlog", "show"),
    *("show-ref", "status", "--version"),
}
# Git's commands that only read when all their arguments, joined, match.
_GIT_LISTINGS = {
    "branch": r"(-[arv]+ ?|--(all|remotes|show-current) ?)*((-l|--list|--contains|--merged|--no-merged)\b.*)?",
    "config": r"(--(global|local|show-origin) )*((--get\S*|--list|-l|get|list)\b.*|\w+\.\S+)",
    "reflog": r"(show\b.*|-.*)?",
    "remote": r"(-v|get-url .*)?",
    "stash": r"(list|show)\b.*",
    "tag": r"((-l|--list|--contains|--points-at)\b.*)?",
    "worktree": r"list\b.*",
}


def name_of(program: str) -> str:
    """A program's name without its folder."""
    return program.rpartition("/")[2]


def only_reads(words: Words) -> bool:
    """Whether the command changes nothing, apart from what the commands that it starts may do."""
    program, arguments = re.sub(r"^(/usr)?/bin/", "", words[0]), words[1:]
    if program == "git":
        return _git_only_reads(arguments)
    if program in ("uniq", "xxd"):  # a second operand is a file to write
        return sum(not re.match(r"-|\d+$|0x", each) for each in arguments) < 2
    if writes := _READERS_UNLESS.get(program):
        return not any(re.search(writes, each) for each in arguments)
    return program in _READERS


def _git_only_reads(arguments: Words) -> bool:
    while arguments and arguments[0] in ("-C", "--no-pager", "-P", "--no-optional-locks"):
        arguments = arguments[2 if arguments[0] == "-C" else 1 :]
    command, *rest = arguments or [""]
    if listing := _GIT_LISTINGS.get(command):
        return bool(re.fullmatch(listing, " ".join(rest)))
    return command in _GIT_READERS and not any(each.startswith(("--output", "-O", "--open-files")) for each in rest)


def started_by(words: Words) -> Iterator[Words]:
    """The commands that this one starts, as `sudo`, `xargs` and `find -exec` do."""
    name, arguments = name_of(words[0]), words[1:]
    if name == "find":
        for index in (index for index, each in enumerate(arguments) if each in _FIND_RUNS):
            run = takewhile(lambda each: each not in (";", "+"), arguments[index + 1 :])
            yield [each.replace("{}", UNKNOWN) for each in run]
    if name not in _WRAPPERS or (name == "command" and arguments[:1] in (["-v"], ["-V"])):
        return
    with_value, operands = _WRAPPERS[name]
    at = 0
    while at < len(arguments) and re.match(r"-|\w+=", arguments[at]):
        at += 2 if arguments[at] in with_value.split() else 1
    options, command = " ".join(arguments[:at]), arguments[at + operands :]
    if name == "env" and re.search(r"(^| )(-\w*S|--split-string)", options):
        yield [UNKNOWN]
    elif name == "watch":
        yield ["sh", "-c", " ".join(command)]
    elif name == "flock" and command[:1] == ["-c"]:
        yield ["sh", *command]
    elif name == "xargs" and command:
        if replaced := re.search(r"(?:^| )(?:-I ?(\S+)|-i|--replace)", options):
            yield [each.replace(replaced[1] or "{}", UNKNOWN) for each in command]
        else:
            yield [*command, UNKNOWN]
    else:
        yield command


def script_of(words: Words, stdin: str) -> str | None:
    """The shell code that the command is given as text, or `None`. A script in a file is a program of its own."""
    name, arguments = name_of(words[0]), words[1:]
    if name == "eval":
        return " ".join(arguments)
    if name == "trap":
        return next((each for each in arguments[:-1] if not each.startswith("-")), None)
    if name == "alias" and arguments:
        return UNKNOWN
    if name not in (*SHELLS, "su", "source", ".") or {"--version", "--help", "-n"} & {*arguments[:1]}:
        return None
    operands = [
        each
        for before, each in zip(["", *arguments], arguments, strict=False)
        if not (each.startswith(("-", "+")) or re.fullmatch(r"[-+]\w*[oO]", before))
    ]
    options = arguments if name == "su" else list(takewhile(lambda each: each not in operands[:1], arguments))
    for index, option in enumerate(options):
        if re.fullmatch(r"-\w*c\w*|--command", option):
            return next((each for each in arguments[index + 1 :] if each in operands), None)
    if not operands or "-s" in options or name == "su" or operands[0] == "/dev/stdin":
        return stdin
    return UNKNOWN if name_of(operands[0]) == UNKNOWN else None
