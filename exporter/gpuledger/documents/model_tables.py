"""A report's tables on all installed hours and on the queue, for the terminal and the page alike."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from gpuledger.analysis.hours_by_model import DOWN_UNREAD, PARTS
from gpuledger.common import units
from gpuledger.common.text import counted, listed
from gpuledger.common.units import Column
from gpuledger.history.scheduler_records import DOWN, JOBS_WAITED, NOTHING_WAITED, RESERVED, UNEXPLAINED

Report = Mapping[str, Any]
PART_NAMES = {
    **{state: state.capitalize() for state in ("busy", "idle", "unmeasured", "stray", "unknown")},
    DOWN: "Drained or down",
    RESERVED: "Reserved",
    JOBS_WAITED: "Free, jobs waited",
    NOTHING_WAITED: "Free, none waited",
    UNEXPLAINED: "Free, cause unknown",
    DOWN_UNREAD: "Down, no reading",
}
_ONLY_IF_ANY = ("unmeasured", "stray", UNEXPLAINED, DOWN_UNREAD, "unknown")
_WAITS = {"mean": "Mean wait", "p50": "Median", "p90": "90%", "max": "Longest"}
_MOST_REASONS = 5


class Table(NamedTuple):
    title: str
    columns: list[Column]
    rows: list[dict[str, Any]]
    below: list[str]


def tables(report: Report) -> list[Table]:
    return [table for table in (hours(report), queue(report)) if table.rows]


def hours(report: Report) -> Table:
    found, has_slurm = report["hours_by_model"], report["differences"] is not None
    parts = [part for part in PARTS if found["total"][f"{part}_hours"] or (has_slurm and part not in _ONLY_IF_ANY)]
    names = PART_NAMES if has_slurm else PART_NAMES | {UNEXPLAINED: "Free"}
    decimals = 0 if found["total"]["installed_hours"] >= 1000 else 2
    write = f"{{:,.{decimals}f}}".format
    columns = [
        Column("model", "GPU model"),
        Column("gpus", "GPUs", "{:,}".format),
        Column("installed_hours", "Installed", write),
    ]
    columns += (Column(f"{part}_hours", names[part], write) for part in parts)
    rows = [_rounded(row | {"model": row["model"] or "(unknown)"}, decimals) for row in found["rows"]]
    if len(rows) > 1:
        rows.append({"model": "Total"} | {c.key: _sum(rows, c.key) for c in columns[1:]})
    whose = "the chosen GPUs" if report["selection"] else "the whole cluster" if report["filters"] else ""
    title = "Where all GPU-hours went" + (f", for {whose} and all jobs" if whose else "")
    return Table(title, columns, rows, list(_reasons(found["reasons"], write)))


def _sum(rows: list[dict[str, Any]], key: str) -> float | None:
    known = [row[key] for row in rows if row[key] is not None]
    return sum(known) if known else None


def _rounded(row: dict[str, Any], decimals: int) -> dict[str, Any]:
    """So that the parts add up as they are printed."""
    parts = {key: row[key] * 10**decimals for part in PARTS if row[key := f"{part}_hours"] is not None}
    whole = units.rounded_together(parts)
    return row | {
        key: count / 10**decimals for key, count in (whole | {"installed_hours": sum(whole.values())}).items()
    }


def _reasons(reasons: list[Report], write: Any) -> Iterator[str]:
    for part in (DOWN, RESERVED):
        own = [row for row in reasons if row["part"] == part]
        for row in own[:_MOST_REASONS]:
            why = f": {row['reason']}" if row["reason"] else ""
            yield f"{PART_NAMES[part]} on {listed(row['nodes'])}, {write(row['hours'])} GPU-hours{why}"
        if rest := own[_MOST_REASONS:]:
            hours = write(sum(row["hours"] for row in rest))
            yield f"{PART_NAMES[part]} for {counted(len(rest), 'more reason')}, {hours} GPU-hours: see the JSON."


def queue(report: Report) -> Table:
    columns = [Column("model", "GPU model"), Column("started", "Jobs started", "{:,}".format)]
    columns += (Column(f"{name}_wait_seconds", heading, units.duration) for name, heading in _WAITS.items())
    columns.append(Column("waiting", "Waiting at the end", "{:,}".format))
    rows = [row | {"model": row["model"] or "(any of several)"} for row in report["queue"] or ()]
    below = []
    if limited := sum(row["limited"] for row in rows):
        below.append(f"{counted(limited, 'job')} also waited on a limit of an account, a QOS or an array.")
    whose = ", for all users" if report["filters"].keys() & {"user", "account", "app", "node", "visible_to"} else ""
    return Table(f"How long GPU jobs waited in the queue{whose}", columns, rows, below)


def differences(report: Report) -> list[str]:
    found = report["differences"]
    if not (found and found["jobs"]):
        return []
    known = f"{found['unexplained']:,} of them for no known cause" if found["unexplained"] else "each for a known cause"
    whose = " in the whole cluster" if report["filters"] else ""
    return [
        f"The books differ from Slurm's records on {counted(found['jobs'], 'finished job')}{whose}, {known}. "
        "`gpuledger report --reconcile` lists all.",
        *(
            f"Job {row['job']} of {row['user']}, {row['allocated_hours']:,.2f} GPU-hours here and "
            f"{row['sacct_hours']:,.2f} in Slurm: {row['explanation']}."
            for place, row in enumerate(found["largest"])
            if all(row["explanation"] != earlier["explanation"] for earlier in found["largest"][:place])
        ),
    ]
