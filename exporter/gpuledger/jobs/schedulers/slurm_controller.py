"""Asks slurmctld about a job, sparingly: every node of the cluster runs this."""

import random
import subprocess
import time
from collections.abc import Callable

from gpuledger.jobs.background import BackgroundCall
from gpuledger.jobs.schedulers import slurm_record
from gpuledger.jobs.schedulers.base import SchedulerRecord

BURST, REQUESTS_PER_SECOND = 16, 0.2
FIRST_BACKOFF_SECONDS, LONGEST_BACKOFF_SECONDS = 10, 600
_JITTER_SECONDS = 0.25
_PATIENCE_SECONDS = 2.5
_TIMEOUT_SECONDS = 30


class Controller:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._tokens, self._refilled = float(BURST), clock()
        self._backoff = self._quiet_until = 0.0
        self._under_way: list[BackgroundCall[SchedulerRecord | None]] = []

    @property
    def is_failing(self) -> bool:
        return self._backoff > 0

    @property
    def is_answering(self) -> bool:
        return bool(self._under_way) and not self.is_failing

    @property
    def has_requests_to_spare(self) -> bool:
        """Half of a burst is kept for the jobs that are known to need it."""
        return not self.is_failing and self._tokens_at(self._clock()) > BURST / 2

    def _tokens_at(self, now: float) -> float:
        return min(BURST, self._tokens + (now - self._refilled) * REQUESTS_PER_SECOND)

    def ask(self, job_id: str, node: str) -> BackgroundCall[SchedulerRecord | None] | None:
        now = self._clock()
        self._tokens, self._refilled = self._tokens_at(now), now
        self._under_way = [task for task in self._under_way if not task.done]
        if self._tokens < 1 or now < self._quiet_until:
            return None
        if any(self.is_failing or task.overdue for task in self._under_way):
            return None
        self._tokens -= 1
        self._under_way.append(BackgroundCall(lambda: self._fetch(job_id, node), _PATIENCE_SECONDS))
        return self._under_way[-1]

    def _fetch(self, job_id: str, node: str) -> SchedulerRecord | None:
        time.sleep(random.uniform(0, _JITTER_SECONDS))
        try:
            record = slurm_record.parse(_run("scontrol", "-d", "show", "job", job_id), job_id, node)
        except (OSError, subprocess.SubprocessError):
            if self._clock() >= self._quiet_until:  # requests that fail together count once
                self._backoff = min(LONGEST_BACKOFF_SECONDS, self._backoff * 2 or FIRST_BACKOFF_SECONDS)
                self._quiet_until = self._clock() + self._backoff * random.uniform(1, 1.5)
            return None
        self._backoff = 0
        return _without_free_text(record.job_id or job_id, record) if record.uid is None else record


def _without_free_text(job_id: str, record: SchedulerRecord) -> SchedulerRecord:
    """For a reply with planted fields: squeue can be told to print nothing that the user chose."""
    if record == SchedulerRecord(running=False):
        return record
    try:
        rows = _run("squeue", "--noheader", "--states=all", f"--jobs={job_id}", "--format=%A %U %P").splitlines()
    except (OSError, subprocess.SubprocessError):
        return record
    for row in map(str.split, rows):
        if len(row) == 3 and row[0] == job_id and row[1].isdecimal():
            return record._replace(uid=int(row[1]), partition=row[2])
    return record


def _run(*command: str) -> str:
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace", timeout=_TIMEOUT_SECONDS
    )
    if "Invalid job id" not in done.stderr:
        done.check_returncode()
    return done.stdout
