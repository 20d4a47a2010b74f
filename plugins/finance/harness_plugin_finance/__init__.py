"""Reads the tables of financial statements, and checks that they add up."""

from pathlib import Path

from harness_host import Rule, Tool, hookimpl
from harness_plugin_finance.settings import Settings
from harness_plugin_finance.source_rules import DiscrepanciesReported, FiguresKept, SourceKept
from harness_plugin_finance.table_rules import (
    FileSheetBalances,
    FileTotalsAddUp,
    SheetBalances,
    SomethingChecked,
    TotalsAddUp,
)
from harness_plugin_finance.tools import ReadTable, read_table, report_audit
from harness_plugin_finance.tracing import FiguresTraced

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
