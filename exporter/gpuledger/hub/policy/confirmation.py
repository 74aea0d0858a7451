"""Whether the job that Slurm has now is the run that the evidence is about."""

from collections.abc import Callable

from gpuledger.analysis.policy.evidence import JobEvidence
from gpuledger.hub.slurm.control import LiveJob


def objection(live: LiveJob | None, job: JobEvidence, since: float, name_of: Callable[[str], str]) -> str:
    """Why it is not, or nothing. `since` is when the time that speaks against it began, or its warning if earlier."""
    if live is None:
        return "Slurm does not know it"
    if live.state != "RUNNING":
        return f"Slurm has it as {live.state}"
    if live.uid != job.uid:
        return "in Slurm that ID is another user's"
    if live.start is None or live.start > since:
        return "Slurm has started it anew"
    if live.is_heterogeneous:
        return "it is a part of a heterogeneous job, whose other parts would end with it"
    if set(live.nodes) != set(map(name_of, job.nodes)):
        return "Slurm has it on other nodes than those that reported on it"
    if live.gpus > sum(gpu.is_granted for gpu in job.gpus):
        return "Slurm has given it more GPUs than were measured"
    return ""
