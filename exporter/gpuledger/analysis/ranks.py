"""The processes, or the GPUs, of a parallel job in groups that behave alike."""

from collections.abc import Iterator, Sequence
from typing import Any

from gpuledger.analysis import differences, job_search, rank_verdicts, stragglers, structure
from gpuledger.analysis.job_summary import JobSummary
from gpuledger.common.errors import Problem, UsageError
from gpuledger.common.text import listed
from gpuledger.history.base import History
from gpuledger.history.requeues import runs_of
from gpuledger.history.totals import main_run
from gpuledger.inputs import stacks
from gpuledger.inputs.times import Clock, Period
from gpuledger.settings.site import SiteSettings

_FEWEST_SAMPLES = 20
"""Where no process has as many, the files are single dumps of the stacks, and the groups are by the calls in them."""
_THRESHOLD_FOR_DUMPS = 0.9


def _calls(pairs: stacks.Pairs) -> list[str]:
    """Where the difference begins comes first."""
    callees = {callee for _, callee in pairs}
    return [f"{caller} > {callee}" for caller, callee in sorted(pairs, key=lambda pair: (pair[0] in callees, pair))]


def of_stacks(files: Sequence[str], threshold: float | None, min_share: float, min_difference: float) -> dict[str, Any]:
    """With a `threshold` the groups are by the sets of calls. The verdict always rests on the calls' shares."""
    if not 0.001 <= min_difference <= 0.9:
        raise UsageError(f"the least difference must lie between 0.001 and 0.9, not {min_difference}")
    recording = stacks.read_recording(files)
    comparison = differences.Comparison(recording, min_difference, min_share)
    alike = comparison.groups()
    found = [[], *(comparison.main_differences(group, alike[0]) for group in alike[1:])]
    if len(alike) > 1:
        verdict = rank_verdicts.of_groups(alike, found)
    else:
        verdict = rank_verdicts.of_one_group(comparison, min_difference)
    samples = {name: each.total / recording.sample_weight for name, each in recording.processes.items()}
    if threshold is None and verdict.outcome == "too_few" and max(samples.values()) < _FEWEST_SAMPLES:
        threshold = _THRESHOLD_FOR_DUMPS
    if threshold is None:
        groups = [structure.Group(each.members, _pairs_of(each.members, recording, min_share)) for each in alike]
    else:
        groups = structure.group(stacks.pair_sets(recording.processes, min_share), threshold)
    thin = rank_verdicts.thinly_sampled(comparison, alike[0], min_difference)
    return {
        "verdict": verdict.sentence,
        "outcome": verdict.outcome,
        "notes": [
            *verdict.notes,
            *_notes(recording, thin, comparison.run_length if verdict.outcome == "too_few" else 1),
        ],
        "differences": [
            {"members": group.members, "call": " > ".join(call), "share": share, "usual_share": usual}
            for group, each in zip(alike, found, strict=True)
            for call, share, usual, _ in each
        ],
        "grouped_by": "shares" if threshold is None else "calls",
        "rows": [
            {"member": name, "group": number, "samples": round(samples[name])}
            for number, group in enumerate(groups)
            for name in group.members
        ],
        **_structure(groups),
    }


def _pairs_of(members: Sequence[str], recording: stacks.Recording, min_share: float) -> stacks.Pairs:
    return frozenset(pair for name in members for pair in recording.processes[name].pairs(min_share))


def _notes(recording: stacks.Recording, thinly_sampled: Sequence[str], run_length: float) -> Iterator[str]:
    if run_length >= 2:
        yield f"Even the most alike ranks vary widely, as on a busy machine, so {run_length:.0f} samples count as one."
    if thinly_sampled:
        yield f"There are too few samples to judge {listed(thinly_sampled)}."
    if recording.sample_weight != 1:
        yield f"The weights do not look like counts, so {recording.sample_weight:,g} was taken for one sample."
    if cut := [name for name, profile in recording.processes.items() if profile.is_cut]:
        yield f"Of {listed(cut)}, only the most frequent calls were kept."


def _structure(groups: Sequence[structure.Group]) -> dict[str, Any]:
    concepts = structure.lattice(groups)
    described = [
        {"members": group.members, "pairs": len(group.pairs), "only_here": _calls(own), "missing": _calls(lacking)}
        for group, (own, lacking) in zip(groups, structure.distinctions(groups), strict=True)
    ]
    return {
        "groups": described,
        "similarity": structure.similarities(groups),
        "subsumption": structure.subsumption(groups) if structure.is_subsumption_affordable(groups) else None,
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
    verdict = rank_verdicts.of_gpus(found, summary.life.seconds)
    unmeasured = [name for name in summary.gpus if name not in found.busy_share]
    return {
        "verdict": verdict.sentence,
        "outcome": verdict.outcome,
        "notes": [f"The activity of {listed(unmeasured)} was not measured."] if unmeasured else [],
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
