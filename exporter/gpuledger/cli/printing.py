"""Results as a table, CSV or JSON. Users' text stays text in each."""

import argparse
import csv
import json
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from rich import box
from rich.cells import cell_len
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from gpuledger.errors import Problem
from gpuledger.units import Column

Row = Mapping[str, Any]
_WIDTH_IN_A_PIPE, _GAP, _LONGEST_WORD = 240, 2, 32


def add_format(parser: argparse.ArgumentParser, *more: str) -> None:
    parser.add_argument("--format", choices=["table", "csv", "json", *more], type=str.lower, default="table")


def plain(text: object) -> Text:
    """Neither markup nor control characters reach the terminal."""
    return Text("".join(c if c.isprintable() or c == "\n" else "?" for c in str(text)))


def _console() -> Console:
    return Console(width=None if sys.stdout.isatty() else _WIDTH_IN_A_PIPE, highlight=False)


def table(columns: Sequence[Column], rows: Sequence[Row], spare: Sequence[str] = ()) -> Table:
    """In a narrow terminal the `spare` columns go, in that order, before a number or a word is broken."""
    cells = {column: [plain(column.text(row)) for row in rows] for column in columns}
    least = {
        column: max(
            min(cell_len(part), _LONGEST_WORD)
            for text in (column.heading, *texts)
            for part in ([text.plain] if column.number and isinstance(text, Text) else str(text).split(" "))
        )
        for column, texts in cells.items()
    }
    room, hidden = _console().width + _GAP, []
    for column in (column for key in spare for column in columns if column.key == key):
        if sum(least.values()) + _GAP * len(least) > room:
            hidden.append(column.heading)
            del least[column], cells[column]
    widths = {column: max([len(column.heading), *(text.cell_len for text in texts)]) for column, texts in cells.items()}
    for _ in range(sum(widths.values()) + _GAP * len(widths) - room):
        widths[max(widths, key=lambda column: (widths[column] - least[column], widths[column]))] -= 1

    result = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 1, 0, 0), pad_edge=False, caption_justify="left")
    result.caption = plain(f"A wider terminal also shows: {', '.join(hidden)}.") if hidden else None
    for column, width in widths.items():
        result.add_column(column.heading, justify="right" if column.number else "left", overflow="fold", width=width)
    for row in zip(*cells.values(), strict=True):
        result.add_row(*row)
    return result


def show(*parts: RenderableType) -> None:
    console = _console()
    with console.capture() as capture:
        for part in parts:
            console.print(plain(part) if isinstance(part, str) else part)
    print("\n".join(line.rstrip() for line in capture.get().splitlines()))


def print_result(kind: str, document: Mapping[str, Any], for_people: Callable[[], Sequence[RenderableType]]) -> None:
    """JSON has the whole document, and CSV its `rows`."""
    if kind == "json":
        print(json.dumps(document, indent=2))
    elif kind == "csv":
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerows(list(row) for row in document["rows"][:1])
        writer.writerows(map(_cell, row.values()) for row in document["rows"])
    else:
        show(*for_people())


def _cell(value: object) -> object:
    if isinstance(value, list | tuple):
        value = " ".join(map(str, value))
    # A spreadsheet would run it as a formula.
    return f"'{value}" if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")) else value


def write_file(path: str | Path, text: str) -> None:
    try:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_text(text, encoding="utf-8")
    except OSError as error:
        raise Problem(f"cannot write {path}: {error.strerror}") from error
