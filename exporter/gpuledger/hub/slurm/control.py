"""Ends one job with Slurm's commands. Only `hub enforce` uses this."""

import re
from typing import NamedTuple

from gpuledger.common.errors import Problem
from gpuledger.hub.slurm import commands
from gpuledger.hub.slurm.commands import Slurm, run
from gpuledger.inputs import job_cells
from gpuledger.jobs.schedulers.slurm_lists import expand

_FIELDS = [
    "JobID",
    "ArrayJobID",
    "ArrayTaskID",
    "HetJobID",
    "UserID",
    "State",
    "StartTime",
    "EndTime",
    "BatchFlag",
    "Requeue",
    "RestartCnt",
    "Partition",
    "QOS",
    "Account",
    "NodeList",
    "tres-alloc",
]
"""None is free text, with which a user could forge a line."""
_ENDING = ("CANCELLED", "COMPLETING")


class LiveJob(NamedTuple):
    """As the controller has it now."""

    jobid: str
    name: str
    """What names this job alone. An array's own raw ID would name all of its tasks."""
    is_heterogeneous: bool
    uid: int
    state: str
    start: int | None
    end: int | None
    """By its time limit. None if it has none."""
    can_requeue: bool
    restarts: int
    partition: str
    qos: str
    account: str
    nodes: list[str]
    gpus: int
    """Whole GPUs and MIG instances. 0 for shards, and where Slurm does not count GPUs."""


def _number(cell: str) -> int | None:
    return int(cell) if cell.isdecimal() else None


def parsed(line: str) -> LiveJob:
    if len(cells := [cell.strip() for cell in line.split("|")][: len(_FIELDS)]) < len(_FIELDS):
        raise Problem(f"squeue printed a line that cannot be read: {line!r:.200}")
    row = {name: "" if cell in ("N/A", "(null)") else cell for name, cell in zip(_FIELDS, cells, strict=True)}
    start, end = _number(row["StartTime"]), _number(row["EndTime"])
    gpus = job_cells.gpus_in(row["tres-alloc"], job_cells.GpuShares())
    return LiveJob(
        jobid=row["JobID"],
        name=f"{row['ArrayJobID']}_{row['ArrayTaskID']}" if row["ArrayTaskID"] else row["JobID"],
        is_heterogeneous=bool(_number(row["HetJobID"])),
        uid=-1 if (uid := _number(row["UserID"])) is None else uid,
        state=row["State"],
        start=start,
        end=end if start and end and end - start < commands.NO_TIME_LIMIT else None,
        can_requeue=row["BatchFlag"] != "0" and row["Requeue"] != "0",
        restarts=_number(row["RestartCnt"]) or 0,
        partition=row["Partition"],
        qos=row["QOS"],
        account=row["Account"],
        nodes=expand(row["NodeList"]),
        gpus=0 if gpus.shared_as else round(gpus.number),
    )


class Control(Slurm):
    def look_up(self, jobid: str) -> LiveJob | None:
        if not re.fullmatch("[0-9]{1,10}", jobid):
            return None
        chosen = "--all", "--local", "--noheader", "--states=all", f"--jobs={jobid}"
        try:
            lines = run("squeue", *chosen, f"--Format={','.join(f'{name}:|' for name in _FIELDS)}").splitlines()
        except Problem as problem:
            if "Invalid job id" in str(problem):
                return None
            raise
        return next((job for job in map(parsed, lines) if job.jobid == jobid), None)

    def is_interactive(self, job: LiveJob) -> bool:
        return job.jobid in commands.interactive_jobs(f"--jobs={job.jobid}")

    def cancel(self, job: LiveJob) -> None:
        run("scancel", _one_job(job))

    def requeue(self, job: LiveJob) -> None:
        run("scontrol", "requeue", _one_job(job))

    def has_ended(self, job: LiveJob) -> bool:
        """That run. scancel exits with 0 when it has done nothing."""
        now = self.look_up(job.jobid)
        return not now or now.state in _ENDING or now.restarts > job.restarts

    def note(self, job: LiveJob, text: str) -> bool | None:
        """Writes the AdminComment of a job that is over. None while Slurm's record is not yet complete.

        It leaves one that is there, since Jobstats and others keep their data in it.
        """
        if not self.has_database:
            return False
        chosen = "--allusers", "--allocations", "--duplicates", "--local", f"--jobs={job.jobid}"
        found = run("sacct", *chosen, "--parsable2", "--noheader", "--format=JobIDRaw,Start,End,AdminComment")
        if not (row := re.search(rf"(?m)^{job.jobid}\|{job.start}\|\d+\|(.*)", found)):
            return None
        if row[1].strip():
            return False
        own = f"jobid={job.jobid}", f"cluster={self.cluster}"
        run("sacctmgr", "--immediate", "modify", "job", "where", *own, "set", f"AdminComment={text}")
        return True


def _one_job(job: LiveJob) -> str:
    if not re.fullmatch("[0-9]+(_[0-9]+)?", job.name) or job.is_heterogeneous:
        raise Problem(f"{job.name!r:.80} would name more than one job")
    return job.name
