"""The `[plugins.finance]` table."""

from typing import Literal

from pydantic import Field, field_validator

from harness_host import Options


class Settings(Options):
    decimal_mark: Literal[".", ","] | None = Field(
        default=None, description="The decimal mark in files. By default each file's own figures decide."
    )
    encoding: str | None = Field(
        default=None, description="The encoding of text files. By default it is recognised from the bytes."
    )
    max_bytes: int = Field(default=100_000_000, ge=1, description="The largest PDF or workbook.")
    max_text_bytes: int = Field(
        default=10_000_000, ge=1, description="The largest CSV, TSV or Markdown file, or a workbook's unpacked XML."
    )
    max_cells: int = Field(default=100_000, ge=1, description="Cells in a workbook or a text file.")
    max_columns: int = Field(default=200, ge=1, description="Columns in one table.")
    max_pages: int = Field(default=2000, ge=1, description="Pages of a PDF that are read at once.")
    pdf_seconds: float = Field(default=20, gt=0, description="The time allowed for taking the text from one page.")

    @field_validator("encoding")
    @classmethod
    def _known(cls, name: str | None) -> str | None:
        try:
            "a".encode(name or "utf-8")
        except (LookupError, UnicodeError):
            raise ValueError(f"{name!r} is no encoding; use one such as utf-8, cp1252 or gbk") from None
        return name
