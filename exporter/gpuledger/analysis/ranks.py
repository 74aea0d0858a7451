"""The processes, or the GPUs, of a parallel job in groups that behave alike."""

from collections.abc import Sequence
from typing import Any

from gpuledger.analysis import job_search, stragglers, structure
from gpuledger.analysis.job_summary import JobSummary
from gpuledger.common.errors import Problem
from gpuledger.history.base import History
from gpuledger.history.requeues import runs_of
from gpuledger.history.totals import main_run
from gpuledger.inputs import stacks
from gpuledger.inputs.times import Clock, Period
from gpuledger.settings.site import SiteSettings


def _calls(pairs: stacks.Pairs) -> list[str]:
    """Where the difference begins comes first."""
    callees = {callee for _, callee in pairs}
    return [f"{caller} > {callee}" for caller, callee in sorted(pairs, key=lambda pair: (pair[0] in callees, pair))]


def of_stacks(files: Sequence[str], threshold: float, min_share: float) -> dict[str, Any]:
    groups = structure.group(stacks.read(files, min_share), threshold)
    concepts = structure.lattice(groups)
    described = [
        {"members": group.members, "pairs": len(group.pairs), "only_here": _calls(own), "missing": _calls(lacking)}
        for group, (own, lacking) in zip(groups, structure.distinctions(groups), strict=True)
    ]
    return {
        "groups": described,
        "rows": [{"member": name, "group": number} for number, group in enumerate(groups) for name in group.members],
        "similarity": [[structure.similarity(p.pairs, q.pairs) for q in groups] for p in groups],
        "subsumption": structure.subsumption(groups),
        "lattice": concepts and [concept._asdict() | {"pairs": len(concept.pairs)} for concept in concepts],
    }


def of_job(
    history: History, job: str, user: str | None, period: Period, site: SiteSettings, clock: Clock
) -> dict[str, Any]:
    _, jobs, devices = job_search.find(history, job, period, clock)
    jobs = [parts for parts in jobs if user in (None, parts[0].user)]
    if len(jobs) != 1:
        raise Problem(f"{job} names {len(jobs)} jobs: give one task's ID, --user or --cluster")
    summary = JobSummary(main_run(runs_of(jobs[0])), devices, site, clock)
    if not (found := stragglers.find(summary.gpus, summary.life)):
        raise Problem(f"job {job} has fewer than two GPUs whose activity was measured")
    curves = [found.activity[group[0]] for group in found.groups]
    return {
        "job": job,
        "period": clock.describe(summary.life),
        "imbalance": found.imbalance,
        "stragglers": found.stragglers,
        "groups": [{"members": group} for group in found.groups],
        "similarity": [[stragglers.likeness(p, q) for q in curves] for p in curves],
        "rows": [
            {"group": number, "member": name, "busy_share": found.busy_share[name], "activity": found.activity[name]}
            for number, group in enumerate(found.groups)
            for name in group
        ],
    }
