"""Finds the cells of one of sacct's records. It quotes nothing, so free text can hold the separator.

Where a record has too many cells, the shape of those between the free ones shows which is which.
"""

import re
from collections.abc import Sequence
from itertools import groupby

AMBIGUOUS = "in which free text hides which cell is which"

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


class Layout:
    def __init__(self, names: Sequence[str], separator: str) -> None:
        self.names, self._separator = names, separator
        self.last = max(column for column, name in enumerate(names) if name)
        self.is_free = [
            name in _FREE_TEXT or (separator == "," and any(part in name for part in _LISTS)) for name in names
        ]
        self.has_free_text = any(self.is_free)
        self.leading = names[: self.is_free.index(True)] if self.has_free_text else names
        """The columns before the first free one."""
        self._shapes = [(column, _SHAPES[name]) for column, name in enumerate(names) if name in _SHAPES]
        self._loose_shapes = [(at, re.compile(f"|{shape.pattern}", shape.flags)) for at, shape in self._shapes]
        by_free_ones_before = groupby(range(self.last + 1), lambda column: sum(self.is_free[:column]))
        self._blocks = [list(block) for _, block in by_free_ones_before]

    def may_begin(self, cells: list[str]) -> bool:
        """Whether they can be a record's first line."""
        shapes = ((column, shape) for column, shape in self._shapes if column < len(self.leading))
        return len(cells) > len(self.leading) and all(shape.fullmatch(cells[at].strip()) for at, shape in shapes)

    def lacks_a_value(self, aligned: Sequence[str]) -> bool:
        return any(name in _NEEDED and not cell for name, cell in zip(self.names, aligned, strict=False))

    def aligned(self, cells: list[str], loosely: bool = False) -> list[str] | str | None:
        """One cell for each column, or None if it is no whole record. `loosely` allows any cell to be empty."""
        shapes = self._loose_shapes if loosely else self._shapes
        if len(cells) > self.last + 1 and not cells[-1].strip() and not self.names[-1]:
            cells = cells[:-1]
        surplus = len(cells) - self.last - 1
        if surplus < 0 or surplus > _MOST_CELLS:
            return None
        if not self.has_free_text:
            return None if "".join(cells[self.last + 1 :]).strip() else cells
        if not surplus:
            return cells if all(shape.fullmatch(cells[c].strip()) for c, shape in shapes) else None
        shifts = self._shifts(cells, surplus, dict(shapes))
        if not all(shifts):
            return None
        found = []
        for column, name in enumerate(self.names[: self.last + 1]):
            if self.is_free[column]:
                after = shifts[column + 1] if column < self.last else [surplus]
                values = {self._separator.join(cells[column + shifts[column][0] : column + after[-1] + 1])}
            else:
                values = {cells[column + shift] for shift in shifts[column]}
            if len(values) > 1 and name in _NEEDED and len(values := values - {""}) > 1:
                return AMBIGUOUS
            found.append(values.pop() if len(values) == 1 else "")
        return found

    def _shifts(self, cells: list[str], surplus: int, shapes: dict[int, re.Pattern[str]]) -> list[list[int]]:
        """For each column, how far to the right it can begin. The shift grows only past a free column."""
        blocks = self._blocks
        possible: list[list[int]] = []
        for block in blocks:
            lowest = possible[-1][0] if possible else 0
            highest = surplus if possible else 0
            if not self.is_free[block[-1]]:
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
