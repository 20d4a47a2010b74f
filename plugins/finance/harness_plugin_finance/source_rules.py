"""Rules that keep a model from mending a discrepancy, or from passing over it in silence."""

from contextlib import suppress
from decimal import Decimal
from hashlib import sha256
from pathlib import PurePath

import harness_plugin_finance as pack
from harness_host import Check, Fail, Pass, Rule, Session, Verdict, Warn, counted
from harness_plugin_finance import sources
from harness_plugin_finance.settings import Settings
from harness_plugin_finance.table_rules import FILES, OnFile, document_of, tables_of

_MUST_NAME = 5  # of the open discrepancies


class SourceKept(Rule):
    """A source in which a discrepancy was found is not written to."""

    name, on, live = "source_kept", "tool_call", True

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    def fits(self, check: Check) -> bool:
        if not (check.session and check.action and "write" in check.action.effects):
            return False
        return any(PurePath(path.lower()).match(glob) for path in check.action.paths for glob in (*FILES, "*.txt"))

    def check(self, check: Check) -> Verdict | None:
        assert check.session and check.action
        session, paths = check.session, check.action.paths
        if kept := [record["path"] for record in sources.audited(session) if record["path"] in paths]:
            return Fail(f"{kept[0]} is a source with a discrepancy. Report that, and leave the file as it is.")
        # What was wrong in a file before the agent touched it is not the agent's to put right.
        for path in (path for path in paths if session.files and not sources.was_touched(session, path)):
            with suppress(OSError):
                tables = document_of(path, session.files.read(path), self.settings, True).tables  # type: ignore[union-attr]
                sources.remember(session, path, pack.balance.check_all(tables)[0], None)
        return None


class FiguresKept(OnFile):
    """A copy of a sum that did not add up keeps the figures of its source."""

    name, live, verifies = "figures_kept", True, False

    def fits(self, check: Check) -> bool:
        return bool(sources.known(check.session)) and super().fits(check)

    def check(self, check: Check) -> list[Verdict]:
        tables, binding = self.document(check).tables, sources.audited(check.session)
        return [
            Fail(f"{change}. Keep that figure and report the discrepancy: {record['message']}", place)
            if record in binding
            else Warn(f"{change}, where it did not add up. Say that you changed it.", place)
            for record in sources.known(check.session)
            for place, change in sources.changed_figures(record, tables)
        ]


class DiscrepanciesReported(Rule):
    """The answer reports the discrepancies that were found, and their sources are still as they were read."""

    name, on, live = "discrepancies_reported", "answer", True

    def fits(self, check: Check) -> bool:
        return bool(_to_report(check.session))

    def check(self, check: Check) -> list[Verdict]:
        assert check.session
        records, files = _to_report(check.session), check.session.files
        faults: list[Verdict] = [
            Fail(f"Report this discrepancy in {each['path']}, with both figures. {each['message']}", each["place"])
            for each in records[:_MUST_NAME]
            if not _is_reported(each, check.value)
        ]
        for path, digest in {record["path"]: record["digest"] for record in reversed(records)}.items():
            if files and digest != sources.NO_FILE:  # a command can change a file without naming it
                try:
                    is_kept = sha256(files.read(path)).hexdigest() == digest
                except OSError:
                    is_kept = False
                if not is_kept:
                    faults.append(Fail(f"{path} has changed since its discrepancy was found. Restore it."))
        return faults or [Pass(f"The answer reports what does not add up in {records[0]['path']}.")]


class FiguresTraced(Rule):
    """Each figure in a model's answer is in a table that was read, or follows from figures that the answer names."""

    name, on, live = "figures_traced", "answer", True

    def fits(self, check: Check) -> bool:
        has_read = check.session and check.session.events(sources.READ) and check.session.has_model
        return bool(has_read and any(pack.tracing.figures_in(check.value)))

    def check(self, check: Check) -> Verdict:
        assert check.session
        reads, state = check.session.events(sources.READ), check.session.state
        results = [state.all_calls[call].data for call in dict.fromkeys(event.data["call"] for event in reads)]
        tables = [table for result in results for table in tables_of(result)]
        missing, count = pack.tracing.untraced(check.value, tables, "\n".join(pack.tracing.given(check.session)))
        if not missing:
            return Pass(f"{counted(count, 'figure')} traced to the tables that were read.")
        message = (
            f"Not in the tables that were read: {'; '.join(each.text for each in missing[:10])}. Correct each, "
            "or give the figures that it is worked out from."
        )
        # A later task may be about something else altogether.
        return Fail(message) if reads[-1].data["turn"] == state.turn else Warn(message)


def _to_report(session: Session | None) -> list[sources.Record]:
    """The root answers for every discrepancy, and a child for those that it found."""
    return [
        each for each in sources.audited(session) if session and session.id in (session.root.id, each.get("finder"))
    ]


def _is_reported(record: sources.Record, answer: str) -> bool:
    """Only figures count, since words such as "discrepancy" also stand in "Discrepancies: none"."""
    if cell := record.get("unreadable"):
        return cell.casefold() in answer.casefold()
    stated, computed = Decimal(record["stated"]), Decimal(record["computed"])
    quoted = {value for figure in pack.tracing.figures_in(answer, small=True) for value in figure.readings}
    name = pack.labels.key(record["label"])
    off = Decimal(record.get("difference", stated - computed))
    is_named = abs(stated) in quoted or (name != "" and name in pack.labels.key(answer))
    return is_named and bool({abs(stated - off), abs(off)} & quoted)
