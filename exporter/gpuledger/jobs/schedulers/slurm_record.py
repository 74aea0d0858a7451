"""Reads `scontrol -d show job`.

Job names, comments and paths are printed unescaped, line breaks and all, so a user can plant
fields. The true field is always there too: one that has two values is taken as having none.
"""

import re

from gpuledger.jobs.schedulers.base import SchedulerRecord
from gpuledger.jobs.schedulers.slurm_lists import expand, numbers

_HOLDS_ITS_GPUS = {"RUNNING", "SUSPENDED", "STOPPED", "CONFIGURING"}
_FREE_TEXT = re.compile(
    r"(?<!\S)(JobName|Command|SubmitLine|WorkDir|(Admin|System)?Comment|Extra|Std(In|Out|Err))=.*", re.M
)
"""Each is the last field of its line."""
_HETEROGENEOUS = re.compile(r"JobId=\d+ HetJobId=(\d+) HetJobOffset=(\d+)")
_ARRAY_TASK = re.compile(r"JobId=\d+ ArrayJobId=(\d+) ArrayTaskId=(\d+)")
"""Most jobs have no true field to contradict a planted one, so these two count only before the job's name."""


def parse(reply: str, job_id: str, node: str) -> SchedulerRecord:
    """`job_id` may be a SLUID."""
    reply = _without_free_text(reply)
    if not job_id.isdecimal() and (first := re.match(r"JobId=([0-9]{1,10}) ", reply)):
        job_id = first[1]
    # Asked for the own id of an array or a heterogeneous job, scontrol prints all of its parts. Elsewhere a second
    # JobId is planted.
    parts = re.split(r"(?m)^(?=JobId=)", reply) if re.match(r"JobId=\d+ (Array|Het)JobId=", reply) else [reply]
    own = "\n".join(part for part in parts if part.startswith(f"JobId={job_id} "))
    if not own:
        return SchedulerRecord(running=False)
    uid = _only(r"UserId=\S*\(([0-9]{1,10})\)", reply)
    account = _only(r"Account=(\S*)", own if _are_all_true_parts(parts, reply) else reply)
    task, part = _ARRAY_TASK.match(own), _HETEROGENEOUS.match(own)
    return SchedulerRecord(
        uid=int(uid) if uid else None,
        account="" if account == "(null)" else account,
        partition=_only(r"Partition=(\S*)", own),
        array_id=f"{task[1]}_{task[2]}" if task else f"{part[1]}+{part[2]}" if part else "",
        gpus=_gpus(own, node),
        running=_only(r"JobState=(\S*)", own) in _HOLDS_ITS_GPUS,
        job_id=job_id,
        restarts=_only(r"Restarts=(\d+)", own),
    )


def _are_all_true_parts(parts: list[str], reply: str) -> bool:
    """Each part of a heterogeneous job has its own account, but a planted JobId could cut the true one off."""
    if not (first := _HETEROGENEOUS.match(reply)):
        return False
    expected = len(numbers(_only(r"HetJobIdSet=(\S+)", reply) or "")) if first[2] == "0" else 1
    return sum(map(bool, parts)) == expected


def _without_free_text(reply: str) -> str:
    """So that an innocent `--export Account=x` costs nothing. All that is read comes before the true `Command`."""
    commands = [match.start() for match in re.finditer(r"(?m)^ +Command=", reply)]
    return _FREE_TEXT.sub("", reply[: commands[-1]] if commands else reply)


def _only(field: str, text: str) -> str | None:
    values = set(re.findall(rf"(?<!\S){field}", text))
    return values.pop() if len(values) == 1 else None


def _gpus(record: str, node: str) -> tuple[str, ...] | None:
    lines = set(re.findall(r"(?<!\S)Nodes=(\S+) CPU_IDs=\S* Mem=\S* GRES(?:_IDX)?=(\S*)", record))
    # With one line there is no doubt, even if Slurm knows this node by another name.
    grants = {gres for nodes, gres in lines if len(lines) == 1 or node in expand(nodes)}
    if len(grants) != 1:
        return None
    indices: list[str] = []
    for kind, detail in re.findall(r"(?:^|,)(gpu|shard|mps)\b[^(,]*\(([^)]*)\)", grants.pop()):
        if detail.startswith("IDX:"):
            indices += numbers(detail)[:1024]
        elif "/" in detail:  # taken/total, for each GPU
            indices += (str(i) for i, part in enumerate(detail.split(",")) if not part.startswith("0/"))
        elif kind == "gpu":  # a bare count
            return None
    return tuple(indices)
