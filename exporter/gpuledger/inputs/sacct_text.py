"""Finds the records among the lines of sacct's output, whose free text can hold line breaks."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from gpuledger.inputs.sacct_cells import Layout

CUT_SHORT = "with too few or too many cells"
Line = tuple[int, list[str]]
"""Its number, and its text between the separators."""
Record = tuple[int, list[str] | str]
"""A line's number, and its cells or what is wrong with it."""

_MOST_LINES = 1000
"""Of one record, counting only lines with the separator."""
_MOST_TRIES, _MOST_BROKEN, _LONG_TEXT = 3, 8, 50
_NOT_TEXT = re.compile(r"\d{4}-\d\d-\d\dT|\d{10}$|.*\d\d:\d\d:\d\d|(billing|cpu|gres/\w+)=\d")


class _Found(NamedTuple):
    line: int
    cells: list[str]
    aligned: list[str] | str


def records(layout: Layout, lines: Iterable[Line]) -> Iterator[Record]:
    """A record is held back until the next is found, since the lines between them may be more of it."""
    held: _Found | None = None
    waiting: list[Line] = []
    for line in lines:
        number, cells = line
        may_be_text = waiting or (layout.has_free_text and 1 < len(cells) <= layout.last)
        if not may_be_text and _is_filler(cells):
            continue
        if not layout.has_free_text:
            yield number, layout.aligned(cells) or CUT_SHORT
        elif len(cells) > 1:
            if waiting and _cannot_go_on(layout, waiting, cells):
                yield from _finished(layout, held, waiting)
                held, waiting = None, []
            waiting.append(line)
            for first in _beginnings(layout, waiting):
                whole = _joined(cells for _, cells in waiting[first:])
                if aligned := layout.aligned(whole):
                    yield from _finished(layout, held, waiting[:first])
                    held, waiting = _Found(waiting[first][0], whole, aligned), []
                    break
    yield from _finished(layout, held, waiting)


def _beginnings(layout: Layout, waiting: list[Line]) -> list[int]:
    """Where the record that ends with the last of these lines may begin, the likeliest first."""
    if not (last := len(waiting) - 1):
        return [0]
    if last > _LONG_TEXT and not _is_more_than_text(waiting[last][1]):  # trying every line would take quadratic time
        return [last]
    earlier = list(islice((at for at in range(last) if layout.may_begin(waiting[at][1])), _MOST_TRIES))
    earlier.sort(key=lambda at: not waiting[at][1][0])
    may_be_anothers = layout.is_free[layout.last] or _is_more_than_text(waiting[0][1])
    return [last, *earlier] if may_be_anothers and waiting[-1][1][0] else [*earlier, last]


def _cannot_go_on(layout: Layout, waiting: list[Line], cells: list[str]) -> bool:
    """Whether the lines are broken records, and not the parts of one."""
    lines = [*(earlier for _, earlier in waiting[-_MOST_BROKEN:]), cells]
    begins_one = layout.may_begin(cells) and _is_more_than_text(cells[: len(layout.leading)])
    are_alike = len(lines[-2]) == len(cells) >= layout.last and all(map(_is_more_than_text, lines[-2:]))
    are_all_broken = len(lines) > _MOST_BROKEN and all(map(_is_more_than_text, lines))
    are_two = are_alike and (begins_one or len(cells) == len(layout.names))
    return are_two or are_all_broken or len(waiting) >= _MOST_LINES


def _finished(layout: Layout, held: _Found | None, rest: list[Line]) -> Iterator[Record]:
    """`rest` are the lines after it that made no record."""
    broken = [(number, cells) for number, cells in rest if _is_more_than_text(cells)]
    if held:
        # An empty AllocTRES, or a name in the last column, can be a piece of the text before the true one.
        may_be_anothers = broken or layout.is_free[0] or layout.is_free[layout.last]
        may_go_on = rest and (not may_be_anothers or layout.lacks_a_value(held.aligned))
        if may_go_on and (longer := layout.aligned(_joined([held.cells, *(more for _, more in rest)]))):
            held, broken = held._replace(aligned=longer), []
        yield held.line, held.aligned
    for number, cells in broken:
        # With the right number of cells, the reader of jobs can name the one that is wrong.
        yield number, cells if len(cells) == len(layout.names) else layout.aligned(cells, loosely=True) or CUT_SHORT


def _is_more_than_text(cells: list[str]) -> bool:
    """Whether a cell is a time, or a job's resources."""
    return any(_NOT_TEXT.match(cell) for cell in cells if len(cell) < 40 or " " not in cell)


def _is_filler(cells: list[str]) -> bool:
    """An empty row, or a warning of sacct's."""
    return not "".join(cells).strip(' -"') or (len(cells) == 1 and cells[0].startswith("sacct: "))


def _joined(lines: Iterable[list[str]]) -> list[str]:
    """Free text is not used, so what follows a line break within a cell is left out."""
    first, *others = lines
    return [*first, *(cell for cells in others for cell in cells[1:])] if others else first
