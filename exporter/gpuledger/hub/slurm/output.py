"""Reads what Slurm's commands print. Times are Unix seconds. Free text comes last, since nothing quotes it."""

import re
from collections.abc import Iterator, Mapping

from gpuledger.analysis.reconcile_pairs import short_name
from gpuledger.common.errors import Problem
from gpuledger.common.text import label
from gpuledger.history.scheduler_records import FOREVER, Downtime, ScheduledRun, SchedulerNode
from gpuledger.inputs import job_cells
from gpuledger.jobs.schedulers.slurm_lists import expand

RUN_FIELDS = (
    "JobIDRaw,JobID,User,UID,Account,Partition,QOS,Submit,Eligible,Start,End,Suspended,TimelimitRaw,State,ExitCode,"
    "ReqTRES,AllocTRES,NodeList,Reason"
)
NODE_FIELDS = "NodeList:|,NodeHost:|,PartitionName:|,CPUs:|,Gres:|,StateComplete:|,TimeStamp:|,Reason:"
EVENT_FIELDS = "NodeName,TimeStart,TimeEnd,State,Reason"
RESERVATION_FIELDS = "NodeName,TimeStart,TimeEnd,TRES,Name"
_TIMED = r"[^|\s]*\|\d+\|(?:\d+|Unknown)\|"
_OUT_OF_SERVICE = re.compile("drain|down(?<!_down)|fail|inval")
"""A node that is only powered down still takes jobs."""
_NEARLY_ALL = 0.9
"""Of a node's CPUs. Those set aside for the system are in no reservation."""


def _time(cell: str) -> int | None:
    return int(cell) if cell.isdecimal() and int(cell) else None


def _records(text: str, start: str, count: int) -> Iterator[list[str]]:
    """A line that does not look like the `start` of a record goes on with the text before it."""
    for record in filter(str.strip, re.split(rf"\n(?={start})", text)):
        if len(cells := record.split("|", count - 1)) < count:
            raise Problem(f"Slurm printed a line that the hub cannot read: {record!r:.200}")
        yield [*cells[:-1], label(" ".join(cells[-1].split()))]


def runs(text: str, shares: job_cells.GpuShares) -> Iterator[ScheduledRun]:
    names = RUN_FIELDS.split(",")
    for cells in _records(text, r"\d+\|", len(names)):
        row = dict(zip(names, cells, strict=True))
        if not row["Partition"]:  # a stub, whose record is still on its way
            continue
        try:
            yield _run(row, shares)
        except ValueError as error:
            raise Problem(f"the hub cannot read sacct's record of job {row['JobIDRaw']!r:.40}: {error}") from error


def _run(row: Mapping[str, str], shares: job_cells.GpuShares) -> ScheduledRun:
    has_nodes = row["NodeList"] not in ("", "None assigned")  # one that never ran may still have a Start
    gpus = job_cells.gpus_in(row["AllocTRES" if has_nodes else "ReqTRES"], shares)
    kind, tasks = re.search(r"gres/gpu:([^=,]+)=", row["ReqTRES"]), re.search(r"_\[([^%\]]*)", row["JobID"])
    return ScheduledRun(
        jobid=row["JobIDRaw"],
        array_id="" if row["JobID"] == row["JobIDRaw"] else label(row["JobID"]),
        user=label(row["User"] or row["UID"]),
        uid=int(row["UID"]),
        account=label(row["Account"]),
        partition=row["Partition"],
        qos=label(row["QOS"]),
        submit=int(row["Submit"]),
        eligible=_time(row["Eligible"]),
        start=_time(row["Start"]) if has_nodes else None,
        end=_time(row["End"]),
        suspended=round(job_cells.length(row["Suspended"], "Suspended", "", True)) if ":" in row["Suspended"] else 0,
        time_limit=60 * int(row["TimelimitRaw"]) if row["TimelimitRaw"].isdecimal() else None,
        state=row["State"].partition(" ")[0],
        exit_code=row["ExitCode"],
        gpus=gpus.number,
        gpu_type=kind[1] if kind else "",
        shared_as=gpus.shared_as,
        nodes=row["NodeList"] if has_nodes else "",
        reason="" if row["Reason"] == "None" else row["Reason"],
        tasks=_count(tasks[1]) if tasks else 1,
    )


def _count(indices: str) -> int:
    """Of `1,4-9,20-40:2`."""
    parts = re.findall(r"(\d+)(?:-(\d+)(?::([1-9]\d*))?)?", indices)
    return sum(len(range(int(first), int(last or first) + 1, int(step or 1))) for first, last, step in parts) or 1


def nodes(text: str) -> dict[str, SchedulerNode]:
    """sinfo gives a line for each of a node's partitions."""
    found: dict[str, SchedulerNode] = {}
    for name, host, partition, cpus, gres, state, since, reason in _records(text, r"(?:[^|\s]*\|){3}\d+\|", 8):
        node = found.get(name) or SchedulerNode(
            short_name(host),
            [],
            int(cpus) if cpus.isdecimal() else 0,
            re.findall(r"(?:^|,)gpu:(?:([^:,(]+):)?\d", gres),
            (_time(since), reason) if _OUT_OF_SERVICE.search(state.lower()) else None,
        )
        found[name] = node._replace(partitions=sorted({*node.partitions, partition}))
    return found


def events(text: str) -> Iterator[Downtime]:
    for node, since, until, state, reason in _records(text, _TIMED, 5):
        if node and (start := _time(since)) and not state.startswith("POWER"):
            yield Downtime(node, start, _time(until) or FOREVER, reason or state.lower())


def reservations(text: str, known: Mapping[str, SchedulerNode]) -> Iterator[Downtime]:
    """One of a few cores leaves the GPUs to others."""
    for listing, since, until, tres, name in _records(text, _TIMED, 5):
        names, cpus = expand(listing), re.search(r"(?:^|,)cpu=(\d+)", tres)
        needed = _NEARLY_ALL * sum(known[node].cpus for node in names if node in known)
        if (start := _time(since)) and (not cpus or int(cpus[1]) >= needed):
            yield from (Downtime(node, start, _time(until) or FOREVER, name) for node in names)
