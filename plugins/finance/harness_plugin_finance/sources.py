"""What a session knows of the discrepancies in its sources. They are to be reported, and never mended."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any

import harness_plugin_finance as pack
from harness_host import Session, events

READ = "finance.read"
DISCREPANCY = "finance.discrepancy"  # kept by the root session, so that it binds every agent of the run
NO_FILE = "none"  # the digest of a table that a tool returned without reading a file
_KEPT = 50  # for one file

Record = dict[str, Any]


def remember(session: Session, path: str, sums: Sequence[pack.sums.Sum], digest: str | None) -> None:
    """`digest` is that of a file which was read as a source. One that is merely being edited has none."""
    seen = {(record["path"], record["place"], record["message"], record["digest"]) for record in known(session)}
    for total in [each for each in sums if not each.holds][:_KEPT]:
        place, message = pack.verdicts.place_of(total), pack.verdicts.discrepancy(total)
        if (path, place, message, digest) not in seen:
            table = total.table
            record: Record = {"path": path, "digest": digest, "finder": session.id, "place": place, "message": message}
            record |= {"label": table.label(total.at[0]), "stated": str(total.stated), "computed": str(total.computed)}
            record["difference"] = str(pack.verdicts.difference(total))
            record["unreadable"] = next((total.cells[position] for position in total.unreadable), None)
            record["cells"] = [[table.label(r), table.columns[c], str(total.amount((r, c)))] for r, c in total.cells]
            session.root.append(DISCREPANCY, record)


def known(session: Session | None) -> list[Record]:
    return [event.data for event in session.root.events(DISCREPANCY)] if session else []


def audited(session: Session | None) -> list[Record]:
    """Those found in a source since the last completed turn. After that, the user may ask for a correction."""
    if not (session and (found := session.root.events(DISCREPANCY))):
        return []
    completed = (each.seq for each in session.root.events(events.TURN_ENDED) if each.data["status"] == "completed")
    since = max(completed, default=0)
    return [event.data for event in found if event.data["digest"] and event.seq > since]


def is_inherited(session: Session | None, total: pack.sums.Sum) -> bool:
    """Whether a written table only repeats a discrepancy of its source."""
    pair = total.stated, total.computed
    return any((Decimal(record["stated"]), Decimal(record["computed"])) == pair for record in known(session))


def was_touched(session: Session, path: str) -> bool:
    calls = (call for each in session.lineage for call in each.state.all_calls.values())
    return any("write" in call.effects and path in call.paths for call in calls)


def is_own_work(session: Session, path: str) -> bool:
    """Whether any fault in the file is the agent's, which it may correct."""
    return was_touched(session, path) and not any(record["path"] == path for record in known(session))


def changed_figures(record: Record, tables: Sequence[pack.table.Table]) -> Iterator[tuple[str, str]]:
    """The place of each figure that a copy of the faulty sum has changed, and what to say of it."""
    for table in tables:
        rows: dict[str, list[int]] = {}
        for row in range(len(table.rows)):
            rows.setdefault(pack.labels.key(table.label(row)), []).append(row)
        for column in range(1, len(table.columns)):
            pairs = []
            for label, heading, text in record["cells"]:
                # A sum across a row has its cells in several columns, which only their headings can find.
                is_down = heading == record["cells"][0][1] == record["cells"][-1][1]
                at = column if is_down else table.columns.index(heading) if heading in table.columns else None
                found = [
                    (r, at)
                    for r in rows.get(pack.labels.key(label), ())
                    if at and isinstance(table.rows[r][at], Decimal)
                ]
                if found:
                    pairs.append((Decimal(text), found))
            changed = [(old, found[0]) for old, found in pairs if all(table.rows[r][c] != old for r, c in found)]
            # With more changes than that it is another column, or another scale.
            if len(changed) == 1 and len(pairs) > 2 and 2 * len(pairs) > len(record["cells"]):
                old, (row, at) = changed[0]
                yield (
                    table.place(row, at),
                    f"{table.label(row) or 'The total'} is {pack.figures.shown(old)} in {record['path']}",
                )
                break
