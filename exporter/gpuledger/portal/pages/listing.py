"""A list that can be searched, sorted, paged and downloaded. All of its state is in the URL."""

import csv
import io
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from fastapi import Response

from gpuledger.common.errors import UsageError
from gpuledger.common.text import csv_cell, listed
from gpuledger.portal.pages.page import Page

Row = Mapping[str, Any]
ROWS_ON_A_PAGE = 50


class Field(NamedTuple):
    key: str
    heading: str
    number: Callable[[Any], str] | None = None
    """How a number is written; None for text."""
    link: Callable[[Row], str | None] | None = None
    sort: str | None = ""
    """Its name in the URL, if that is not its key. None if the list cannot be sorted by it."""

    @property
    def sort_name(self) -> str | None:
        return None if self.sort is None else self.sort or self.key

    def text(self, row: Row) -> str:
        value = row[self.key]
        return "-" if value is None or value == "" else (self.number or str)(value)


class Listing:
    def __init__(self, page: Page, name: str, fields: Sequence[Field], sort: str, descending: bool = True) -> None:
        """`sort` and `descending` are for a URL that asks for no order."""
        self._page, self.name, self.fields, asked = page, name, fields, page.asked
        self._sortable = {field.sort_name: field for field in fields if field.sort_name}
        self.search, self.sort = asked.get("search", ""), _one_of(asked, "sort", list(self._sortable), sort)
        usual = descending if self.sort == sort else bool(self._sortable[self.sort].number)
        self.descending = _one_of(asked, "order", ["asc", "desc"], "desc" if usual else "asc") == "desc"
        self.wants_csv = _one_of(asked, "format", ["html", "csv"], "html") == "csv"
        if not ((number := asked.get("page", "1")).isascii() and number.isdecimal() and int(number[:9]) > 0):
            raise UsageError(f"`page` must be a whole number from 1, not {number!r:.40}")
        self.number, self.total = int(number[:9]), 0
        self.rows: Sequence[Row] = []

    @property
    def offset(self) -> int:
        return (self.number - 1) * ROWS_ON_A_PAGE

    @property
    def pages(self) -> int:
        return max(1, math.ceil(self.total / ROWS_ON_A_PAGE))

    def take_from(self, rows: Iterable[Row]) -> None:
        """For a list that is short enough to be searched and sorted here. Rows without the figure come last."""
        words, key = self.search.casefold(), self._sortable[self.sort].key
        texts = [field.key for field in self.fields if not field.number]
        found = [row for row in rows if not words or any(words in str(row[name] or "").casefold() for name in texts)]
        known = sorted(
            (row for row in found if row[key] is not None), key=lambda row: row[key], reverse=self.descending
        )
        found = known + [row for row in found if row[key] is None]
        self.rows, self.total = found if self.wants_csv else found[self.offset :][:ROWS_ON_A_PAGE], len(found)

    def sort_url(self, field: Field) -> str:
        descending = not self.descending if field.sort_name == self.sort else bool(field.number)
        return self._page.here(sort=field.sort_name, order="desc" if descending else "asc", page=None) + f"#{self.name}"

    def page_url(self, number: int) -> str:
        return self._page.here(page=number) + f"#{self.name}"

    def download(self) -> Response:
        return download(self.name, self.rows, [field.key for field in self.fields])


def download(name: str, rows: Sequence[Row], keys: Sequence[str] = ()) -> Response:
    """With all that the rows have. `keys` are the heading of a file with none."""
    keys, text = list(rows[0]) if rows else keys, io.StringIO()
    csv.writer(text).writerows([keys, *([csv_cell(row[key]) for key in keys] for row in rows)])
    headers = {"Content-Disposition": f'attachment; filename="{name}.csv"'}
    return Response(text.getvalue(), media_type="text/csv", headers=headers)


def _one_of(asked: Mapping[str, str], name: str, values: list[str], usual: str) -> str:
    if (value := asked.get(name, usual)) not in values:
        raise UsageError(f"`{name}` must be {listed(values, 'or')}, not {value!r:.40}")
    return value
