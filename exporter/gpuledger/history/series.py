"""Records out of the exporter's series, however they were fetched."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from gpuledger.definitions.idle import efficiency
from gpuledger.history import run_series
from gpuledger.history.client import Labels, pick
from gpuledger.history.records import DeviceInfo, DeviceStatus, UsageRecord
from gpuledger.inputs.times import Period

Vector = Iterable[tuple[Labels, float]]
Vectors = Mapping[str, Vector]
"""By the metric's name after `gpuledger_`."""
HOLDING = ("jobid", "user", "uuid", "mig")
JOB_COUNTERS = {
    "gpu_seconds_total": "",
    "dormant_seconds_total": "dormant",
    "stuck_seconds_total": "stuck",
    "energy_joules_total": "joules",
    "memory_active_seconds_total": "memory_active",
}
"""The field that each one feeds; the label `state` names it for the first."""
FOR_DEVICES = (
    "gpu_info",
    "gpu_memory_total_bytes",
    "gpu_power_limit_watts",
    "mig_info",
    "mig_share_ratio",
    "mig_memory_total_bytes",
    "simulated",
)
_OTHER_WORK = "job_other_work_timestamp_seconds"
_QUIET = "job_quiet_seconds"
FOR_USES = ("gpu_info", "job_info", "job_gpu_info", "job_memory_peak_bytes", _OTHER_WORK, _QUIET, *run_series.EDGES)
FOR_STATUS = (
    *FOR_DEVICES,
    *(f"{level}_{name}" for level in ("gpu", "mig") for name in ("utilization_ratio", "memory_used_bytes")),
    *(f"job_{name}" for name in ("info", "gpu_info", "gpu_seconds_total", "quiet_seconds", "memory_used_bytes")),
    *("job_start_timestamp_seconds", run_series.EDGES[0], "gpu_up", "gpu_power_watts", "gpu_memory_unattributed_bytes"),
    "collector_success",
    *("job_stuck_for_seconds", "job_stuck_seconds_total"),
)


def node_of(labels: Labels) -> str:
    return re.sub(r":\d+$", "", labels.get("instance", ""))


def values(vector: Vector, *names: str) -> dict[tuple[str, ...], float]:
    return {pick(labels, *names): value for labels, value in vector}


def descriptions(vector: Vector, *names: str) -> dict[tuple[str, ...], Labels]:
    """An info series can be replaced, as when a job's application is learnt late. What is not empty wins."""
    found: dict[tuple[str, ...], Labels] = defaultdict(dict)
    for labels, _ in vector:
        key = pick(labels, *names)
        found[key] = {**found[key], **{name: value for name, value in labels.items() if value}}
    return found


_LATER_AMOUNTS = UsageRecord._fields[UsageRecord._fields.index("stuck") : UsageRecord._fields.index("account_source")]


class RecordBuilder:
    """Gives a job's series the rest of a UsageRecord."""

    def __init__(self, vectors: Vectors) -> None:
        self._cards = descriptions(vectors["gpu_info"], "uuid")
        self._jobs = descriptions(vectors["job_info"], "jobid", "user")
        self._grants = descriptions(vectors["job_gpu_info"], *HOLDING)
        self._peaks = values(vectors["job_memory_peak_bytes"], *HOLDING)
        self._other_work = values(vectors.get(_OTHER_WORK, ()), *HOLDING)
        self._quiet = values(vectors.get(_QUIET, ()), *HOLDING)
        self.runs = run_series.RunSeries(*(vectors.get(name, ()) for name in run_series.EDGES))

    def uses(
        self, labels: Labels, stretch: Period, amounts: Mapping[str, float], by_run: Mapping[str, Mapping[str, float]]
    ) -> Iterator[tuple[UsageRecord, Mapping[str, float]]]:
        """A record for each run that held the device in the stretch, with its part of the amounts."""
        for run, own in self.runs.split(labels, stretch.since, amounts, by_run):
            use = self.use({**labels, **run.payer} if run else labels, *stretch, own)
            if run:
                since = max(use.since, run.started)
                use = use._replace(
                    since=since,
                    until=max(since, min(use.until, run.ended or use.until)),
                    other_work_at=use.other_work_at if (use.other_work_at or 0) > run.started else None,
                    run_started=0.0 if run.number == "1" else run.started,
                )
            if use.held:
                yield use, own

    def use(self, labels: Labels, since: float, until: float, amounts: Mapping[str, float]) -> UsageRecord:
        known = {**self._cards[pick(labels, "uuid")], **self._jobs[pick(labels, "jobid", "user")], **labels}
        known |= {"node": node_of(labels), "source": self._grants[pick(labels, *HOLDING)].get("source", "")}
        return UsageRecord._make(
            (
                *(known.get(field, "") for field in UsageRecord._fields[: UsageRecord._fields.index("since")]),
                *(since, until),
                *(amounts.get(field, 0.0) for field in ("busy", "idle", "unmeasured", "dormant")),
                *(amounts.get("joules"), amounts.get("memory_active", 0.0), self._peaks.get(pick(labels, *HOLDING))),
                *(self._other_work.get(pick(labels, *HOLDING)), 0.0, self._quiet.get(pick(labels, *HOLDING))),
                *(amounts.get(field, 0.0) for field in _LATER_AMOUNTS),
                *(known.get("account_source", ""), 0.0, "", "", None),
            )
        )


def devices(vectors: Vectors) -> dict[tuple[str, ...], DeviceInfo]:
    """By target, UUID and MIG instance."""
    figure = {name: values(vectors[name], "uuid", "mig") for name in FOR_DEVICES}
    found = {}
    for key, card in descriptions(vectors["gpu_info"], "uuid", "mig").items():
        figures = figure["gpu_memory_total_bytes"].get(key), figure["gpu_power_limit_watts"].get(key)
        found[key] = DeviceInfo(node_of(card), int(card["gpu"]), card["uuid"], card.get("model", ""), *figures)
        found[key] = found[key]._replace(simulated=(*pick(card), "", "") in figure["simulated"])
    for key, part in descriptions(vectors["mig_info"], "uuid", "mig").items():
        if (card_key := (*key[:-1], "")) in found:
            found[card_key] = found[card_key]._replace(share=0.0)
            found[key] = found[card_key]._replace(
                mig=part["mig"],
                profile=part.get("profile", ""),
                share=figure["mig_share_ratio"].get(key, 0.0),
                memory_bytes=figure["mig_memory_total_bytes"].get(key),
            )
    return found


def seats(vectors: Vectors, now: float) -> list[DeviceStatus]:
    of_device = {name: values(vector, "uuid", "mig") for name, vector in vectors.items()}
    of_holding = {name: values(vectors[f"job_{name}"], *HOLDING) for name in ("quiet_seconds", "memory_used_bytes")}
    stuck_for, stuck = (values(vectors.get(f"job_stuck_{n}", ()), *HOLDING) for n in ("for_seconds", "seconds_total"))
    seconds = values(vectors["job_gpu_seconds_total"], *HOLDING, "state")
    jobs = descriptions(vectors["job_info"], "jobid", "user")
    both = (*vectors["job_start_timestamp_seconds"], *vectors.get(run_series.EDGES[0], ()))
    starts = values(sorted(both, key=lambda start: start[1]), "jobid", "user")  # of the latest run
    holders = defaultdict(list)
    for labels, _ in vectors["job_gpu_info"]:
        holders[pick(labels, "uuid", "mig")].append(labels)
    working = values(vectors["collector_success"], "collector")
    found = [
        DeviceStatus(DeviceInfo(node_of(labels), int(labels["gpu"]), "", ""), up=False)
        for labels, _ in vectors["gpu_up"]
        if not labels.get("uuid")
    ]
    for key, device in devices(vectors).items():
        level, card = "mig" if device.mig else "gpu", (*key[:-1], "")
        readings = (of_device[f"{level}_{name}"].get(key) for name in ("utilization_ratio", "memory_used_bytes"))
        status = DeviceStatus(device, bool(of_device["gpu_up"].get(card)), *readings)  # type: ignore[arg-type]
        watts = None if device.mig else of_device["gpu_power_watts"].get(card)
        untraced = not holders[key] and of_device["gpu_memory_unattributed_bytes"].get(key)
        is_holder_known = working.get((*key[:-2], "jobs")) != 0 and not untraced
        status = status._replace(power_watts=watts, is_holder_known=is_holder_known)
        if device.share and not holders[key]:
            found.append(status)
        for labels in holders[key]:
            holding, job = pick(labels, *HOLDING), pick(labels, "jobid", "user")
            busy, idle, unmeasured = (seconds.get((*holding, state), 0) for state in ("busy", "idle", "unmeasured"))
            memory = of_holding["memory_used_bytes"].get(holding)
            found.append(
                status._replace(
                    memory_used_bytes=memory,
                    jobid=labels["jobid"],
                    user=labels["user"],
                    app=jobs[job].get("app", ""),
                    array_id=jobs[job].get("array_id", ""),
                    is_granted=labels.get("source") != "process",
                    held_seconds=max(0.0, now - starts.get(job, now)),
                    efficiency=efficiency(busy, idle, stuck.get(holding, 0.0)),
                    quiet_seconds=of_holding["quiet_seconds"].get(holding),
                    unmeasured_seconds=unmeasured,
                    stuck_seconds=stuck_for.get(holding, 0.0),
                    is_measured=status.utilization is not None or memory == 0,  # no process, so no work
                )
            )
    return found
