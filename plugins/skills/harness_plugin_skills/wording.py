"""What the model reads of the catalog and of a skill."""

import re
import shlex
from collections.abc import Iterable, Sequence
from functools import lru_cache

from harness_host import shorten
from harness_host.skills import Skill, Snapshot

_WIDTHS = (1024, 400, 200)  # descriptions are cut before any skill is left out


def shown(snapshot: Snapshot) -> dict[str, Skill]:
    return {name: skill for name, skill in snapshot.skills.items() if skill.shown_to_model}


def entry(skill: Skill, width: int = _WIDTHS[0]) -> str:
    return f"{skill.name}: {shorten(skill.description, width)}"


@lru_cache(maxsize=8)  # many sessions start from one snapshot
def listing(snapshot: Snapshot, room: int) -> str:
    if not (skills := list(shown(snapshot).values())):
        return ""
    for width in _WIDTHS:
        if len(lines := _fitting((f"- {entry(skill, width)}" for skill in skills), room)) == len(skills):
            break
    else:
        lines.append(f"{len(skills) - len(lines):,} more are not listed. Find them with load_skill(query).")
    return "\n".join(["The skills now on offer. If one fits the task, call load_skill first:", *lines])


def changes(before: Snapshot, after: Snapshot, room: int) -> str:
    old, new = shown(before), shown(after)
    lines = [f"- removed {name}: do not use it any more" for name in old if name not in new]
    for name, skill in new.items():
        if name not in old:
            lines.append(f"- added {entry(skill)}")
        elif skill is not old[name] and (skill.content, skill.folder) != (old[name].content, old[name].folder):
            lines.append(f"- changed {entry(skill)}")
    was, now = ({each.path: each for each in snapshot.skipped if each.is_fault} for snapshot in (before, after))
    in_use = {skill.path: skill for skill in new.values()}
    for path, fault in now.items():
        if was.get(path) != fault:
            meanwhile = " Its last good version stays in use." * (path in in_use)
            lines.append(f"- broken {path}: {fault.problem}{meanwhile}")
    lines += (f"- mended {in_use[path].name}" for path in was if path not in now and path in in_use)
    if len(kept := _fitting(lines, max(room, 2000))) < len(lines):
        kept.append(f"And {len(lines) - len(kept):,} more changes. Find skills with load_skill(query).")
    return "\n".join(["Skills have changed:", *kept]) if lines else ""


def instructions(skill: Skill, arguments: str, room: int) -> str:
    body = with_arguments(skill.body, arguments) or skill.description
    if len(body) > room:
        rest = f'load_skill(name="{skill.name}", path="{skill.path.name}", offset={room})'
        body = f"{body[:room]}\n[Cut to fit your window. Read on with {rest}.]"
    request = f"\n\nThe user's request: {arguments}" if arguments and "$ARGUMENTS" not in skill.body else ""
    return f"Skill {skill.name} (its files are in {skill.folder}):\n\n{body}{request}"


def with_arguments(body: str, arguments: str) -> str:
    """`$ARGUMENTS` is all of them, and `$ARGUMENTS[0]` the first. A skill that the model loads has none."""
    if not arguments:
        return re.sub(r"\$ARGUMENTS(\[\d{1,3}\])?", "(what the user asked for)", body)
    try:
        words: Sequence[str] = shlex.split(arguments[:10_000])
    except ValueError:  # an apostrophe
        words = arguments.split()
    uses = 0

    def value(match: re.Match[str]) -> str:
        nonlocal uses
        text = "".join(words[int(match[1]) :][:1]) if match[1] else arguments
        uses += len(text)
        return text if uses <= max(len(arguments), 100_000) else "(the same arguments)"

    return re.sub(r"\$ARGUMENTS(?:\[(\d{1,3})\])?", value, body)


def _fitting(lines: Iterable[str], room: int) -> list[str]:
    kept = []
    for line in lines:
        if (room := room - len(line) - 1) < 0:
            break
        kept.append(line)
    return kept
