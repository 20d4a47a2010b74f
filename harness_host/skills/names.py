"""Gives each of several different skills with one name a name of its own, such as `legal:start`."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import chain, count
from pathlib import Path
from typing import NamedTuple

from harness_host.skills.skill import Skill
from harness_host.skills.tree import Place, Skipped


class Found(NamedTuple):
    skill: Skill
    place: Place


def rank(skill: Skill) -> bool:
    """Within a place, one that bears its name on disk comes first."""
    return skill.name != skill.file_name


def named(found: Sequence[Found], skipped: list[Skipped]) -> list[Found]:
    """Those that are offered, each under a different name. The others are added to `skipped`.

    The first keeps its plain name, unless its own place has another of the same rank.
    """
    offered = list(_without_copies(found, skipped))
    rivals = defaultdict[str, list[Found]](list)
    for each in offered:
        rivals[each.skill.name].append(each)
    taken, renamed = set(rivals), dict[Skill, Skill]()
    for name, group in rivals.items():
        if len(group) == 1:
            continue
        uses = Counter(word for each in group for word in set(_qualifiers(each)))
        is_tie = group[0].place == group[1].place and rank(group[0].skill) == rank(group[1].skill)
        for each in group if is_tie else group[1:]:
            words = sorted(_qualifiers(each), key=uses.__getitem__)
            names = (f"{word}:{name}" for word in chain(words[:1], (f"{words[0]}-{n}" for n in count(2))))
            taken.add(qualified := next(each for each in names if each not in taken))
            renamed[each.skill] = _renamed(each.skill, qualified)
    return [Found(renamed.get(skill, skill), place) for skill, place in offered]


def _without_copies(found: Sequence[Found], skipped: list[Skipped]) -> Iterator[Found]:
    firsts, originals = dict[str, Skill](), dict[object, Skill]()
    for skill, place in found:
        first = firsts.setdefault(skill.name, skill)
        # The same text does something else in another plugin, if it uses that plugin's files.
        bundle = skill.bundle if skill.bundle and b"CLAUDE_PLUGIN_ROOT" in skill.content else None
        original = originals.setdefault((skill.name, skill.content, bundle), skill)
        if original is not skill:
            if original.folder != skill.folder:
                skipped.append(Skipped(skill.path, "It is a copy of one that is loaded.", is_fault=False))
        elif first is not skill and place.replaceable:
            problem = f"The name {skill.name!r} is taken by {first.path}, which comes first."
            skipped.append(Skipped(skill.path, problem, is_fault=False))
        else:
            yield Found(skill, place)


def _qualifiers(found: Found) -> list[str]:
    """Words for where it is, the most telling first: its plugin, the folders above it, its place and its kind."""
    skill, place = found
    folders = reversed(Path(os.path.relpath(skill.path, place.path)).parts[:-1])
    words = [skill.bundle.name] if skill.bundle else []
    words += (each.lstrip(".") for each in folders if each not in (skill.name, "skills", "commands", "agents"))
    return [*words, place.label or place.path.name, skill.kind]


@lru_cache(maxsize=1024)  # an unchanged skill stays the same object from one snapshot to the next
def _renamed(skill: Skill, name: str) -> Skill:
    return replace(skill, name=name)
