"""Printing. Text from models, tools and files passes through here, so its control characters do nothing."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

import click

from harness_host.core.util.text import plain, printable


def say(text: object = "", *, err: bool = False) -> None:
    """Print a line, with its control characters spelled out."""
    click.echo(printable(text), err=err)


def print_json(value: Any) -> None:
    """Print any value that the journal could store."""
    click.echo(json.dumps(plain(value), indent=2))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], *, empty: str = "") -> None:
    """Print aligned columns or, if there are no rows, the text `empty` on stderr."""
    import wcwidth  # a Chinese character or an emoji fills two columns

    cells = [
        [printable("" if cell is None else cell).replace("\n", " ").replace("\t", " ") for cell in row] for row in rows
    ]
    if not cells:
        return say(empty, err=True)
    cells.insert(0, [title.upper() for title in header])
    widths = [max(map(wcwidth.width, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        click.echo("  ".join(map(wcwidth.ljust, row, widths)).rstrip())
    return None
