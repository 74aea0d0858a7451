"""Which causes are worth telling of, and in what order."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from gpuledger.analysis.diagnosis.causes import UNKNOWN, WELL_USED, Causes, Loss
from gpuledger.analysis.diagnosis.run import Run
from gpuledger.analysis.diagnosis.wording import WORDS, Evidence, listed
from gpuledger.definitions.stuck import Thresholds

_EVENTS = ("hardware_fault", "out_of_memory")
"""They come first whatever they cost, since they can end a job at once."""
_LEAST_SHARE = 0.05
_SHORT_SECONDS = 120


def diagnose(runs: Sequence[Run], site: Thresholds) -> list[dict[str, Any]]:
    """Empty for a job that used its GPUs well."""
    judged = [Causes(run, site) for run in runs]
    losses: dict[str, list[tuple[int, Loss]]] = defaultdict(list)
    for number, causes in enumerate(judged):
        for loss in causes.losses():
            losses[loss.kind].append((number, loss))
    events = {
        "hardware_fault": [n for n, run in enumerate(runs) if any(gpu.xids for gpu in run.gpus)],
        "out_of_memory": [n for n, run in enumerate(runs) if any(host.total("oom_kills") for host in run.hosts)],
    }
    measured = sum(gpu.total("busy") + gpu.total("idle") for run in runs for gpu in run.gpus)
    told = _worth_telling(losses, measured) | {kind: losses[kind] for kind in _EVENTS if events[kind]}
    causes_found = [
        _cause(kind, [loss for _, loss in own], events.get(kind) or sorted({number for number, _ in own}), judged)
        for kind, own in told.items()
    ]
    causes_found.sort(key=_rank)
    for place, cause in enumerate(causes_found):
        if cause["kind"] == UNKNOWN and len(causes_found) > 1:
            cause["text"] = f"{'The rest' if place else 'Much'} of its idle time has no known cause."
    return causes_found


def _worth_telling(losses: dict[str, list[tuple[int, Loss]]], measured: float) -> dict[str, list[tuple[int, Loss]]]:
    idle = sum(loss.seconds for own in losses.values() for _, loss in own if loss.was_idle)
    is_poor = idle > (1 - WELL_USED) * measured
    told, rest = {}, []
    for kind, own in losses.items():
        counted = sum(loss.seconds for _, loss in own if is_poor or not loss.was_idle or kind == "unused_gpus")
        if kind in ("stuck", *_EVENTS) or (kind != UNKNOWN and counted >= _LEAST_SHARE * measured):
            told[kind] = own
        else:
            rest += [(number, loss) for number, loss in own if loss.was_idle]
    if sum(loss.seconds for _, loss in rest) > (1 - WELL_USED) * measured:
        told[UNKNOWN] = rest
    return told


def _cause(kind: str, losses: list[Loss], numbers: list[int], judged: Sequence[Causes]) -> dict[str, Any]:
    words = WORDS[kind](Evidence(losses, [judged[number] for number in numbers]))
    evidence = words.evidence
    if len(judged) > 1:
        evidence = f"Run{'s' * (len(numbers) > 1)} {listed(str(number + 1) for number in numbers)}: {evidence}"
    if kind in ("one_core_busy", UNKNOWN) and all(judged[n].run.life.seconds < _SHORT_SECONDS for n in numbers):
        evidence += " In so short a run, this may be only its start-up."
    return {
        "kind": kind,
        "text": words.text,
        "evidence": evidence,
        "cost_gpu_hours": sum(loss.seconds for loss in losses) / 3600,
        "cost_is_upper_bound": words.is_upper_bound,
        "tentative": words.is_tentative,
        "advice": words.advice,
    }


def _rank(cause: dict[str, Any]) -> tuple[bool, float]:
    """By cost, of which a bound, a guess or what is not known counts half."""
    weight = 0.5 ** (cause["cost_is_upper_bound"] + cause["tentative"] + (cause["kind"] == UNKNOWN))
    return cause["kind"] not in _EVENTS, -weight * cause["cost_gpu_hours"]
