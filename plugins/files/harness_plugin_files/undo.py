"""Takes back a turn's file-tool edits, and never anybody's later work."""

from typing import Any

from harness_host import Session, in_thread
from harness_plugin_files.access import content_of, sha256, store_of
from harness_plugin_files.backups import Backups, swap

NOTHING = "There are no file-tool edits to undo."


async def undo_last_turn(session: Session) -> str:
    """Undo the latest turn that has edits left, and say what was done. Used again, it goes further back."""
    return "\n".join((await undo(session))["lines"]) or NOTHING


async def undo(session: Session) -> dict[str, Any]:
    root = session.root
    undone = {key for event in root.events("files.undone") for key in event.data["keys"]}
    intents = [event.data for event in root.events("files.intent") if event.data["key"] not in undone]
    intents = [intent for intent in intents if intent["turn"] == intents[-1]["turn"]]
    by_path: dict[str, list[dict[str, Any]]] = {}
    for intent in intents:
        by_path.setdefault(intent["path"], []).append(intent)
    report: dict[str, Any] = {"restored": [], "kept": [], "lines": []}
    for path, changes in by_path.items():
        try:
            is_back, line = await in_thread(_restore, root, path, changes)
        except OSError as error:
            is_back, line = False, f"Kept {path}: {error.strerror or error}."
        report["restored" if is_back else "kept"].append(path)
        report["lines"].append(line)
    if intents:
        keys = [intent["key"] for intent in intents]
        root.append("files.undone", {"keys": keys, "restored": report["restored"], "kept": report["kept"]})
        if report["restored"]:
            root.send(
                root.bounded(f"The user undid your last edits to: {', '.join(report['restored'])}."), "the harness"
            )
        await root.commit()
    return report


def _restore(session: Session, path: str, changes: list[dict[str, Any]]) -> tuple[bool, str]:
    store, backups, first = store_of(session), Backups.of(session), changes[0]
    content = content_of(store, path)
    state = now = sha256(content)
    if now == first["before"]:
        return True, f"{path} is already as it was."
    for change in reversed(changes):
        if state == change["after"]:
            state = change["before"]
        elif state != change["before"]:  # if it is that, the change never took effect
            break
    else:
        old = backups.get(state) if state else None
        if state and old is None:
            return False, f"Kept {path}: its old content is no longer stored (plugins.files.backup_days)."
        backups.keep(content)
        if swap(store, path, now, old, first["mode"]):
            return True, f"Restored {path}." if state else f"Removed {path}."
    where = "".join(f" Its old content is in {place}." for place in backups.place(first["before"]).values())
    return False, f"Kept {path}: something else has changed it too.{where}"
