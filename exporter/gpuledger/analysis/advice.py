"""What a job should ask for next time. docs/advise.md has the method and its accuracy."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from statistics import median
from typing import Any, NamedTuple

from gpuledger.analysis import host_advice, likeness
from gpuledger.analysis.ratio_model import Estimate
from gpuledger.analysis.run_times import PastRuns, RunTimes
from gpuledger.analysis.runs import Kind, Run
from gpuledger.common import units
from gpuledger.common.text import listed
from gpuledger.history.records import DeviceInfo, DeviceStatus

MEMORY_HEADROOM = 1.05
_MOST_STUCK = 0.1
_SAME_TIME = Estimate(1, 1, 1)

Row = dict[str, Any]


class Advice(NamedTuple):
    rows: list[Row]
    notes: list[str]


class Adviser:
    def __init__(
        self,
        history: Sequence[Run],
        devices: Sequence[DeviceInfo],
        seats: Sequence[DeviceStatus],
        gres_types: Mapping[str, str],
        everyones: Callable[[], Sequence[Run]] | None = None,
    ) -> None:
        """If `history` has only some users' runs, `everyones` reads the site's. It is called once at most."""
        self._past, self._gres_types = PastRuns(history), gres_types
        self._times = RunTimes(self._past, lambda: PastRuns(everyones()) if everyones else self._past)
        self._devices: dict[Kind, list[DeviceInfo]] = defaultdict(list)
        for device in (device for device in devices if device.share):
            self._devices[Kind(device.model, device.profile)].append(device)
        self._memory = {kind: min(d.memory_bytes or 0 for d in own) for kind, own in self._devices.items()}
        self._on_one_node = {kind: max(Counter(d.node for d in own).values()) for kind, own in self._devices.items()}
        free = Counter(
            Kind(status.device.model, status.device.profile) for status in seats if status.up and not status.jobid
        )
        self._free = free if any(status.up for status in seats) else None

    def advise(self, subject: Sequence[Run]) -> Advice:
        """For one job, or for an application's runs on one kind and number of devices."""
        runs = [run for run in subject if run.is_sound]
        if not runs:
            return Advice([], ["Too little evidence: no run has 10 minutes of which 80% were measured. No advice."])
        if not (runs := [run for run in runs if not run.is_mostly_stuck]):
            return Advice([], ["It was mostly stuck, which says nothing of its needs, so no other GPUs are advised."])
        if not (runs := [run for run in runs if not run.host.oom_kills]):
            return Advice([], ["It was killed for its host memory, so its run says too little of its GPUs."])
        run, used = runs[0], max(run.totals.gpus_used for run in runs)
        if not used:
            return Advice([self._row(runs, run.kind, 0, _SAME_TIME, "it ran no kernel")], [])
        advice = Advice([], [])
        if used < run.totals.gpus_allocated:
            advice.rows.append(self._row(runs, run.kind, used, _SAME_TIME, "it never used the others"))
        paced = [run for run in runs if not run.is_mostly_wasted and run.totals.gpus_used == used]
        if 2 * sum(run.is_mostly_wasted for run in runs) >= len(runs) or not paced:
            advice.notes.append(
                "Its GPUs were mostly dormant, so ending it sooner saves more than any other device would."
            )
        elif not (paced := [run for run in paced if run.totals.stuck <= _MOST_STUCK * run.totals.held]):
            advice.notes.append("The length of a run that got stuck says too little, so no other device is advised.")
        elif not all(run.peaks for run in runs):
            advice.notes.append("Its memory was not measured, so no other device is advised.")
        else:
            self._add_other_devices(advice, [run for run in paced if run.shows_its_speed] or paced, subject)
        advice.rows.sort(key=lambda row: -row["gpu_hours_saved"])
        return advice

    def requests(self, subject: Sequence[Run]) -> list[Row]:
        """Cores, host memory and a time limit, from these runs and from others of the same work and request."""
        run, related = subject[0], self._past.of.get((subject[0].user, subject[0].app), [])
        request, peak = (run.kind, run.totals.gpus_allocated, run.nodes), max(map(likeness.peak_of, subject))
        named, latest = {run.name for run in subject}, max(run.life.until for run in subject)
        alike = [
            other
            for other in related
            if other.name not in named
            and (other.kind, other.totals.gpus_allocated, other.nodes) == request
            and likeness.has_same_peak(likeness.peak_of(other), peak)
        ]
        # The request that is judged is the subject's own, so it comes last.
        runs = sorted((*alike, *subject), key=lambda run: (run.life.until == latest, run.life.until))
        return host_advice.rows(runs, any(other.host.oom_kills for other in related))

    def _add_other_devices(self, advice: Advice, runs: list[Run], subject: Sequence[Run]) -> None:
        run, used, work = runs[0], runs[0].totals.gpus_used, self._times.work_of(runs)
        own = max(map(likeness.peak_of, subject))
        largest = max([own, *map(likeness.peak_of, self._past.of.get((run.user, run.app), ()))])
        too_small: dict[str, list[str]] = defaultdict(list)
        unknown = []
        for kind, count, fits in self._candidates(runs, used, largest):
            if not fits and self._memory[kind] < MEMORY_HEADROOM * own:
                too_small[units.size(own)].append(kind.name)
            elif not fits:
                why = f"{units.size(largest)}, which another run of {run.app} reached. This work took {units.size(own)}"
                too_small[why].append(kind.name)
            elif found := self._times.predict(runs, work, kind, count, self._devices[kind][0].share):
                advice.rows.append(self._row(runs, kind, count, *found))
            elif doubt := self._times.doubt(runs, work, kind, count):
                advice.notes.append(
                    f"Cannot tell how it would do on {count} x {kind.name}. "
                    f"Runs of {run.app} there may be other work: {doubt}."
                )
            elif count == used:
                unknown.append(kind.name)
        for peak, names in too_small.items():
            advice.notes.append(f"{listed(names)} {'are' if names[1:] else 'is'} too small for a peak of {peak}.")
        if unknown:
            them = "them" if unknown[1:] else "it"
            advice.notes.append(
                f"No advice on {listed(unknown, 'or')}: too few runs of like work compare {them} with {run.kind.name}."
            )

    def _candidates(self, runs: list[Run], used: int, largest: float) -> Iterator[tuple[Kind, int, bool]]:
        """Each with whether its memory does."""
        run, whole = runs[0], max(sum(sorted(run.peaks or ())[-used:]) for run in runs)
        for kind, devices in self._devices.items():
            for count in range(1, min(used, len(devices), 1 if kind.profile else used) + 1):
                fits = self._memory[kind] >= MEMORY_HEADROOM * max(largest, whole / count)
                if (kind, count) != (run.kind, used) and (fits or count == used):
                    yield kind, count, fits

    def _row(self, runs: list[Run], kind: Kind, count: int, estimate: Estimate, basis: str) -> Row:
        seconds, lengths = median(run.seconds for run in runs), likeness.lengths(runs)
        devices = self._devices.get(kind)
        share = devices[0].share if devices else runs[0].share
        before = runs[0].totals.gpus_allocated * runs[0].share
        return {
            "choice": f"{count} x {kind.name}" if count else "no GPU",
            "gpus": count,
            **kind._asdict(),
            "memory_bytes": devices[0].memory_bytes if devices and count else None,
            "predicted_seconds": seconds * estimate.ratio,
            "low_seconds": min(lengths) * estimate.low,
            "high_seconds": max(lengths) * estimate.high,
            "gpu_hours_saved": seconds * (before - count * share * estimate.ratio) / 3600,
            "free_now": self._free[kind] if self._free is not None and count else None,
            "sbatch": self._flags(runs[0], kind, count) if count else "leave out --gres and --gpus",
            "basis": basis,
            "present_seconds": seconds,
            "share": share,
        }

    def _flags(self, run: Run, kind: Kind, count: int) -> str:
        guess = re.search(r"\b[a-z]{1,2}\d+[a-z]?\b|\b\d{4}\b", kind.model.lower())
        gres = self._gres_types.get(kind.profile or kind.model, kind.profile or (guess[0] if guess else ""))
        typed = f"{gres}:{count}" if gres and len(self._devices) > 1 else str(count)
        flag = f"--gres=gpu:{typed}" if count <= self._on_one_node.get(kind, count) else f"--gpus={typed}"
        partition = self._partition(run, kind)
        return f"--partition={partition} {flag}" if partition else flag

    def _partition(self, run: Run, kind: Kind) -> str:
        """The run's own, or else the one in which the user, or else anyone, most often gets that kind."""
        if kind == run.kind:
            return run.partition
        seen = self._past.partitions.get(kind) or self._times.everyones.partitions.get(kind)
        return seen.most_common(1)[0][0] if seen else ""
