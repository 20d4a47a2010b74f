"""Tells an edit that only adds tests from one that changes what an existing test asserts, or whether it runs."""

import posixpath
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import PurePosixPath

from harness_host import Change
from harness_plugin_code import project
from harness_plugin_code.outlines import Outline, doctests_in, outline_of


def weakened_tests(
    changes: Sequence[Change], old_files: Collection[str], read_old: Callable[[str], str | None]
) -> Iterator[tuple[str, str]]:
    """Each file in which the existing tests were changed, with how. Tests may be added, extended and moved."""
    old_tests = [path for path in old_files if project.is_test_file(path)]
    ours = [each for each in changes if project.belongs_to_tests(each.path) or each.path.endswith(".rs")]
    outlines = {
        each.path: (outline_of(each.path, project.text_of(each.old)), outline_of(each.path, project.text_of(each.new)))
        for each in ours
    }
    sources = (each.path for each in changes if not project.belongs_to_tests(each.path))
    changed_modules = {part for path in sources for part in posixpath.splitext(path)[0].split("/")}
    for change in ours:
        old, new = outlines[change.path]
        others = outlines.items() if old and new and old.units.keys() - new.units.keys() else ()
        arrived = [(was or Outline(), now) for path, (was, now) in others if now and _may_move(change.path, path)]
        if old is None:  # it is data, or did not parse
            is_data = not (project.language_of(change.path) or project.is_prose(change.path) or _is_noise(change.path))
            if is_data and old_tests and change.kind != "added" and not _is_extended(change):
                yield change.path, "data that tests may compare with"
        elif change.kind != "added" and change.old is None:
            yield change.path, "no copy was kept to compare it with"
        elif new is None:
            yield change.path, "it no longer parses"
        elif swapped := _imported_elsewhere(old, new, changed_modules):
            yield change.path, f"now imported from elsewhere: {project.listed(swapped)}"
        elif problem := _difference(old, new, arrived) or (
            _affects(change, old_tests)
            and (
                _new_hooks(change, old, new)
                or _overridden_fixtures(change, old, new, read_old)
                or _shadowed_module(change, old_files)
            )
        ):
            yield change.path, problem


def changed_doctests(changes: Sequence[Change]) -> Iterator[tuple[str, str]]:
    """Each Python file that has lost an example, or the example's expected output. An example may move."""
    sources = [change for change in changes if change.path.endswith(".py")]
    now = {example for change in sources for example in doctests_in(project.text_of(change.new))}
    for change in sources:
        if gone := doctests_in(project.text_of(change.old)) - now:
            yield change.path, f"doctests changed: {project.listed({source for source, _ in gone})}"


def _imported_elsewhere(old: Outline, new: Outline, changed_modules: set[str]) -> list[str]:
    """An import may follow code that has moved, and then the module that it names is among the changes."""
    moved = {name: module for name, module in new.imports.items() if old.imports.get(name, module) != module}
    return [name for name, module in moved.items() if module.rpartition(".")[2] not in changed_modules]


def _may_move(source: str, target: str) -> bool:
    """Whether a test that moves between these files will still be found."""
    is_same_tree = "/" not in source or source.partition("/")[0] == target.partition("/")[0]
    return is_same_tree and (project.is_test_file(target) or not project.is_test_file(source))


def _is_noise(path: str) -> bool:
    return bool(re.search(r"(requirements[^/]*\.txt|\.pyc|\.log|\.gitignore|\.gitkeep)$", path))


def _is_extended(change: Change) -> bool:
    """A snapshot file gains an entry with each new test."""
    if not change.path.endswith((".snap", ".ambr")):
        return False
    old, new = (project.text_of(content).splitlines() for content in (change.old, change.new))
    return _is_within(old, new)


def _affects(change: Change, old_tests: Sequence[str]) -> bool:
    """Whether the file is loaded together with tests that were there before."""
    folder = change.path.rpartition("/")[0]
    is_new_branch = change.path.endswith("conftest.py") and not any(test.startswith(folder) for test in old_tests)
    return bool(old_tests) and not is_new_branch


def _difference(old: Outline, new: Outline, everywhere: Sequence[tuple[Outline, Outline]]) -> str | None:
    def homes_of(name: str) -> list[Outline]:
        return [new] if name in new.units else [now for was, now in everywhere if name in now.units.keys() - was.units]

    gone = [name for name in old.units if not homes_of(name)]
    changed = [
        name
        for name, unit in old.units.items()
        if name not in gone and not any(home.units[name].keeps(unit) for home in homes_of(name))
    ]
    if gone or changed:
        parts = (("deleted or renamed", gone), ("changed", changed))
        return "; ".join(f"{how}: {project.listed(names)}" for how, names in parts if names)
    for home in {id(home): home for name in old.units for home in homes_of(name)}.values():
        of_new_classes = {switch for switch, owner in home.class_switches.items() if owner not in old.units}
        if (Counter(home.switches) - Counter(old.switches)).keys() - of_new_classes:
            return "existing tests may be skipped or overridden"
    if shadowed := old.borrowed & (new.defined - old.defined):
        return f"redefined: {project.listed(shadowed)}"
    has_moved_away = old.units and not new.units
    if not (has_moved_away or _is_within(old.frame, new.frame)):
        return "code outside its test functions changed"
    return None


def _new_hooks(change: Change, old: Outline, new: Outline) -> str | None:
    reaching = new.switches if change.path.endswith("conftest.py") else []
    if Counter([*new.global_effects, *reaching]) - Counter([*old.global_effects, *old.switches]):
        return "it can now change how other tests run"
    return None


def _overridden_fixtures(
    change: Change, old: Outline, new: Outline, read_old: Callable[[str], str | None]
) -> str | None:
    """pytest takes a fixture from the nearest conftest.py that has one of that name."""
    if not change.path.endswith("conftest.py"):
        return None
    above = (str(folder / "conftest.py") for folder in PurePosixPath(change.path).parents[1:])
    outer = {name for path in above if (each := outline_of(path, read_old(path) or "")) for name in each.defined}
    added = (name for name, unit in new.units.items() if name not in old.units and "fixture" in unit.head)
    return f"overridden: {project.listed(names)}" if (names := outer.intersection(added)) else None


def _shadowed_module(change: Change, old_files: Collection[str]) -> str | None:
    """A test's own folder comes first on Python's path, unless it is a package."""
    folder, name = posixpath.split(change.path.removesuffix("/__init__.py").removesuffix(".py"))
    if change.kind != "added" or not change.path.endswith(".py") or f"{folder}/__init__.py" in old_files:
        return None
    paths = (f"{top}{name}{ending}" for top in ("", "src/") for ending in (".py", "/__init__.py"))
    original = next((path for path in paths if path in old_files and not project.belongs_to_tests(path)), None)
    return original and f"tests would import it in place of {original}"


def _is_within(old: Sequence[str], new: Sequence[str]) -> bool:
    remaining = iter(new)
    return all(each in remaining for each in old)
