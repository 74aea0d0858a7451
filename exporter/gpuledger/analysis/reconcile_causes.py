"""Why the books and sacct differ on a job."""

from collections.abc import Iterator, Set

from gpuledger.analysis.reconcile_pairs import Pair, end_of, nodes_of, short_name
from gpuledger.common import units
from gpuledger.history.records import UsageRecord
from gpuledger.history.totals import name_of, of_job
from gpuledger.inputs.durations import DAY
from gpuledger.inputs.job_files import Contents, JobRun
from gpuledger.inputs.job_records import NEVER_RAN, NO_GPU
from gpuledger.inputs.times import Period

AGREE = "agree"
TOO_SHORT = "not in the books: it was too short to be seen"
MIG_SHARE = "a MIG instance or an AMD partition counts as its share of the card, and as a whole GPU in sacct"
SUSPENDED = "it kept its GPUs while suspended, which sacct's Elapsed leaves out"
PAYER_FIELDS = ("user", "account", "partition")
_SLACK_SECONDS, _SLACK_SHARE = 10, 0.001
"""sacct counts whole seconds, and a job's cgroup comes and goes a moment after its record."""
_ABSENT = "not in sacct's file"


def seconds_in(run: JobRun, period: Period) -> float:
    return run.duration * period.share_of(run.began, end_of(run))


def slack_of(runs: list[JobRun], period: Period) -> float:
    """The seconds by which each of a job's GPUs may differ."""
    return _SLACK_SECONDS * len(runs) + _SLACK_SHARE * sum(seconds_in(run, period) for run in runs)


def shared_gpu(run: JobRun) -> str:
    return f"it had a part of a GPU, as gres/{run.shared_as}, and the books share the card"


def payer_differences(pair: Pair) -> Iterator[str]:
    for field in PAYER_FIELDS if pair.parts else ():
        ours, theirs = ({getattr(record, field) for record in side} for side in pair)
        known = {name.lower() for name in theirs if name}
        if known and (wrong := sorted(name for name in ours if name.lower() not in known)):
            yield f"its {field} is {wrong[0] or 'missing'} in the books, and {' and '.join(sorted(theirs))} in sacct"


class Causes:
    on_earlier_runs = "an earlier run (use sacct -D), or sacct -T cut it"

    def __init__(self, file: Contents, period: Period, nodes: Set[str], shift: str) -> None:
        """`nodes` are those that the books have. `shift` is set if the file seems to be in another time zone."""
        self._shift = shift
        self._file, self._period, self._nodes = file, period, {short_name(node) for node in nodes}
        self._last_start = max((run.began for run in file.jobs), default=0.0)
        self._first_end = min(map(end_of, file.jobs), default=0.0)
        self._listed = {field: {getattr(run, field) for run in file.jobs} for field in PAYER_FIELDS}

    def of(self, pair: Pair, difference: float) -> str:
        """`difference` is the books' GPU-seconds less sacct's."""
        if not pair.parts:
            return self._not_in_the_books(pair.runs)
        if not pair.runs:
            return self._not_in_the_file(pair.parts)
        hours = self.of_hours(*pair, difference)
        return "; ".join([*payer_differences(pair), *filter(None, [hours])]) or AGREE

    def _not_in_the_books(self, runs: list[JobRun]) -> str:
        nodes = runs[0].nodes or "its nodes"
        is_at_an_edge = any(
            min(abs(run.began - edge), abs(end_of(run) - edge)) < DAY for run in runs for edge in self._period
        )
        if self._shift and is_at_an_edge:
            return f"not in the books: {self._shift}"
        if all(seconds_in(run, self._period) < _SLACK_SECONDS for run in runs):
            return TOO_SHORT
        if nodes_of(runs) & self._nodes:
            return f"not in the books, which do have {nodes}: gpuledger was down then, or saw no grant"
        return f"not in the books: gpuledger was not running on {nodes}, or they are not read here"

    def _not_in_the_file(self, parts: list[UsageRecord]) -> str:
        first = parts[0]
        if not first.jobid:
            return "jobs that ended between scrapes"
        if first.scheduler == "none":
            return "work outside the scheduler"
        if first.scheduler not in ("slurm", ""):
            return f"a job of {first.scheduler}, not of Slurm"
        reason = self._file.reasons.get(first.jobid) or self._file.reasons.get(name_of(parts))
        if reason == NEVER_RAN:
            return "sacct has it as not started: the file is older than its start, or it was requeued (use sacct -D)"
        if reason and reason != NO_GPU:
            return f"its record was set aside, as one of those {reason}"
        if all(use.source == "process" for use in parts):
            return "worked on GPUs that it was not granted"
        if reason:
            return "sacct lists it with no GPU: AccountingStorageTRES lacks gres/gpu, or it took a whole node"
        if not self._file.jobs:
            return f"{_ABSENT}, which has no GPU job"
        for field, advice in (("user", "use sacct -a"), ("account", "leave out -A"), ("partition", "leave out -r")):
            if len(listed := self._listed[field]) == 1 and not listed & {"", getattr(first, field)}:
                return f"{_ABSENT}, which has only the {field} {min(listed)}: {advice}"
        if min(use.since for use in parts) > self._last_start or max(use.until for use in parts) < self._first_end:
            return f"{_ABSENT}, which has no job from that time: widen its -S and -E"
        return f"{_ABSENT}, which does cover that time: a filter or PrivateData hid it, or it is another cluster's"

    def of_hours(self, parts: list[UsageRecord], runs: list[JobRun], difference: float) -> str:
        """Empty if they agree."""
        period = self._period
        gpus, slack = max(run.gpus for run in runs), slack_of(runs, period)
        if abs(difference) <= gpus * slack:
            return ""
        devices = of_job(parts).gpus_allocated
        since, until = min(use.since for use in parts), max(use.until for use in parts)
        start, end = min(run.began for run in runs), max(map(end_of, runs))
        early, late = max(period.since, start) - since, until - min(period.until, end)
        is_cut = start < period.since or end > period.until or since <= period.since or until >= period.until
        before, after = units.duration(abs(early)), units.duration(abs(late))
        causes = (
            (any(use.mig for use in parts), MIG_SHARE),
            (runs[0].shared_as, shared_gpu(runs[0])),
            (
                devices < gpus,
                f"only {devices} of its {gpus:g} GPUs are in the books: a node is missing, or no grant was seen",
            ),
            (runs[-1].unfinished and late > slack, "it was still running when sacct's file was written"),
            (self._shift and is_cut, self._shift),
            (
                early > slack and difference > 0,
                f"held for {before} before sacct's start: {self.on_earlier_runs}",
            ),
            (devices > gpus and len(runs) == 1, f"held {devices} GPUs, and was granted {gpus:g}"),
            (
                early < -slack and difference < 0,
                f"first seen {before} after its start: gpuledger was down, or it had no process",
            ),
            (late < -slack and difference < 0, f"last seen {after} before its end: gpuledger or the node was down"),
            (late > slack and difference > 0, f"held for {after} after sacct's end: it was slow to end, or ran again"),
            (difference > 0 and sum(run.uncounted for run in runs) > slack, f"{SUSPENDED}: add the column Suspended"),
            (difference < 0, "shared its GPUs, or the node was down meanwhile"),
        )
        return next((cause for applies, cause in causes if applies), "held between its runs, or for no known cause")
