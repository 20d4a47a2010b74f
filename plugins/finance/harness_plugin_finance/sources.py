"""What a session knows of the discrepancies in its sources. They are to be reported, and never mended."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any

import harness_plugin_finance as pack
from harness_host import Session

EVENT = "finance.discrepancy"
_KEPT = 50  # for one file

Record = dict[str, Any]


def remember(session: Session, path: str, sums: Sequence[pack.sums.Sum], digest: str | None) -> None:
    """`digest` is that of a file which was read as a source. One that is merely being edited has none."""
    seen = {(record["path"], record["place"], record["message"], record["digest"]) for record in known(session)}
    for total in [each for each in sums if not each.holds][:_KEPT]:
        if (path, pack.verdicts.place_of(total), pack.verdicts.discrepancy(total), digest) not in seen:
            cells = (total.at, *(position for position, _ in total.parts))
            record = {
                "path": path,
                "digest": digest,
                "turn": session.state.turn,
                "place": pack.verdicts.place_of(total),
                "message": pack.verdicts.discrepancy(total),
                "label": total.table.label(total.at[0]),
                "stated": str(total.stated),
                "computed": str(total.computed),
                "cells": [[total.table.label(r), total.table.columns[c], str(total.amount((r, c)))] for r, c in cells],
            }
            session.append(EVENT, record)


def known(session: Session | None) -> list[Record]:
    """A child agent is held to what its parents have found."""
    return [event.data for each in (session.lineage if session else ()) for event in each.events(EVENT)]


def audited(session: Session | None) -> list[Record]:
    """Those found by reading a source in this turn. A later task from the user may ask for a correction."""
    turns = [(each.state.turn, each.events(EVENT)) for each in (session.lineage if session else ())]
    return [
        event.data for turn, events in turns for event in events if event.data["digest"] and event.data["turn"] == turn
    ]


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
