"""Results as a table, CSV or JSON. Users' text stays text in each."""

import argparse
import csv
import json
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console, JustifyMethod, RenderableType
from rich.table import Table
from rich.text import Text

from gpuledger.analysis import missing_nodes
from gpuledger.common.errors import Problem
from gpuledger.common.text import csv_cell, printable
from gpuledger.common.units import Column, uniform

Row = Mapping[str, Any]
Cells = Mapping[Column, Sequence[Text]]
_WIDTH_IN_A_PIPE, _LONGEST_WORD = 240, 32
_ASCII_RULE = box.Box(str(box.SIMPLE_HEAD).replace("─", "-"), ascii=True)
"""rich's own stand-in has bars between the columns, which run into the words."""


def add_format(parser: argparse.ArgumentParser, *more: str) -> None:
    parser.add_argument("--format", choices=["table", "csv", "json", *more], type=str.lower, default="table")


def plain(text: object) -> Text:
    """Neither markup nor control characters reach the terminal."""
    return Text("\n".join(map(printable, str(text).split("\n"))))


def print_notes(*notes: str) -> None:
    """Beside CSV, which has no room for them."""
    print(*map(printable, notes), sep="\n", file=sys.stderr)


def _console() -> Console:
    return Console(width=None if sys.stdout.isatty() else _WIDTH_IN_A_PIPE, highlight=False)


def table(columns: Sequence[Column], rows: Sequence[Row], spare: Sequence[str] = ()) -> Table:
    """In a narrow terminal the `spare` columns go, in that order, before a number or a word is broken."""
    columns = uniform(columns, rows)
    cells = {column: [plain(column.text(row)) for row in rows] for column in columns}
    hidden = []
    for column in (column for key in spare for column in columns if column.key == key):
        if not _fits(cells):
            hidden.append(column.heading)
            del cells[column]
    result = _table(cells, keep_whole=_fits(cells))
    result.caption = plain(f"A wider terminal also shows: {', '.join(hidden)}.") if hidden else None
    return result


def _table(cells: Cells, keep_whole: bool = True) -> Table:
    """With `keep_whole`, only columns of prose are narrowed."""
    rule = _ASCII_RULE if _console().options.ascii_only else box.SIMPLE_HEAD
    result = Table(box=rule, show_edge=False, padding=(0, 1, 0, 0), pad_edge=False, caption_justify="left")
    for column, texts in cells.items():
        is_prose = not column.number and any(" " in text.plain or len(text) > _LONGEST_WORD for text in texts)
        justify: JustifyMethod = "right" if column.number else "left"
        result.add_column(column.heading, justify=justify, overflow="fold", no_wrap=keep_whole and not is_prose)
    for row in zip(*cells.values(), strict=True):
        result.add_row(*row)
    return result


def _fits(cells: Cells) -> bool:
    """Whether rich keeps every word whole. It is tried on each column's longest text and longest word."""
    hardest = {
        column: [max(texts, key=key, default=Text()) for key in (lambda text: text.cell_len, _longest_word)]
        for column, texts in cells.items()
    }
    console = _console()
    drawn = "".join(segment.text for segment in console.render(_table(hardest))).split()
    wanted = (
        word for column, texts in hardest.items() for text in (column.heading, *texts) for word in str(text).split()
    )
    return Counter(word for word in wanted if len(word) <= _LONGEST_WORD) <= Counter(drawn)


def _longest_word(text: Text) -> int:
    return max((len(word) for word in text.plain.split() if len(word) <= _LONGEST_WORD), default=0)


def show(*parts: RenderableType) -> None:
    console = _console()
    with console.capture() as capture:
        for part in parts:
            console.print(plain(part) if isinstance(part, str) else part)
    print("\n".join(line.rstrip() for line in capture.get().splitlines()))


def print_result(
    kind: str,
    document: Mapping[str, Any],
    for_people: Callable[[], Sequence[RenderableType]],
    fields: Iterable[str] = (),
) -> None:
    """JSON has the whole document, and CSV its `rows`. `fields` are the header of a CSV with no row."""
    if kind != "json" and "notes" not in document and document.get("missing_nodes"):
        print_notes(*missing_nodes.sentences(document["missing_nodes"]))
    if kind == "json":
        print(json.dumps(document, indent=2))
    elif kind == "csv":
        writer = csv.writer(sys.stdout, lineterminator="\n")
        if header := list(document["rows"][0] if document["rows"] else fields):
            writer.writerow(header)
        writer.writerows(map(_cell, row.values()) for row in document["rows"])
    else:
        show(*for_people())


def _cell(value: object) -> object:
    cell = csv_cell(value)
    return printable(cell) if isinstance(cell, str) and sys.stdout.isatty() else cell


def write_file(path: str | Path, text: str) -> None:
    try:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_text(text, encoding="utf-8")
    except OSError as error:
        raise Problem(f"cannot write {path}: {error.strerror}") from error
