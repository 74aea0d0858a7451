"""A table as sites save one: any common separator, any letter case, titles, empty rows, and files joined."""

import csv
import gzip
import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence, Set
from contextlib import suppress
from itertools import chain, islice
from typing import IO, Any, NamedTuple, cast

from gpuledger.common.errors import Problem
from gpuledger.inputs import sacct_text
from gpuledger.inputs.sacct_cells import Layout

MAX_LINES, MAX_LINE_LENGTH = 20_000_000, 1 << 20
_HEADER_WITHIN_LINES = 50
_NEEDED_WHOLE = ("jobid", "jobidraw", "user", "account", "partition", "alloctres", "allocgres", "elapsed", "nodelist")
_SEPARATORS = "|\t;,"
_UNIT = re.compile(
    r"(.+?)\s*(?:[(\[](.*)[)\]]|(?:[\s_/-]|\sin\s|(?-i:(?<=[a-z])(?=[A-Z])))"
    r"(ms|s|secs?|seconds|mins?|minutes|h|hrs?|hours|days|utc))",
    re.IGNORECASE,
)
Lines = Iterator[tuple[int, str]]
IsHeader = Callable[[Set[str]], bool]


class NoHeader(Problem):
    pass


class Header(NamedTuple):
    names: list[str]
    """In lower case, without spaces or units."""
    units: dict[str, str]
    separator: str
    """Empty for sacct's table of fixed widths."""

    @property
    def is_sacct(self) -> bool:
        return "alloctres" in self.names or "allocgres" in self.names


class Row(NamedTuple):
    line: int
    header: Header
    cells: list[str] | str
    """Or, in sacct's output, why it has none."""


def opener(path: str) -> Callable[..., IO[Any]]:
    return cast(Callable[..., IO[Any]], gzip.open if path.endswith(".gz") else open)


def _lines(path: str) -> Lines:
    with opener(path)("/dev/stdin" if path == "-" else path, "rt", encoding="utf-8-sig", errors="replace") as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_LENGTH), ""), 1):
            if "\0" in line:
                raise Problem(f"{path} is not UTF-8 text: save it as CSV UTF-8")
            if number > MAX_LINES or len(line) == MAX_LINE_LENGTH:
                raise Problem(f"{path}: line {number} is past the limit of {MAX_LINES:,} lines of 1 MiB each")
            yield number, line


def _header(line: str, is_header: IsHeader) -> Header | None:
    if not 10 < len(line) <= 10_000:
        return None
    # sacct --delimiter takes any text.
    commonest = [run for run, _ in Counter(re.findall(r"[^\w\s\"()\[\]]+", line)).most_common(1)]
    for separator in (*(run for run in commonest if len(set(run)) > 1), *_SEPARATORS, *commonest, "||", ""):
        if separator in commonest or not (commonest and separator and separator in commonest[0] != separator):
            headings = [heading.strip(' "\n\ufeff') for heading in line.split(separator or None)]
            parts = [match.groups("") if (match := _UNIT.fullmatch(text)) else (text, "", "") for text in headings]
            names = [re.sub(r"[\W_]", "", name).lower() for name, *_ in parts]
            units = {name: "".join(part[1:]).strip() for name, part in zip(names, parts, strict=True)}
            header = Header(names, units, separator)
            if is_header(set(names)) and (separator or header.is_sacct):
                return header
    return None


def table(path: str, is_header: IsHeader, expected: str) -> Iterator[Row]:
    try:
        lines = _lines(path)
        found = ((number, _header(line, is_header)) for number, line in islice(lines, _HEADER_WITHIN_LINES))
        headers = list(islice(((number, header) for number, header in found if header), 1))
        if not headers:
            raise NoHeader(f"{path} has no header line with {expected}")
        while headers:
            start, header = headers.pop()
            section = _until_a_header(lines, is_header, headers)
            for number, cells in (_sacct_rows if header.is_sacct else _csv_rows)(path, start, header, section):
                yield Row(number, header, cells)
    except (OSError, EOFError, zlib.error) as error:
        raise Problem(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from error


def rows(path: str, is_header: IsHeader, expected: str) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row's line number, and its cells by heading in lower case, without spaces."""
    for line, header, cells in table(path, is_header, expected):
        if isinstance(cells, str):
            raise Problem(f"{path}: line {line} is a record {cells}")
        yield line, dict(zip(header.names, map(str.strip, cells), strict=False))


def _until_a_header(lines: Lines, is_header: IsHeader, found: list[tuple[int, Header]]) -> Lines:
    """Files that were joined may differ in their columns."""
    has_a_digit = re.compile(r"\d").search
    for number, line in lines:
        if not has_a_digit(line) and (header := _header(line, is_header)):
            found.append((number, header))
            return
        yield number, line


def _csv_rows(path: str, start: int, header: Header, lines: Lines) -> Iterator[sacct_text.Record]:
    names = header.names
    if twice := next((name for name in names if name and names.count(name) > 1), None):
        raise Problem(f"{path}: line {start} has the column {twice} twice")
    if len(header.separator) > 1:
        raise Problem(f"{path}: line {start}: the separator must be one character, not {header.separator!r}")
    reader = csv.reader((line for _, line in lines), delimiter=header.separator, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            if "".join(cells).strip(" -"):
                _check(names, cells, header.separator)
                yield start + reader.line_num, cells
    except (csv.Error, ValueError) as error:
        raise Problem(f"{path}: line {start + reader.line_num}: {error}") from error


def _check(names: Sequence[str], cells: list[str], separator: str) -> None:
    if len(cells) != len(names) and (any(map(str.strip, cells[len(names) :])) or any(names[len(cells) :])):
        raise ValueError(f"it has {len(cells)} cells, and the header {len(names)}")
    if separator == ";" and (cell := next((c for c in cells if re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", c)), None)):
        raise ValueError(f"beside semicolons, the point in {cell} could mark thousands or decimals: leave it out")


def _sacct_rows(path: str, start: int, header: Header, lines: Lines) -> Iterator[sacct_text.Record]:
    lines = ((number, line.rstrip("\n")) for number, line in lines)
    if not header.separator:
        return _fixed_rows(path, header, (each for each in lines if not each[1].startswith("sacct: ")))
    split = ((number, _cells(line, header)) for number, line in lines)
    return sacct_text.records(Layout(header.names, header.separator), split)


def _cells(line: str, header: Header) -> list[str]:
    """Quotes are those of a spreadsheet only if they give the right number of cells."""
    is_quoted = line.startswith('"') and line.endswith('"') if header.separator == "|" else '"' in line
    if is_quoted and len(header.separator) == 1:
        with suppress(csv.Error):
            cells = next(csv.reader([line], delimiter=header.separator, skipinitialspace=True, strict=True))
            if len(cells) == len(header.names):
                return cells
    return line.split(header.separator)


def _fixed_rows(path: str, header: Header, lines: Lines) -> Iterator[sacct_text.Record]:
    """The dashes under the headings show each column's width."""
    _, dashes = next(chain(lines, [(0, "")]))
    columns = [slice(*match.span()) for match in re.finditer("-+", dashes)]
    if dashes.strip("- ") or len(columns) != len(header.names):
        raise Problem(f"{path} has no separator between its columns: run sacct with --parsable2")
    for number, line in lines:
        cells = [line[column].strip() for column in columns]
        for name, cell in zip(header.names, cells, strict=True):
            if cell.endswith("+") and name in _NEEDED_WHOLE and "." not in cells[0]:
                raise Problem(f"{path}: line {number}: sacct has cut {name} to {cell!r}: run it with --parsable2")
        if line.strip():
            yield number, cells
