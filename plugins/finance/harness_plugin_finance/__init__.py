"""Reads the tables of financial statements, and checks that they add up.

Every command loads this plugin, so only the declarations of its rules and tools are imported here. They reach the other
modules as attributes of the package, such as `pack.sums`, which are imported on first use.
"""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from harness_host import Rule, Tool, hookimpl
from harness_plugin_finance.settings import Settings
from harness_plugin_finance.source_rules import DiscrepanciesReported, FiguresKept, FiguresTraced, SourceKept
from harness_plugin_finance.table_rules import (
    FileSheetBalances,
    FileTotalsAddUp,
    SheetBalances,
    SomethingChecked,
    TotalsAddUp,
)
from harness_plugin_finance.tools import ReadTable, read_table, report_audit

if TYPE_CHECKING:
    from harness_plugin_finance import balance, figures, labels, reading, sums, table, tracing, verdicts  # noqa: F401
else:

    def __getattr__(name):
        if name not in ("balance", "figures", "labels", "reading", "sums", "table", "tracing", "verdicts"):
            raise AttributeError(name)
        return import_module(f"{__name__}.{name}")


__all__ = ["Settings", "read_table", "report_audit"]


@hookimpl
def harness_tools(settings: Settings) -> list[Tool]:
    return [ReadTable(settings, needs=["files"])]


@hookimpl
def harness_verifier_rules(settings: Settings) -> list[Rule]:
    on_files = (FileTotalsAddUp, FileSheetBalances, FiguresKept, SourceKept)
    others = (TotalsAddUp, SheetBalances, SomethingChecked, FiguresTraced, DiscrepanciesReported)
    return [*(each() for each in others), *(each(settings) for each in on_files)]


@hookimpl
def harness_skill_directories() -> list[Path]:
    return [Path(__file__).with_name("skills")]
