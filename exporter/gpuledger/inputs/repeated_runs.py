"""Counts once a run that stands in several of the files that were joined."""

from itertools import groupby

from gpuledger.inputs.job_records import JobRun


def each_run_once(jobs: list[JobRun]) -> list[JobRun]:
    """A run can stand twice, stand unfinished and then finished, or be cut by sacct -T."""

    def id_of(position: int) -> str:
        return jobs[position].jobid or jobs[position].raw_id

    kept: list[JobRun | None] = list(jobs)
    for name, same_id in groupby(sorted(range(len(jobs)), key=id_of), id_of):
        positions = list(same_id)
        if not name or len(positions) == 1:
            continue
        last: dict[tuple[str, ...], int] = {}
        # The files may differ in their columns.
        known = [field for field in ("cluster", "user") if all(getattr(jobs[at], field) for at in positions)]
        for position in sorted(positions, key=lambda position: jobs[position].began):
            job = jobs[position]
            owner = tuple(getattr(job, field) for field in known)
            earlier = last.setdefault(owner, position)
            if earlier != position and (before := kept[earlier]) and (whole := _joined(before, job)):
                kept[earlier], kept[position] = whole, None
            else:
                last[owner] = position
    return [job for job in kept if job]


def _joined(first: JobRun, second: JobRun) -> JobRun | None:
    """None if they are two runs."""
    if first.gpus != second.gpus or (first.nodes and second.nodes and first.nodes != second.nodes):
        return None
    if first.began == second.began:
        return max(first, second, key=lambda run: (not run.unfinished, run.duration))
    was_submitted_again = first.submit != second.submit and second.submit != second.began
    if was_submitted_again or second.began > first.began + first.duration + first.uncounted:
        return None
    length = max(first.duration * (not first.unfinished), second.began + second.duration - first.began)
    return first._replace(duration=length, unfinished=second.unfinished, state=second.state)
