"""What the model reads of the catalog and of a skill."""

from collections.abc import Iterable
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
            meanwhile = " Its last good version stays in use." if path in in_use else ""
            lines.append(f"- broken {path}: {fault.problem}{meanwhile}")
    lines += (f"- mended {in_use[path].name}" for path in was if path not in now and path in in_use)
    if len(kept := _fitting(lines, max(room, 2000))) < len(lines):
        kept.append(f"And {len(lines) - len(kept):,} more changes. Find skills with load_skill(query).")
    return "\n".join(["Skills have changed:", *kept]) if lines else ""


def instructions(skill: Skill, body: str, request: str, room: int) -> str:
    """The skill as the model is given it. `body` has its placeholders filled, and `request` is what none took."""
    if len(body) > room:
        rest = f'load_skill(name="{skill.name}", path="{skill.path.name}", offset={room})'
        body = f"{body[:room]}\n[Cut to fit your window. Read on with {rest}.]"
    where = f" (its files are in {skill.folder})" if skill.kind == "skill" else ""
    return f"Skill {skill.name}{where}:\n\n{body}" + (f"\n\nThe user's request: {request}" if request else "")


def _fitting(lines: Iterable[str], room: int) -> list[str]:
    kept = []
    for line in lines:
        if (room := room - len(line) - 1) < 0:
            break
        kept.append(line)
    return kept
