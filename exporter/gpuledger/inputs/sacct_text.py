"""Splits sacct's output into cells. It quotes nothing, so free text can hold the separator and line breaks.

Where a record has too many cells, the shape of those between the free ones shows which is which.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, islice

CUT_SHORT = "with too few or too many cells"
AMBIGUOUS = "in which free text hides which cell is which"
Line = tuple[int, list[str]]
"""Its number, and its text between the separators."""
Record = tuple[int, list[str] | str]
"""A line's number, and its cells or what is wrong with it."""

_Held = tuple[int, list[str], list[str] | str]
"""The same, with the cells as they were split between them."""
_Shapes = list[tuple[int, re.Pattern[str]]]

_FREE_TEXT = {
    *("jobname", "comment", "admincomment", "systemcomment", "submitline", "workdir", "constraints", "container"),
    *("extra", "stdin", "stdout", "stderr", "wckey", "reason", "licenses", "mcslabel"),
}
_LISTS = ("tres", "gres", "nodelist", "partition", "flags", "qosreq")
"""Parts of the names of columns with commas."""
_TIME = r"unknown|none|n/a|\d{9,11}|(?=.*\d[:./-]\d|\d+ [a-z]{3})([a-z]{3,9},? +){0,2}\d[\w :./,+-]{3,40}"
_LENGTH = r"-?[\d:.,-]+|invalid|unlimited|partition_limit|unknown"
_NAME = r"[^\s|]*"
_SHAPES = {
    name: re.compile(shape, re.IGNORECASE)
    for names, shape in (
        ("submit eligible start end", _TIME),
        ("elapsed elapsedraw suspended usercpu systemcpu", _LENGTH),
        ("timelimit timelimitraw", f"|{_LENGTH}"),
        ("jobid jobidraw", r"\d[\w.+,%:\[\]-]*|s\w{13}(\.\w+)?"),
        ("alloctres reqtres", r'|"?[\w/:.-]+=.*'),
        ("state", r"[a-z_]+( by \d+)?\+?"),
        ("user account partition cluster qos", _NAME),
        ("nodelist", rf"{_NAME}|none assigned"),
        ("uid gid ncpus nnodes alloccpus allocnodes reqcpus priority", r"[\d.,]*[kmg]?"),
        ("exitcode", r"|\d+:\d+(:\d+)?"),
    )
    for name in names.split()
}
_NEEDED = {"submit", "eligible", "start", "end", "elapsed", "elapsedraw", "alloctres", "allocgres"}
_MOST_CELLS = 20_000
_MOST_LINES = 1000
"""Of one record, counting only lines with the separator."""
_MOST_TRIES = 3
_NOT_TEXT = re.compile(r"\d{4}-\d\d-\d\dT|\d{10}$|.*\d\d:\d\d:\d\d|(billing|cpu|gres/\w+)=\d")


def _is_more_than_text(cells: list[str]) -> bool:
    return any(_NOT_TEXT.match(cell) for cell in cells if len(cell) < 40 or " " not in cell)


def _is_filler(cells: list[str]) -> bool:
    """An empty row, or a warning of sacct's."""
    return not "".join(cells).strip(' -"') or (len(cells) == 1 and cells[0].startswith("sacct: "))


def _joined(lines: Iterable[list[str]]) -> list[str]:
    """Free text is not used, so what follows a line break within a cell is left out."""
    first, *others = lines
    return [*first, *(cell for cells in others for cell in cells[1:])] if others else first


class Layout:
    def __init__(self, names: Sequence[str], separator: str) -> None:
        self._names, self._separator = names, separator
        self._is_free = [
            name in _FREE_TEXT or (separator == "," and any(part in name for part in _LISTS)) for name in names
        ]
        self._shapes = [(column, _SHAPES[name]) for column, name in enumerate(names) if name in _SHAPES]
        # A file that was made from sacct's output may have empty cells where sacct has none.
        self._loose_shapes = [(at, re.compile(f"|{shape.pattern}", shape.flags)) for at, shape in self._shapes]
        self._has_free_text = any(self._is_free)
        self._last = max(column for column, name in enumerate(names) if name)

    def records(self, lines: Iterable[Line]) -> Iterator[Record]:
        """A record is held back until the next is found, since the lines between them may be more of it."""
        held: _Held | None = None
        waiting: list[Line] = []
        for line in lines:
            number, cells = line
            may_be_text = waiting or (self._has_free_text and 1 < len(cells) <= self._last)
            if not may_be_text and _is_filler(cells):
                continue
            if not self._has_free_text:
                yield number, self._aligned(cells) or CUT_SHORT
            elif len(cells) > 1:
                if waiting and self._cannot_go_on(waiting, cells):
                    yield from self._finished(held, waiting)
                    held, waiting = None, []
                waiting.append(line)
                for first in self._beginnings(waiting):
                    whole = _joined(cells for _, cells in waiting[first:])
                    if aligned := self._aligned(whole):
                        yield from self._finished(held, waiting[:first])
                        held, waiting = (waiting[first][0], whole, aligned), []
                        break
        yield from self._finished(held, waiting)

    def _beginnings(self, waiting: list[Line]) -> list[int]:
        """Where the record that ends with the last of these lines may begin, the likeliest first."""
        if not (last := len(waiting) - 1):
            return [0]
        earlier = list(islice((at for at in range(last) if self._may_begin(waiting[at][1])), _MOST_TRIES))
        earlier.sort(key=lambda at: not waiting[at][1][0])
        may_be_other_text = self._is_free[self._last] or _is_more_than_text(waiting[0][1])
        return [last, *earlier] if may_be_other_text and waiting[-1][1][0] else [*earlier, last]

    def _may_begin(self, cells: list[str]) -> bool:
        first_free = self._is_free.index(True)
        leading = ((column, shape) for column, shape in self._shapes if column < first_free)
        return len(cells) > first_free and all(shape.fullmatch(cells[column].strip()) for column, shape in leading)

    def _cannot_go_on(self, waiting: list[Line], cells: list[str]) -> bool:
        are_two_records = all(len(c) == len(self._names) and _is_more_than_text(c) for c in (waiting[-1][1], cells))
        return are_two_records or len(waiting) >= _MOST_LINES

    def _finished(self, held: _Held | None, rest: list[Line]) -> Iterator[Record]:
        """`rest` are the lines after it that made no record."""
        broken = [(number, cells) for number, cells in rest if _is_more_than_text(cells)]
        if held:
            number, cells, aligned = held
            # An empty AllocTRES, or a name in the last column, can be a piece of the text before the true one.
            is_in_doubt = any(name in _NEEDED and not cell for name, cell in zip(self._names, aligned, strict=False))
            may_go_on = rest and (is_in_doubt or not (broken or self._is_free[0] or self._is_free[self._last]))
            if may_go_on and (longer := self._aligned(_joined([cells, *(more for _, more in rest)]))):
                aligned, broken = longer, []
            yield number, aligned
        for number, cells in broken:
            # With the right number of cells, the reader of jobs can name the one that is wrong.
            is_whole = len(cells) == len(self._names)
            yield number, cells if is_whole else self._aligned(cells, self._loose_shapes) or CUT_SHORT

    def _aligned(self, cells: list[str], shapes: _Shapes | None = None) -> list[str] | str | None:
        """None if it is no whole record."""
        shapes = shapes or self._shapes
        if len(cells) > self._last + 1 and not cells[-1].strip() and not self._names[-1]:
            cells = cells[:-1]
        surplus = len(cells) - self._last - 1
        if surplus < 0 or surplus > _MOST_CELLS:
            return None
        if not self._has_free_text:
            return None if "".join(cells[self._last + 1 :]).strip() else cells
        if not surplus:
            return cells if all(shape.fullmatch(cells[c].strip()) for c, shape in shapes) else None
        shifts = self._shifts(cells, surplus, dict(shapes))
        if not all(shifts):
            return None
        found = []
        for column, name in enumerate(self._names[: self._last + 1]):
            if self._is_free[column]:
                after = shifts[column + 1] if column < self._last else [surplus]
                values = {self._separator.join(cells[column + shifts[column][0] : column + after[-1] + 1])}
            else:
                values = {cells[column + shift] for shift in shifts[column]}
            if len(values) > 1 and name in _NEEDED and len(values := values - {""}) > 1:
                return AMBIGUOUS
            found.append(values.pop() if len(values) == 1 else "")
        return found

    def _shifts(self, cells: list[str], surplus: int, shapes: dict[int, re.Pattern[str]]) -> list[list[int]]:
        """For each column, how far to the right it can begin. The shift grows only past a free column."""
        columns = range(self._last + 1)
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
