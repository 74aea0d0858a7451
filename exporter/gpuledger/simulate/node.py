"""A simulated node's device and job samples, as a function of the seconds since the demo's start."""

import random
from functools import lru_cache
from typing import NamedTuple

from gpuledger.devices.records import Activity, Card, DeviceSample, Process, Reading, Xid
from gpuledger.devices.sensors import Sensor, SensorValues
from gpuledger.jobs.records import Job, JobKey, JobSample, RunningJob
from gpuledger.simulate.cluster import JobSlot, JobTemplate, Node
from gpuledger.simulate.workloads import Load

_GPUS = 4
_FAULT_AT, _FAULT_XID = -1500, 48


class _Run(NamedTuple):
    id: int
    habit: JobTemplate
    start: float
    length: float


@lru_cache(maxsize=64)
def _run(lane: JobSlot, period: int) -> _Run | None:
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
        card = Card("", 0, 0, model.name, node.driver, "", model.memory_bytes, power_limit_watts=model.limit_watts)
        self._cards = [
            card._replace(uuid=f"GPU-{node.name}-{i}", gpu=i, minor=i, bus_id=f"00000000:{i + 1:02X}:00.0")
            for i in range(_GPUS)
        ]

    def look(self, at: float) -> tuple[DeviceSample, JobSample]:
        loads = dict.fromkeys(range(_GPUS), Load(0))
        jobs: dict[JobKey, RunningJob] = {}
        owners: dict[int, JobKey | None] = {}
        for lane in self._node.lanes:
            run = _run(lane, round(at / lane.period))
            if run is None or not 0 <= at - run.start < run.length:
                continue
            running = self._running_job(run, lane)
            key = running.job.id, running.job.uid
            jobs[key] = running
            for rank, gpu in enumerate(lane.gpus):
                loads[gpu] = run.habit.workload(at - run.start, run.length, rank)
                owners[_pid(gpu)] = key
        xids = []
        if (failing := self._node.failing_gpu) is not None and at >= _FAULT_AT:
            loads[failing] = loads[failing]._replace(busy=0)
            xids = [] if self._fault_told else [Xid(self._cards[failing].uuid, _FAULT_XID)]
            self._fault_told = True
        working = [owners[_pid(gpu)] for gpu, load in loads.items() if load.busy]
        readings = tuple(
            self._reading(gpu, load, at, working.count(owners.get(_pid(gpu))) > 1) for gpu, load in loads.items()
        )
        return DeviceSample(readings, xids=tuple(xids)), JobSample(jobs, owners)

    def _running_job(self, run: _Run, lane: JobSlot) -> RunningJob:
        habit = run.habit
        uid = 60_000 + sum(habit.user.encode())
        if habit.scheduler == "none":
            return RunningJob(Job(f"pid-{run.id}", uid, habit.user, app=habit.app))
        job = Job(str(run.id), uid, habit.user, "slurm", habit.account, self._node.partition, "scheduler", habit.app)
        return RunningJob(job, frozenset((self._cards[gpu].uuid, "") for gpu in lane.gpus), "device-filter")

    def _reading(self, gpu: int, load: Load, at: float, has_peers: bool) -> Reading:
        model = self._node.model
        work = load.busy * load.intensity
        watts = round(model.idle_watts + (model.limit_watts - model.idle_watts) * (work + 0.05 * load.busy), 1)
        used = int(load.memory * model.memory_bytes)
        ailing = gpu == self._node.failing_gpu
        faulty = ailing and at >= _FAULT_AT
        values: SensorValues = {
            (Sensor.UTILIZATION,): round(load.busy, 2),
            (Sensor.MEMORY_ACTIVITY,): round(0.5 * work, 2),
            (Sensor.MEMORY_USED,): used,
            (Sensor.MEMORY_TOTAL,): model.memory_bytes,
            (Sensor.POWER,): watts,
            (Sensor.POWER_LIMIT,): model.limit_watts,
            (Sensor.TEMPERATURE,): round(31 + 45 * work + gpu + 17 * ailing),
            (Sensor.MEMORY_TEMPERATURE,): round(35 + 48 * work + gpu + 12 * ailing),
            (Sensor.FAN_SPEED,): round(0.3 + 0.5 * work, 2),
            (Sensor.CLOCK, "sm"): 1_410_000_000 if load.busy else 210_000_000,
            (Sensor.RECENT_ECC_ERRORS, "uncorrected"): 2 * faulty,
            (Sensor.REMAP_PENDING,): int(faulty),
            (Sensor.RECOVERY_ACTION,): int(faulty),
        }
        for direction, share in (("transmit", 0.1), ("receive", 0.9)):
            values[Sensor.PCIE_TRAFFIC, direction] = round(share * 4e9 * work)
            values[Sensor.NVLINK_TRAFFIC, direction] = round(6e10 * work * has_peers)
        if model.counts_sms:
            shares = {Sensor.SM_ACTIVITY: 1, Sensor.TENSOR_ACTIVITY: 0.6 * load.intensity, Sensor.MEMORY_BANDWIDTH: 0.4}
            values |= {(sensor,): round(share * work, 2) for sensor, share in shares.items()}
        processes = (Process(_pid(gpu), used),) if used else ()
        hot_seconds = round(0.2 * min(max(0, at + 2 * 86400), 2 * 86400 + _FAULT_AT)) * ailing
        totals: SensorValues = {
            (Sensor.THROTTLED_TIME, "sw_thermal"): hot_seconds,
            (Sensor.ECC_ERRORS, "uncorrected"): 2 * faulty,
        }
        activity = Activity(load.busy, processes, work if model.counts_sms else None, 0.5 * work)
        return Reading(self._cards[gpu], {"": activity}, values, watts, faulty=faulty, totals=totals)


def _pid(gpu: int) -> int:
    return 1000 + gpu
