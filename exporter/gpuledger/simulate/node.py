"""A simulated node's surveys and censuses, as a function of the seconds since the demo's start."""

import random
from functools import lru_cache
from typing import NamedTuple

from gpuledger.devices.readings import Activity, Card, Process, Reading, Survey, Xid
from gpuledger.jobs.census import Census, Job, JobKey, Presence
from gpuledger.simulate.cluster import Habit, Lane, Node
from gpuledger.simulate.workloads import Load

_GPUS = 4
_FAULT_AT, _FAULT_XID = -1500, 48


class _Run(NamedTuple):
    id: int
    habit: Habit
    start: float
    length: float


@lru_cache(maxsize=64)
def _run(lane: Lane, period: int) -> _Run | None:
    chance = random.Random(f"{lane.number}/{period}")
    habit = lane.habits[0] if period == 0 else chance.choice(lane.habits)
    start = (period - 0.5 + chance.uniform(0, 0.1)) * lane.period
    length = chance.uniform(0.75, 0.9) * lane.period
    return habit and _Run(500_000 + 10 * period + lane.number, habit, start, length)


class SimulatedNode:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._fault_told = False
        model = node.model
        card = Card("", 0, 0, model.name, "simulated", "", model.memory_bytes, power_limit_watts=model.limit_watts)
        self._cards = [card._replace(uuid=f"GPU-{node.name}-{i}", gpu=i, minor=i) for i in range(_GPUS)]

    def look(self, at: float) -> tuple[Survey, Census]:
        loads = dict.fromkeys(range(_GPUS), Load(0))
        jobs: dict[JobKey, Presence] = {}
        owners: dict[int, JobKey | None] = {}
        for lane in self._node.lanes:
            run = _run(lane, round(at / lane.period))
            if run is None or not 0 <= at - run.start < run.length:
                continue
            presence = self._presence(run, lane)
            key = presence.job.id, presence.job.uid
            jobs[key] = presence
            for rank, gpu in enumerate(lane.gpus):
                loads[gpu] = run.habit.workload(at - run.start, run.length, rank)
                owners[_pid(gpu)] = key
        xids = []
        if (failing := self._node.failing_gpu) is not None and at >= _FAULT_AT:
            loads[failing] = loads[failing]._replace(busy=0)
            xids = [] if self._fault_told else [Xid(self._cards[failing].uuid, _FAULT_XID)]
            self._fault_told = True
        readings = tuple(self._reading(gpu, load, at) for gpu, load in loads.items())
        return Survey(readings, xids=tuple(xids)), Census(jobs, owners)

    def _presence(self, run: _Run, lane: Lane) -> Presence:
        habit = run.habit
        uid = 60_000 + sum(habit.user.encode())
        if habit.scheduler == "none":
            return Presence(Job(f"pid-{run.id}", uid, habit.user, app=habit.app))
        job = Job(str(run.id), uid, habit.user, "slurm", habit.account, self._node.partition, "scheduler", habit.app)
        return Presence(job, frozenset((self._cards[gpu].uuid, "") for gpu in lane.gpus), "device-filter")

    def _reading(self, gpu: int, load: Load, at: float) -> Reading:
        model = self._node.model
        work = load.busy * load.intensity
        watts = round(model.idle_watts + (model.limit_watts - model.idle_watts) * (work + 0.05 * load.busy), 1)
        used = int(load.memory * model.memory_bytes)
        ailing = gpu == self._node.failing_gpu
        faulty = ailing and at >= _FAULT_AT
        gauges: dict[tuple[str, ...], float] = {
            ("gpu_utilization_ratio",): round(load.busy, 2),
            ("gpu_memory_bandwidth_utilization_ratio",): round(0.5 * work, 2),
            ("gpu_memory_used_bytes",): used,
            ("gpu_memory_total_bytes",): model.memory_bytes,
            ("gpu_power_watts",): watts,
            ("gpu_power_limit_watts",): model.limit_watts,
            ("gpu_temperature_celsius",): round(31 + 45 * work + gpu + 17 * ailing),
            ("gpu_clock_hertz", "sm"): 1_410_000_000 if load.busy else 210_000_000,
            ("gpu_ecc_errors_since_reset", "uncorrected"): 2 * faulty,
            ("gpu_row_remap_pending",): int(faulty),
            ("gpu_recovery_action",): int(faulty),
        }
        processes = (Process(_pid(gpu), used),) if used else ()
        hot_seconds = round(0.2 * min(max(0, at + 2 * 86400), 2 * 86400 + _FAULT_AT)) * ailing
        counters: dict[tuple[str, ...], float] = {("gpu_throttled_seconds_total", "sw_thermal"): hot_seconds}
        activity = Activity(load.busy, processes, None, 0.5 * work)
        return Reading(self._cards[gpu], {"": activity}, gauges, watts, faulty=faulty, counters=counters)


def _pid(gpu: int) -> int:
    return 1000 + gpu
