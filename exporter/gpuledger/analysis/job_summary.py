"""How one job used its GPUs, and what that means in plain words."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby, takewhile
from typing import Any

from gpuledger.analysis import run_records, stragglers
from gpuledger.analysis.diagnosis.hosts import figures as host_figures
from gpuledger.analysis.diagnosis.run import Gpu, runs_with_hosts
from gpuledger.analysis.diagnosis.verdict import diagnose
from gpuledger.analysis.diagnosis.wording import listed
from gpuledger.analysis.run_records import RunRecords
from gpuledger.common import units
from gpuledger.definitions.idle import FINDING_AFTER_SECONDS, is_idle, was_never_used
from gpuledger.definitions.stuck import looks_stuck
from gpuledger.devices.wording import with_part
from gpuledger.devices.xid_catalogue import HARDWARE_XIDS
from gpuledger.history.records import DeviceInfo, Fault, HostRecord, UsageRecord
from gpuledger.history.requeues import runs_of
from gpuledger.history.totals import app_of, by_device, name_of, of_job
from gpuledger.inputs.times import Clock, Period
from gpuledger.settings.site import SiteSettings

SPARKLINE_STEPS = 24
_SLOW_START_SECONDS, _SLOW_START_SHARE = 600, 0.05
_NEARLY_FULL = 0.95

Row = dict[str, Any]
Devices = Mapping[tuple[str, str], DeviceInfo]
"""By UUID and MIG instance."""


def place(use: UsageRecord, devices: Devices) -> str:
    card = devices.get((use.uuid, ""))
    return with_part(f"{use.node} GPU {card.gpu if card else use.uuid}", use.mig)


def _dormant_stretches(uses: list[UsageRecord]) -> Iterator[Period]:
    """Dormancy begins at the end of one stretch, and ends at the start of another."""
    for is_dormant, run in groupby(uses, lambda use: use.dormant > 0):
        if is_dormant:
            first, *_, last = 2 * list(run)
            since = first.until - (first.until - first.since) * first.dormant / first.held
            yield Period(
                since,
                last.until if last is first else last.since + (last.until - last.since) * last.dormant / last.held,
            )


class JobSummary:
    def __init__(self, stretches: list[UsageRecord], devices: Devices, site: SiteSettings, clock: Clock) -> None:
        self._stretches, self._devices, self._site, self._clock = stretches, devices, site, clock
        self.life = Period(min(use.since for use in stretches), max(use.until for use in stretches))
        groups = by_device(sorted(stretches, key=lambda use: use.until))
        self.gpus: dict[str, list[UsageRecord]] = {}
        for uses in sorted(groups, key=lambda uses: place(uses[0], devices)):
            name = place(uses[0], devices)
            self.gpus[f"{name} ({uses[0].uuid})" if name in self.gpus else name] = uses

    def document(
        self,
        faults: Sequence[Fault],
        running: bool,
        hosts: Sequence[HostRecord] = (),
        records: RunRecords | None = None,
    ) -> Row:
        runs = [JobSummary(run, self._devices, self._site, self._clock) for run in runs_of(self._stretches)]
        recorded = [run_records.as_row(records.of(run._stretches) if records else None, self._clock) for run in runs]
        latest, totals = runs[-1]._stretches[0], of_job(self._stretches)
        return {
            "job": name_of(self._stretches),
            **{field: getattr(latest, field) for field in ("jobid", "user", "cluster", "account", "partition")},
            "app": app_of(self._stretches),
            "running": running,
            "simulated": any(device.simulated for device in self._devices.values()),
            **self._when(),
            **recorded[-1],
            "gpus_allocated": totals.gpus_allocated,
            "gpus_used": totals.gpus_used,
            **_figures(self._stretches),
            "runs": [{"run": number} | run._as_a_run() | recorded[number - 1] for number, run in enumerate(runs, 1)],
            "rows": [
                self._row(name, uses) | {"run": number}
                for number, run in enumerate(runs, 1)
                for name, uses in run.gpus.items()
            ],
            "findings": [
                {"kind": kind, "text": text} for kind, text in (*self._of_runs(runs, running), *self._faults(faults))
            ],
            **self._diagnosis(runs, faults, hosts),
        }

    def _diagnosis(self, runs: list["JobSummary"], faults: Sequence[Fault], hosts: Sequence[HostRecord]) -> Row:
        """A fault has no time, so it goes to the last run on its card."""
        last_runs = {uses[0].uuid: run for run in runs for uses in run.gpus.values()}
        broken = [fault for fault in dict.fromkeys(faults) if fault.xid in HARDWARE_XIDS]
        gpus = [list(run._to_diagnose([fault for fault in broken if last_runs.get(fault.uuid) is run])) for run in runs]
        judged = runs_with_hosts(gpus, hosts)
        return {"host": host_figures([run.hosts for run in judged]), "diagnosis": diagnose(judged, self._site)}

    def _to_diagnose(self, faults: Sequence[Fault]) -> Iterator[Gpu]:
        for name, uses in self.gpus.items():
            card = self._devices.get((uses[0].uuid, ""))
            xids = [fault.xid for fault in faults if fault.uuid == uses[0].uuid]
            yield Gpu(name, uses, card.power_limit_watts if card else None, self._stuck_since(uses), xids)

    def _when(self) -> Row:
        clock, life = self._clock, self.life
        return {"since": clock.iso(life.since), "until": clock.iso(life.until), "period": clock.describe(life)}

    def _as_a_run(self) -> Row:
        first, totals = self._stretches[0], of_job(self._stretches)
        counts = {"gpus_allocated": totals.gpus_allocated, "gpus_used": totals.gpus_used}
        return (
            self._when() | {"account": first.account, "partition": first.partition} | counts | _figures(self._stretches)
        )

    def _of_runs(self, runs: list["JobSummary"], running: bool) -> Iterator[tuple[str, str]]:
        """Each run is judged by itself. One that was requeued before it got to work says little about the job."""
        if len(runs) == 1:
            yield from self._findings(running)
        elif all(was_never_used(of_job(run._stretches)) for run in runs):
            yield "never_used", f"It never used a GPU in its {len(runs)} runs."
        else:
            for number, run in enumerate(runs, 1):
                for kind, text in run._findings(running and run is runs[-1]):
                    if kind != "never_used" or is_idle(run.life.seconds, FINDING_AFTER_SECONDS):
                        yield "idle_run" if kind == "never_used" else kind, f"Run {number}: {text}"

    def _row(self, name: str, uses: list[UsageRecord]) -> Row:
        last, iso = uses[-1], self._clock.iso
        return {
            "gpu": name,
            **{field: getattr(last, field) for field in ("jobid", "node", "uuid", "mig", "model", "source")},
            **_figures(uses),
            "activity": stragglers.activity(uses, self.life, SPARKLINE_STEPS),
            "dormant_stretches": [f"{iso(since)}/{iso(until)}" for since, until in _dormant_stretches(uses)],
        }

    def _findings(self, running: bool) -> Iterator[tuple[str, str]]:
        totals = of_job(self._stretches)
        unused = [name for name, uses in self.gpus.items() if was_never_used(of_job(uses))]
        if totals.unmeasured > 0.1 * totals.held:
            yield "unmeasured", f"{totals.unmeasured / totals.held:.0%} of its GPU time could not be measured."
        if len(unused) == len(self.gpus):
            yield "never_used", f"It never used its {'GPUs' if len(unused) > 1 else 'GPU'}."
        elif unused:
            used = totals.gpus_used
            yield "partly_used", f"It used {used} of {len(self.gpus)} GPUs, and never {listed(unused)}."
        if foreign := [name for name, uses in self.gpus.items() if _has_only_anothers_work(uses)]:
            yield (
                "unattributed_work",
                f"Work that may be its own, such as a container's, ran on {listed(foreign)} as another user.",
            )
        yield from self._timing(running)
        if (found := stragglers.find(self.gpus, self.life)) and found.stragglers:
            lagging = "" if found.stragglers == unused else f": {listed(found.stragglers)} lagged"
            yield "imbalance", f"The imbalance between its GPUs is {found.imbalance:.2f}{lagging}."
        if full := [name for name, uses in self.gpus.items() if self._is_nearly_full(uses[-1])]:
            yield "memory_full", f"Memory was nearly full on {listed(full)}."
        stuck = {name: since for name, uses in self.gpus.items() if (since := self._stuck_since(uses))}
        if stuck:
            when = f"from {self._clock.show(max(stuck.values()))}, on {listed(list(stuck))}"
            yield (
                "stuck",
                f"It was busy but probably stuck {when}: little power, no memory traffic.",
            )

    def _faults(self, faults: Sequence[Fault]) -> Iterator[tuple[str, str]]:
        for fault in dict.fromkeys(faults):
            where = next((name for name, uses in self.gpus.items() if uses[0].uuid == fault.uuid), fault.uuid)
            if fault.xid in HARDWARE_XIDS:
                yield (
                    "hardware_fault",
                    f"{where} had a hardware fault during the run: Xid {fault.xid}, {HARDWARE_XIDS[fault.xid]}.",
                )
            else:
                yield "xid", f"The driver reported Xid {fault.xid} on {where}, which is seldom the hardware's fault."

    def _timing(self, running: bool) -> Iterator[tuple[str, str]]:
        working = [use for use in self._stretches if use.busy]
        other_work_at = of_job(self._stretches).other_work_at
        if not (working or other_work_at):
            return
        first = min((use.since for use in working), default=self.life.since)
        last = max([other_work_at or 0, *(use.until for use in working)])
        if other_work_at and not any(use.dormant for use in self._stretches if use.until <= first):
            first = self.life.since  # of other work only the end is known, so it may have filled the wait
        delay = first - self.life.since
        waited = any(use.idle > use.unmeasured for use in self._stretches if use.until <= first)
        if waited and delay >= max(_SLOW_START_SECONDS, _SLOW_START_SHARE * self.life.seconds):
            yield "slow_start", f"It was slow to start: about {units.duration(delay)} passed before its first kernel."
        if any(use.dormant for use in self._stretches if use.since >= last and use.until == self.life.until):
            quiet = self.life.until - last
            if is_idle(quiet, FINDING_AFTER_SECONDS):
                tense = "has been idle since" if running else "was idle to its end from"
                yield "idle_since", f"It {tense} about {self._clock.show(last)}, for {units.duration(quiet)}."

    def _is_nearly_full(self, use: UsageRecord) -> bool:
        device = self._devices.get((use.uuid, use.mig))
        return bool(device and device.memory_bytes and (use.peak_bytes or 0) >= _NEARLY_FULL * device.memory_bytes)

    def _stuck_since(self, uses: list[UsageRecord]) -> float | None:
        """Judged over the job's last stretches."""
        card, site = self._devices.get((uses[0].uuid, "")), self._site
        if not (card and (limit := card.power_limit_watts)):
            return None

        def is_stuck(use: UsageRecord) -> bool:
            if use.joules is None or not use.held or use.since < (use.other_work_at or 0):
                return False
            return looks_stuck(use.busy / use.held, use.joules / limit / use.held, use.memory_active / use.held, site)

        run = list(takewhile(is_stuck, reversed(uses[:-1])))  # the last one may hold the job's end
        return run[-1].since if run and run[0].until - run[-1].since >= site.stuck_after else None


def _has_only_anothers_work(uses: list[UsageRecord]) -> bool:
    totals = of_job(uses)
    return totals.other_work_at is not None and not totals.busy and not uses[0].mig and totals.idle > totals.unmeasured


def _figures(uses: list[UsageRecord]) -> Row:
    totals = of_job(uses)
    return {
        "allocated_hours": totals.held / 3600,
        **{f"{state}_hours": getattr(totals, state) / 3600 for state in ("busy", "idle", "dormant", "unmeasured")},
        "efficiency": totals.efficiency,
        "peak_memory_bytes": max((use.peak_bytes for use in uses if use.peak_bytes is not None), default=None),
        "energy_kwh": totals.joules / 3_600_000 if totals.metered else None,
    }
