"""Splits sacct's output into cells. It quotes nothing, so free text can hold the separator and line breaks.

Where a record has too many cells, the shape of those between the free ones shows which is which.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

CUT_SHORT = "with too few or too many cells"
AMBIGUOUS = "in which free text hides which cell is which"
Record = tuple[int, list[str] | str]
"""A line's number, and its cells or what is wrong with it."""

_FREE_TEXT = {
    *("jobname", "comment", "admincomment", "systemcomment", "submitline", "workdir", "constraints", "container"),
    *("extra", "stdin", "stdout", "stderr", "wckey", "reason", "licenses", "mcslabel"),
}
_LISTS = ("tres", "gres", "nodelist", "partition", "flags", "qosreq")
"""Parts of the names of columns with commas."""
_TIME = r"|unknown|none|n/a|\d{9,11}|.*\d[:./-]\d.*|\d+ \w{3}.*"
_LENGTH = r"|-?[\d:.,-]+|invalid|unlimited|partition_limit|unknown"
_NAME = r"[^\s|]*"
_SHAPES = {
    name: re.compile(shape, re.IGNORECASE)
    for names, shape in (
        ("submit eligible start end", _TIME),
        ("elapsed elapsedraw suspended timelimit timelimitraw", _LENGTH),
        ("jobid jobidraw", r"\d[\w.+,%:\[\]-]*|s\w{13}(\.\w+)?"),
        ("alloctres reqtres", r'|"?[\w/:.-]+=.*'),
        ("state", r"|[a-z_]+( by \d+)?\+?"),
        ("user account partition cluster qos group", _NAME),
        ("nodelist", rf"{_NAME}|none assigned"),
        ("uid gid ncpus nnodes alloccpus allocnodes reqcpus priority", r"[\d.,]*[kmg]?"),
        ("exitcode", r"|\d+:\d+(:\d+)?"),
        ("workdir", r"|/.*"),
    )
    for name in names.split()
}
_NEEDED = {"submit", "eligible", "start", "end", "elapsed", "elapsedraw", "alloctres", "allocgres"}
_MOST_CELLS = 20_000
_MOST_LINES = 1000
"""Of one record, counting only lines with the separator."""


class Layout:
    def __init__(self, names: Sequence[str], separator: str) -> None:
        self._names, self._separator = names, separator
        self._is_free = [
            name in _FREE_TEXT or (separator == "," and any(part in name for part in _LISTS)) for name in names
        ]
        self._shapes = [(column, _SHAPES[name]) for column, name in enumerate(names) if name in _SHAPES]
        self._has_free_text = any(self._is_free)
        self._last = max(column for column, name in enumerate(names) if name)

    def records(self, lines: Iterable[tuple[int, list[str]]]) -> Iterator[Record]:
        """From each line's number and its text between the separators."""
        start, pending, joined = 0, list[str](), 0
        for number, cells in lines:
            own = self._aligned(cells)
            if pending and own is None and joined < _MOST_LINES and len(pending) < _MOST_CELLS:
                if len(cells) > 1:
                    pending, joined = [*pending, *cells[1:]], joined + 1
                    if (whole := self._aligned(pending)) is not None:
                        yield start, whole
                        pending = []
                continue
            if pending and not (self._is_free[0] and len(pending) < len(self._names) and self._is_head(pending)):
                yield start, self._as_it_is(pending)
            pending = []
            if own is not None:
                yield number, own
            elif not self._is_free[self._last] or self._may_begin(cells):  # or it is more of the last record's text
                start, pending, joined = number, cells, 0
        if pending:
            yield start, self._as_it_is(pending)

    def _is_head(self, cells: list[str]) -> bool:
        """Whether it can be the first lines of the next record's first cell."""
        return not any(shape.fullmatch(cells[c]) for c, shape in self._shapes[:1] if c < len(cells))

    def _may_begin(self, cells: list[str]) -> bool:
        first_free = self._is_free.index(True)
        leading = [(column, shape) for column, shape in self._shapes if column < min(first_free, len(cells))]
        fitting = sum(bool(shape.fullmatch(cells[column].strip())) for column, shape in leading)
        return len(cells) > 1 and fitting >= len(leading) - (len(cells) >= len(self._names))

    def _as_it_is(self, cells: list[str]) -> list[str] | str:
        """With the right number of cells, the reader of jobs can name the one that is wrong."""
        return cells if len(cells) == len(self._names) else CUT_SHORT

    def _aligned(self, cells: list[str]) -> list[str] | str | None:
        """None if it is no whole record."""
        if len(cells) > self._last + 1 and not cells[-1].strip() and not self._names[-1]:
            cells = cells[:-1]
        surplus = len(cells) - self._last - 1
        if surplus < 0 or surplus > _MOST_CELLS:
            return None
        if not self._has_free_text:
            return None if "".join(cells[self._last + 1 :]).strip() else cells
        if not surplus:
            return cells if all(shape.fullmatch(cells[c].strip()) for c, shape in self._shapes) else None
        shifts = self._shifts(cells, surplus)
        if not all(shifts):
            return None
        found = []
        for column, name in enumerate(self._names[: self._last + 1]):
            if self._is_free[column]:
                after = shifts[column + 1] if column < self._last else [surplus]
                values = {self._separator.join(cells[column + shifts[column][0] : column + after[-1] + 1])}
            else:
                values = {cells[column + shift] for shift in shifts[column]}
            if len(values) > 1 and name in _NEEDED:
                return AMBIGUOUS
            found.append(values.pop() if len(values) == 1 else "")
        return found

    def _shifts(self, cells: list[str], surplus: int) -> list[list[int]]:
        """For each column, how far to the right it can begin. The shift grows only past a free column."""
        columns, shapes = range(self._last + 1), dict(self._shapes)
        blocks = [list(block) for _, block in groupby(columns, lambda column: sum(self._is_free[:column]))]
        possible: list[list[int]] = []
        for block in blocks:
            lowest = possible[-1][0] if possible else 0
            highest = surplus if possible else 0
            if not self._is_free[block[-1]]:
                lowest = surplus
            checked = [(column, shapes[column]) for column in block if column in shapes]
            possible.append(
                [
                    shift
                    for shift in range(lowest, highest + 1)
                    if all(shape.fullmatch(cells[column + shift].strip()) for column, shape in checked)
                ]
            )
            if not possible[-1]:
                return [[]]
        for later in range(len(blocks) - 1, 0, -1):
            possible[later - 1] = [shift for shift in possible[later - 1] if shift <= possible[later][-1]]
        return [shifts for block, shifts in zip(blocks, possible, strict=True) for _ in block]
