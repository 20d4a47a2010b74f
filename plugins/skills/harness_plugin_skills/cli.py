"""`harness skills`."""

import json
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from harness_host import SetupError, shorten
from harness_host.cli import Launch, json_option, place_options, print_json, print_table, say
from harness_host.skills import Catalog, Place, Snapshot, scan, validate_skill
from harness_plugin_skills.loading import approval_rules
from harness_plugin_skills.settings import WORKSPACE_FOLDERS, Settings, places
from harness_plugin_skills.unsupported import remarks

Row = dict[str, Any]


@click.group(invoke_without_command=True)
@click.option(
    "--skills",
    "folders",
    metavar="DIR",
    multiple=True,
    type=click.Path(resolve_path=True, path_type=Path),
    help="A folder of skills, which comes before all others.",
)
@click.option("--query", metavar="WORDS", help="Show the best matches, as the model would find them.")
@click.option("--watch", is_flag=True, help="Go on to show each change, until Ctrl-C. With --json, one object a line.")
@json_option
@place_options
def skills(launch: Launch, folders: tuple[Path, ...], query: str | None, watch: bool, as_json: bool) -> None:
    """List, watch or validate the skills, commands and agents."""
    if click.get_current_context().invoked_subcommand:
        return
    settings = launch.host.plugins["skills"].settings
    if not isinstance(settings, Settings):
        raise SetupError(launch.host.plugins["skills"].error or "The skills plugin is disabled.")
    settings = settings.model_copy(update={"directories": [*settings.directories, *folders]})
    found, limit = places(settings, launch.host, launch.workspace), launch.settings.limits.skill_bytes
    if watch:
        with Catalog(found, limit) as catalog:
            _watch(launch, catalog, as_json)
    for folder in folders:
        if not folder.exists():
            raise SetupError(f"There is no folder {folder}. Create it, or name another.")
    snapshot = scan(found, limit)
    rows = list(_rows(launch, snapshot).values())
    if query:
        from harness_plugin_skills.search import search

        by_path = {row["path"]: row for row in rows}
        rows = [by_path[str(skill.path)] for skill in search(list(snapshot.skills.values()), query)]
    if as_json:
        print_json(rows)
    else:
        _print(launch, rows, "No skill matches." if query else "There are no skills. Put one in skills/NAME/SKILL.md.")


@skills.command()
@click.argument("paths", nargs=-1, type=click.Path(exists=True, path_type=Path))
@json_option
@place_options
def validate(launch: Launch, paths: tuple[Path, ...], as_json: bool) -> None:
    """Check skills strictly against the format. Exits with 1 if any is not valid.

    Each of PATHS is a SKILL.md, a skill or a folder of skills; by default, the workspace's.
    """
    limit, problems = launch.settings.limits.skill_bytes, dict[Path, list[str]]()
    for path in paths or [launch.workspace / folder for folder in WORKSPACE_FOLDERS]:
        if path.is_file():
            problems[path] = validate_skill(path, limit)
            continue
        snapshot = scan([Place(path)], limit)
        files = (skill.path for skill in snapshot.skills.values() if skill.kind == "skill")
        problems |= {file: validate_skill(file, limit) for file in files}
        problems |= {each.path: [each.problem] for each in snapshot.skipped}
    if not problems:
        raise SetupError(f"There is no SKILL.md in {', '.join(map(str, paths or WORKSPACE_FOLDERS))}.")
    invalid = sum(map(bool, problems.values()))
    if as_json:
        print_json([{"path": path, "valid": not each, "problems": each} for path, each in problems.items()])
    else:
        for path, each in problems.items():
            for problem in each:
                say(f"{_short(path, Path.cwd())}: {problem}")
        say(f"{len(problems) - invalid} valid, {invalid} not.")
    raise click.exceptions.Exit(bool(invalid))


def _rows(launch: Launch, snapshot: Snapshot) -> dict[Path, Row]:
    rows: dict[Path, Row] = {}
    for skill in (*snapshot.skills.values(), *snapshot.agents.values()):
        rules = approval_rules(skill)
        grants = bool(rules) and snapshot.is_trusted(skill, launch.host, launch.workspace)
        rows[skill.path] = {
            **{"name": skill.name, "description": skill.description, "path": str(skill.path), "status": "loaded"},
            "kind": skill.kind,
            "problems": [*skill.problems, *remarks(skill, snapshot, launch.host, launch.workspace)],
            **{key: getattr(skill, key) for key in ("shown_to_model", "user_invocable", "allowed_tools")},
            "grants": rules if grants else [],
        }
    for each in snapshot.skipped:
        row = {"name": each.name, "description": "", "path": str(each.path), "status": "skipped", "problems": []}
        kept = " The last good version stays in use." if each.path in rows and each.is_fault else ""
        rows.setdefault(each.path, row)["problems"].append(each.problem + kept)
    return rows


def _print(launch: Launch, rows: list[Row], empty: str) -> None:
    loaded = [row for row in rows if row["status"] == "loaded"]
    cells = [(shorten(row["name"], 40), row["kind"], _short(_place_of(row), launch.workspace)) for row in loaded]
    used = sum(max(map(len, column)) + 2 for column in zip(*cells, strict=True))
    width = max(shutil.get_terminal_size((160, 24)).columns - used - 1, 40)
    table = (
        (name, kind, shorten(row["description"], width), place)
        for (name, kind, place), row in zip(cells, loaded, strict=True)
    )
    print_table(["name", "kind", "description", "in"], table, empty=empty)
    for status, title in (("loaded", "Loaded, with remarks:"), ("skipped", "Skipped:")):
        if troubled := [row for row in rows if row["status"] == status and row["problems"]]:
            say(f"\n{title}")
            by_problem: dict[str, list[Path]] = {}
            for row in troubled:
                by_problem.setdefault(" ".join(row["problems"]), []).append(Path(row["path"]))
            for problem, paths in by_problem.items():
                more = f" and {len(paths) - 3:,} more (--json has all)" if paths[3:] else ""
                say(f"  {', '.join(_short(path, launch.workspace) for path in paths[:3])}{more}: {problem}")


def _place_of(row: Row) -> Path:
    return Path(row["path"]).parents[1 if row["kind"] == "skill" else 0]


def _short(path: Path, here: Path) -> str:
    for base, prefix in ((here, ""), (Path.home(), "~/")):
        if path.is_relative_to(base):
            return f"{prefix}{path.relative_to(base)}"
    return str(path)


def _watch(launch: Launch, catalog: Catalog, as_json: bool) -> None:
    before = catalog.current()
    if as_json:
        for row in _rows(launch, before).values():
            click.echo(json.dumps({"change": "found", **row}))
    else:
        _print(launch, list(_rows(launch, before).values()), "There are no skills yet.")
    say("\nWatching for changes. Ctrl-C ends it.", err=True)
    while True:
        time.sleep(0.05)
        if (after := catalog.current()) is not before:
            for change, row in _changes(launch, before, after):
                if as_json:
                    click.echo(json.dumps({"change": change, **row}))
                else:
                    detail = "" if change == "removed" else " ".join(row["problems"]) or shorten(row["description"])
                    say(f"{time.strftime('%H:%M:%S')}  {change:8} {row['name']}  {detail}".rstrip())
            before = after


def _changes(launch: Launch, before: Snapshot, after: Snapshot) -> Iterator[tuple[str, Row]]:
    old, new = _rows(launch, before), _rows(launch, after)
    was_broken, is_broken = ({each.path for each in seen.skipped if each.is_fault} for seen in (before, after))
    unchanged = {*before.skills.values(), *before.agents.values()}
    edited = {skill.path for skill in (*after.skills.values(), *after.agents.values()) if skill not in unchanged}
    yield from (("removed", row) for path, row in old.items() if path not in new)
    for path, row in new.items():
        if row != old.get(path) or path in edited:
            if path in is_broken or row["status"] != "loaded":
                yield "broken" if path in is_broken else "skipped", row
            else:
                yield "mended" if path in was_broken else "changed" if path in old else "added", row
