"""What a job should ask for next time. docs/advise.md has the method and its accuracy."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean, median
from typing import Any, NamedTuple

from gpuledger.analysis import ratio_model
from gpuledger.analysis.ratio_model import Estimate, Observation, RatioModel
from gpuledger.analysis.runs import Kind, Run
from gpuledger.common import units
from gpuledger.history.records import DeviceInfo, DeviceStatus

MIN_MEASURED_SECONDS, MIN_RUNS = 600, 2
MEMORY_HEADROOM = 1.05
SLICE_MODELS = {
    4: RatioModel(-0.094, {"memory_activity": 0.324, "power": 0.449}, 0.111, (0.017, 0.561)),
    3: RatioModel(-0.219, {"power": 0.937}, 0.159, (0.0, 0.716)),
    2: RatioModel(-0.252, {"power": 1.595}, 0.278, (0.100, 1.353)),
    1: RatioModel(-0.149, {"power": 2.364}, 0.471, (0.211, 2.136)),
}
"""By sevenths of the card. Fitted to the measurements of Li et al., "MISO" (SoCC 2022), on an A100."""

Row = dict[str, Any]


class Advice(NamedTuple):
    rows: list[Row]
    notes: list[str]


def _is_sound(run: Run) -> bool:
    measured = run.totals.busy + run.totals.idle
    return run.seconds >= MIN_MEASURED_SECONDS and measured >= 0.8 * run.totals.held


def _is_paced_by_its_work(run: Run) -> bool:
    """Not so an interactive session, or a job that was left standing."""
    return run.working.dormant <= 0.5 * run.working.held and run.seconds >= MIN_MEASURED_SECONDS


def _seconds(runs: Sequence[Run]) -> float:
    return median(run.seconds for run in runs)


def _features(runs: Sequence[Run]) -> dict[str, float]:
    shared = set.intersection(*(set(run.features) for run in runs))
    return {name: fmean(run.features[name] for run in runs) for name in shared}


class Adviser:
    def __init__(
        self,
        history: Sequence[Run],
        devices: Sequence[DeviceInfo],
        seats: Sequence[DeviceStatus],
        gres_types: Mapping[str, str],
    ) -> None:
        self._history, self._gres_types = history, gres_types
        self._devices: dict[Kind, list[DeviceInfo]] = defaultdict(list)
        for device in (device for device in devices if device.share):
            self._devices[Kind(device.model, device.profile)].append(device)
        free = Counter(
            Kind(status.device.model, status.device.profile) for status in seats if status.up and not status.jobid
        )
        self._free = free if any(status.up for status in seats) else None
        # By user and application, by GPUs at work, and by kind.
        self._runs: dict[tuple[str, str, int], dict[Kind, list[Run]]] = defaultdict(lambda: defaultdict(list))
        for run in (run for run in history if run.app and _is_paced_by_its_work(run)):
            self._runs[run.user, run.app, run.totals.gpus_used or run.totals.gpus_allocated][run.kind].append(run)

    def advise(self, subject: Sequence[Run]) -> Advice:
        """For one job, or for an application's runs on one kind and number of devices."""
        runs = [run for run in subject if _is_sound(run)]
        if not runs:
            return Advice([], ["Too little evidence: no run has 10 minutes of which 80% were measured. No advice."])
        run, used = runs[0], max(run.totals.gpus_used for run in runs)
        if not used:
            return Advice([self._row(runs, run.kind, 0, Estimate(1, 1, 1), "it ran no kernel")], [])
        related = [other for other in self._history if run.app and (other.user, other.app) == (run.user, run.app)]
        peaks = [other.peaks for other in (*runs, *related) if other.peaks]
        rows, notes = [], []
        if used < run.totals.gpus_allocated:
            rows.append(self._row(runs, run.kind, used, Estimate(1, 1, 1), "it never used the others"))
        if not all(map(_is_paced_by_its_work, runs)):
            notes.append("Its GPUs were mostly dormant, so ending it sooner saves more than any other device would.")
        elif not all(run.peaks for run in runs):
            notes.append("Its memory was not measured, so no other device is advised.")
        else:
            for kind, count, shortfall in self._candidates(runs, used, max(map(max, peaks))):
                if shortfall:
                    notes.append(shortfall)
                elif found := self._estimate(runs, used, kind, count):
                    rows.append(self._row(runs, kind, count, *found))
                elif count == used:
                    notes.append(f"No advice on {_name(kind)}: too few runs compare it with {_name(run.kind)}.")
        return Advice(sorted(rows, key=lambda row: -row["gpu_hours_saved"]), notes)

    def _candidates(self, runs: list[Run], used: int, largest: float) -> Iterator[tuple[Kind, int, str]]:
        """Each with why its memory does not do, or with nothing."""
        run, whole = runs[0], max(sum(sorted(run.peaks or ())[-used:]) for run in runs)
        for kind, devices in self._devices.items():
            memory = min(device.memory_bytes or 0 for device in devices)
            for count in range(1, min(used, len(devices), 1 if kind.profile else used) + 1):
                fits = memory >= MEMORY_HEADROOM * max(largest, whole / count)
                if (kind, count) != (run.kind, used) and (fits or count == used):
                    yield (
                        kind,
                        count,
                        "" if fits else f"{_name(kind)} is too small for a peak of {units.size(largest)}.",
                    )

    def _estimate(self, runs: list[Run], used: int, kind: Kind, count: int) -> tuple[Estimate, str] | None:
        run = runs[0]
        own = self._runs[run.user, run.app, used]
        here, there = own[run.kind] or runs, self._runs[run.user, run.app, count][kind]
        if len(there) >= MIN_RUNS:
            lengths = [other.seconds / _seconds(here) for other in there]
            return Estimate(median(lengths), min(lengths), max(lengths)), f"its {len(there)} runs there"
        if count != used:
            return None
        features = _features(runs)
        if kind.profile and Kind(kind.model) == run.kind:
            model = SLICE_MODELS[max(1, min(4, int(7 * self._devices[kind][0].share + 1e-6)))]
            return (model.estimate(features), "its power, and published MIG runs") if "power" in features else None
        thirds = [other for other, listed in own.items() if listed and other not in (kind, run.kind)]
        for third in (*thirds, None):
            samples = list(self._samples(run.kind, kind, third, features))
            if fitted := ratio_model.fit(samples):
                known = features | ({"third": math.log(_seconds(own[third]) / _seconds(here))} if third else {})
                return fitted.estimate(
                    known
                ), f"{len({sample.family for sample in samples})} applications that ran on both"
        return None

    def _samples(
        self, here: Kind, there: Kind, third: Kind | None, known: Mapping[str, float]
    ) -> Iterator[Observation]:
        for (_, app, _), on in self._runs.items():
            if all(on.get(kind) for kind in filter(None, (here, there, third))):
                features = {name: value for name, value in _features(on[here]).items() if name in known}
                features |= {"third": math.log(_seconds(on[third]) / _seconds(on[here]))} if third else {}
                yield Observation(app, features, _seconds(on[there]) / _seconds(on[here]))

    def _row(self, runs: list[Run], kind: Kind, count: int, estimate: Estimate, basis: str) -> Row:
        seconds, lengths = _seconds(runs), [run.seconds for run in runs]
        devices = self._devices.get(kind)
        share = devices[0].share if devices else runs[0].share
        before = runs[0].totals.gpus_allocated * runs[0].share
        return {
            "choice": f"{count} x {_name(kind)}" if count else "no GPU",
            "gpus": count,
            **kind._asdict(),
            "memory_bytes": devices[0].memory_bytes if devices and count else None,
            "predicted_seconds": seconds * estimate.ratio,
            "low_seconds": min(lengths) * estimate.low,
            "high_seconds": max(lengths) * estimate.high,
            "gpu_hours_saved": seconds * (before - count * share * estimate.ratio) / 3600,
            "free_now": self._free[kind] if self._free is not None and count else None,
            "sbatch": self._flags(kind, count) if count else "leave out --gres and --gpus",
            "basis": basis,
        }

    def _flags(self, kind: Kind, count: int) -> str:
        partitions = Counter(run.partition for run in self._history if run.kind == kind and run.partition)
        guess = re.search(r"\b[a-z]{1,2}\d+[a-z]?\b|\b\d{4}\b", kind.model.lower())
        gres = self._gres_types.get(kind.profile or kind.model, kind.profile or (guess[0] if guess else ""))
        typed = f"{gres}:{count}" if gres and len(self._devices) > 1 else str(count)
        on_one_node = max(Counter(device.node for device in self._devices.get(kind, ())).values(), default=count)
        flag = f"--gres=gpu:{typed}" if count <= on_one_node else f"--gpus={typed}"
        return "".join(f"--partition={name} " for name, _ in partitions.most_common(1)) + flag


def _name(kind: Kind) -> str:
    return " ".join(filter(None, kind))
