"""A table as sites save one: any common separator, any letter case, titles and empty rows."""

import csv
import gzip
import re
import zlib
from collections.abc import Callable, Iterator, Sequence, Set
from itertools import chain, islice

from gpuledger.common.errors import Problem

MAX_LINES, MAX_LINE_LENGTH = 20_000_000, 1 << 20
_HEADER_WITHIN_LINES = 50
_SEPARATORS = "|\t;,"
_FREE_TEXT = ("jobname", "comment", "submitline", "constraints")
"""sacct does not escape a `|` in these."""


def _column(heading: str) -> str:
    return re.sub(r"\(.*\)|[\W_]", "", heading).lower()


def _lines(path: str) -> Iterator[str]:
    opener = gzip.open if path.endswith(".gz") else open
    with opener("/dev/stdin" if path == "-" else path, "rt", encoding="utf-8-sig", errors="replace") as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_LENGTH), ""), 1):
            if "\0" in line:
                raise Problem(f"{path} is not UTF-8 text: save it as CSV UTF-8")
            if number > MAX_LINES or len(line) == MAX_LINE_LENGTH:
                raise Problem(f"{path}: line {number} is past the limit of {MAX_LINES:,} lines of 1 MiB each")
            yield line


def rows(path: str, is_header: Callable[[Set[str]], bool], expected: str) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row's line number, and its cells by heading in lower case, without spaces."""
    number = 0
    try:
        lines = _lines(path)
        for start, line in enumerate(islice(lines, _HEADER_WITHIN_LINES)):
            for separator in _SEPARATORS:
                names = [_column(heading) for heading in line.split(separator)]
                if not is_header(set(names)):
                    continue
                if twice := next((name for name in names if name and names.count(name) > 1), None):
                    raise Problem(f"{path}: line {start + 1} has the column {twice} twice")
                quote = None if separator == "|" and '"' not in line else '"'  # sacct quotes nothing
                reader = csv.reader(
                    chain([line], lines), delimiter=separator, quotechar=quote, skipinitialspace=True, strict=True
                )
                header = next(reader)
                for cells in reader:
                    number = start + reader.line_num
                    if cells != header and "".join(cells).strip(" -"):
                        yield number, _named(names, cells, separator)
                return
    except (OSError, EOFError, zlib.error) as error:
        raise Problem(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from error
    except (csv.Error, ValueError) as error:
        raise Problem(f"{path}: line {number + isinstance(error, csv.Error)}: {error}") from error
    raise Problem(f"{path} has no header line with {expected}")


def _named(names: Sequence[str], cells: list[str], separator: str) -> dict[str, str]:
    surplus = len(cells) - len(names)
    if surplus > 0 and separator == "|" and (free := [i for i, name in enumerate(names) if name in _FREE_TEXT]):
        cells[free[0] : free[0] + surplus + 1] = ["|".join(cells[free[0] : free[0] + surplus + 1])]
    if any(map(str.strip, cells[len(names) :])) or any(names[len(cells) :]):
        raise ValueError(f"it has {len(cells)} cells, and the header {len(names)}")
    if separator == ";" and (cell := next((c for c in cells if re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", c)), None)):
        raise ValueError(f"beside semicolons, the point in {cell} could mark thousands or decimals: leave it out")
    return dict(zip(names, map(str.strip, cells), strict=False))
