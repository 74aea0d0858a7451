"""What `top` prints: everything in a pipe, and in the live view what fits on the screen."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import zip_longest
from typing import NamedTuple

from rich.console import Console, RenderableType
from rich.text import Text

from gpuledger.analysis import status
from gpuledger.api import Document
from gpuledger.cli import printing
from gpuledger.cli.gpu_map import GpuMap, shortened
from gpuledger.cli.printing import Row, plain
from gpuledger.common import units
from gpuledger.common.text import listed
from gpuledger.common.units import Column


def _gpus(count: float) -> str:
    return f"{count:,.2f}".rstrip("0").rstrip(".")


_GPUS = [
    *(Column(key, heading) for key, heading in (("node", "Node"), ("device", "GPU"), ("state", "State"))),
    Column("waste_seconds", "For", lambda seconds: units.duration(seconds) if seconds else ""),
    *(Column(key, heading) for key, heading in (("user", "User"), ("job", "Job"), ("app", "Application"))),
    Column("utilization", "GPU now", units.percent),
    Column("efficiency", "Job overall", units.percent),
    Column("memory_used_bytes", "Memory", units.size),
    Column("power_watts", "Watts", "{:.0f}".format),
    Column("held_seconds", "Held for", units.duration),
]
_SPARE = {"power": "power_watts", "held": "held_seconds", "memory": "memory_used_bytes", "efficiency": "efficiency"}
"""By the sort that keeps each."""
_WASTED = [Column("idle_gpus", "Idle", _gpus), Column("stuck_gpus", "Stuck", _gpus)]
_USERS = [Column("user", "User"), Column("jobs", "Jobs", str), Column("gpus", "GPUs", _gpus), *_WASTED]
_JOBS = [
    *(Column(key, heading) for key, heading in (("job", "Job"), ("user", "User"), ("app", "Application"))),
    Column("where", "On"),
    Column("gpus", "GPUs", _gpus),
    *_WASTED,
    Column("longest_seconds", "For", units.duration),
    Column("wasted_hours", "GPU-hours", "{:,.1f}".format),
]
_LEAST_LINES_FOR_JOBS, _WIDTH_FOR_TWO_TABLES = 7, 160
_MOST_USERS_IN_A_LINE = 8
_KEYS = "q quit  m map/list  s sort  f filter"


class Choice(NamedTuple):
    view: str | None
    sort: str
    only: tuple[str, ...]
    first: int = 0
    """The row at the top of the list."""


class Frame(NamedTuple):
    lines: list[Text]
    view: str
    rows: range = range(0)
    """Those of the list that it shows."""
    all_rows: int = 0


def _heading(document: Document, *more: str) -> str:
    parts = [document["time"], *(["simulated data"] if document["simulated"] else []), *more]
    parts += [f"only {' or '.join(document['only'])}"] if document["only"] else []
    return ", ".join(parts)


def _list_heading(document: Document) -> str:
    return _heading(document, *([f"by {document['sort']}"] if document["sort"] != "node" else []))


def _doubts(document: Document) -> list[str]:
    doubts = list(document["notes"])
    if nodes := document["holder_unknown_on"]:
        doubts.append(f"Holder unknown for GPUs on {listed(nodes)}: a job or a process there cannot be read.")
    if document["only"] and document["unjudged_gpus"]:
        doubts.append(f"GPUs that cannot be judged now, and are left out: {_gpus(document['unjudged_gpus'])}.")
    return doubts


def _nothing(document: Document) -> str:
    if document["only"]:
        whose = "" if document["user"] is None else f" of {document['user']!r}"
        return f"No GPU{whose} is known to be {' or '.join(document['only'])}."
    return f"{document['user']!r} {'is not known to hold a' if document['holder_unknown_on'] else 'holds no'} GPU."


def _gpu_table(rows: Sequence[Row], sort: str) -> RenderableType:
    spare = [*(key for name, key in _SPARE.items() if name != sort), "app"]
    timed = [{**row, "waste_seconds": row["idle_seconds"] or row["stuck_seconds"]} for row in rows]
    return printing.table(_GPUS, timed, spare)


def _job_table(jobs: Sequence[Row]) -> RenderableType:
    rows = [
        {**job, "where": shortened(job["nodes"][0]) + (f"+{len(job['nodes']) - 1}" if job["nodes"][1:] else "")}
        for job in jobs
    ]
    table = printing.table(_JOBS, rows, ("app", "wasted_hours", "gpus", "where"))
    table.caption = None  # the list has the rest
    return table


def _user_table(users: Sequence[Row]) -> RenderableType:
    return printing.table(_USERS, users)


def whole_list(document: Document) -> list[RenderableType]:
    body = _gpu_table(document["rows"], document["sort"]) if document["rows"] else _nothing(document)
    users = ["", _user_table(document["users"])] if document["users"] else []
    return [_list_heading(document), body, *_doubts(document), *users]


def whole_map(whole: Document, document: Document) -> list[RenderableType]:
    """The map has every GPU, whatever the filter."""
    if not whole["rows"]:
        return whole_list(document)
    gpu_map, width = GpuMap(whole["rows"]), Console().width
    parts: list[RenderableType] = [_heading(document, gpu_map.size()), *gpu_map.legend(width), *gpu_map.lines(width)]
    parts += [*_doubts(document), ""]
    parts.append(_job_table(document["wasteful_jobs"]) if document["wasteful_jobs"] else _no_waste(document))
    return [*parts, *(["", _user_table(document["users"])] if document["users"] else [])]


def _no_waste(document: Document) -> str:
    return _nothing(document | {"only": document["only"] or status.FILTERS})


class Screen:
    """Lays out one frame of the live view. Whatever is cut says so."""

    def __init__(self, console: Console, whole: Document, choice: Choice) -> None:
        self._console, self._whole, self._choice = console, whole, choice
        self._document = status.select(whole, choice.sort, choice.only)
        self._width, self._height = console.width, console.height - 1  # the last line names the keys

    def frame(self) -> Frame:
        choice, rows = self._choice, self._document["rows"]
        frame = None
        if choice.view != "map" or not self._whole["rows"]:
            frame = self._list()
            is_plain = choice.view is None and choice.sort == "node" and not choice.only
            frame = None if is_plain and len(frame.rows) < len(rows) else frame
        frame = frame or self._map()
        keys = _KEYS + ("  space/b page" if frame.view == "list" and len(frame.rows) < len(rows) else "")
        lines = frame.lines[: self._height]
        return frame._replace(lines=[*lines, *[Text()] * (self._height - len(lines)), Text(keys, "dim")])

    def _lines(self, *parts: RenderableType) -> list[Text]:
        lines = []
        for part in parts:
            for line in self._console.render_lines(plain(part) if isinstance(part, str) else part, pad=False):
                lines.append(Text.assemble(*((segment.text, segment.style or "") for segment in line)))
        return lines

    def _fitted(
        self, table: Callable[[Sequence[Row]], RenderableType], rows: Sequence[Row], height: int
    ) -> tuple[list[Text], int]:
        """The table of as many of the first rows as fit, and their number."""
        count = min(len(rows), height)
        while count > 0:
            lines = self._lines(table([_with_short_app(row) for row in rows[:count]]))
            if len(lines) <= height:
                return lines, count
            count = min(count - 1, count * height // len(lines) + 1)
        return [], 0

    def _worst(
        self, table: Callable[[Sequence[Row]], RenderableType], rows: Sequence[Row], height: int, noun: str
    ) -> list[Text]:
        lines, count = self._fitted(table, rows, height)
        if count < len(rows):
            lines, count = self._fitted(table, rows, height - 1)
            lines.append(Text(f"{len(rows) - count:,} more {noun}" if count else f"No room for {len(rows):,} {noun}"))
        return lines

    def _list(self) -> Frame:
        document, rows = self._document, self._document["rows"]
        heading, doubts = self._lines(_list_heading(document)), self._lines(*_doubts(document))
        if not rows:
            return Frame([*heading, *self._lines(_nothing(document)), *doubts], "list")
        room, table = self._height - len(heading) - len(doubts), partial(_gpu_table, sort=document["sort"])
        first = min(self._choice.first, len(rows) - 1)
        lines, count = self._fitted(table, rows[first:], room - 1)
        if first and first + count == len(rows):  # the last page is a full one
            count = self._fitted(lambda some: table(some[::-1]), rows[::-1], room - 1)[1]
            first = min(first, len(rows) - count)
            lines, count = self._fitted(table, rows[first:], room - 1)
        if count < len(rows):
            below = [
                Text(f"Rows {first + 1:,} to {first + count:,} of {len(rows):,}" if count else "No room for a row")
            ]
        else:
            below = self._worst(_user_table, document["users"], room - len(lines) - 1, "users")
            below = [Text(), *below] if room - len(lines) > 1 else below
        return Frame([*heading, *lines, *doubts, *below], "list", range(first, first + count), len(rows))

    def _map(self) -> Frame:
        document, gpu_map = self._document, GpuMap(self._whole["rows"])
        lines = [*self._lines(_heading(document, gpu_map.size())), *gpu_map.legend(self._width)]
        doubts = self._lines(*_doubts(document))
        room = self._height - len(lines) - len(doubts)
        below = min(_LEAST_LINES_FOR_JOBS + 2, room // 2) if document["wasteful_jobs"] else 3
        lines += [*gpu_map.lines(self._width, room - below), *doubts, Text()]
        return Frame([*lines, *self._holders(self._height - len(lines))], "map")

    def _holders(self, height: int) -> list[Text]:
        """The worst jobs, with the users beside them, below them, or on one line."""
        jobs, users = self._document["wasteful_jobs"], self._document["users"]

        def job_lines(room: int) -> list[Text]:
            noun = f"{' or '.join(self._choice.only or status.FILTERS)} jobs"
            return self._worst(_job_table, jobs, room, noun) if jobs else self._lines(_no_waste(self._document))

        if self._width >= _WIDTH_FOR_TWO_TABLES:
            left, right = job_lines(height), self._worst(_user_table, users, height, "users")
            widths = [max((line.cell_len for line in side), default=0) for side in (left, right)]
            if sum(widths) + 4 <= self._width:
                pairs = zip_longest(left, right, fillvalue=Text())
                return [one + Text(" " * (widths[0] + 4 - one.cell_len)) + other for one, other in pairs]
        lines = job_lines(height - bool(users))
        if height - len(lines) > min(_LEAST_LINES_FOR_JOBS, len(users) + 2):
            return [*lines, Text(), *self._worst(_user_table, users, height - len(lines) - 1, "users")]
        return [*lines, *([self._users_in_a_line(users)] if users else [])]

    def _users_in_a_line(self, users: Sequence[Row]) -> Text:
        sums = [
            f"{user['user']} {_gpus(user['idle_gpus'] + user['stuck_gpus'])}/{_gpus(user['gpus'])}" for user in users
        ]
        lines = (
            plain(
                f"Idle or stuck/held: {', '.join(sums[:most])}"
                + (f" and {len(sums) - most:,} more" if sums[most:] else "")
            )
            for most in range(_MOST_USERS_IN_A_LINE, 0, -1)
        )
        return next((line for line in lines if line.cell_len <= self._width), Text(f"No room for {len(users):,} users"))


def _with_short_app(row: Row) -> Row:
    return {**row, "app": shortened(row.get("app", ""))}
