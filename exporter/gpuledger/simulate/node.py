"""A simulated node's device, job and host samples, as a function of the seconds since the demo's start."""

from gpuledger.devices.records import AMD, Activity, Card, DeviceSample, Process, Reading, Xid
from gpuledger.devices.sensors import Sensor, SensorValues
from gpuledger.jobs.records import Hosts, Job, JobKey, JobSample, RunningJob
from gpuledger.simulate import hosts
from gpuledger.simulate.cluster import MIG_INSTANCES, MIG_SLICES, PARTITIONS, JobSlot, Node
from gpuledger.simulate.schedule import SHARES, Run, run_at
from gpuledger.simulate.workloads import Load

_GPUS = 4
_FAULT_AT, _FAULT_XID = -1500, 48
_HOST_READ_EVERY = 30
_SLOWED_TO = 0.6
"""Of its clock and its work, while a card is throttled."""
_NOT_ON_AMD = Sensor.FAN_SPEED, Sensor.REMAP_PENDING, Sensor.RECOVERY_ACTION, Sensor.PCIE_TRAFFIC, Sensor.NVLINK_TRAFFIC
_SM_SENSORS = {
    Sensor.SM_ACTIVITY: Sensor.INSTANCE_SM_ACTIVITY,
    Sensor.TENSOR_ACTIVITY: Sensor.INSTANCE_TENSOR_ACTIVITY,
    Sensor.MEMORY_BANDWIDTH: Sensor.INSTANCE_MEMORY_BANDWIDTH,
}


def uid_of(user: str) -> int:
    return 60_000 + sum(user.encode())


class SimulatedNode:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._fault_told = False
        self._running: dict[JobKey, tuple[Run, JobSlot]] = {}
        self._last_read: dict[JobKey, tuple[Run, JobSlot]] = {}
        self._last_read_at = 0.0
        model = node.model
        card = Card("", 0, 0, model.name, node.driver, "", model.memory_bytes, power_limit_watts=model.limit_watts)
        card = card._replace(vendor=model.vendor)
        slices, parts = (len(PARTITIONS), PARTITIONS) if model.vendor == AMD else (MIG_SLICES, MIG_INSTANCES)
        split = card._replace(slices=slices, instances=parts)
        self._cards = [
            (split if i == node.split_gpu else card)._replace(
                uuid=f"GPU-{node.name}-{i}", gpu=i, minor=i, bus_id=f"00000000:{i + 1:02X}:00.0"
            )
            for i in range(_GPUS)
        ]

    def look(self, at: float) -> tuple[DeviceSample, JobSample]:
        loads = [{mig: Load(0) for _, mig in card.devices()} for card in self._cards]
        jobs: dict[JobKey, RunningJob] = {}
        owners: dict[int, JobKey | None] = {}
        with_peers: set[int] = set()
        self._running = {}
        for lane in self._node.lanes:
            if run := run_at(lane, self._node.model, at):
                running = self._running_job(run, lane)
                key = running.job.id, running.job.uid
                jobs[key], self._running[key] = running, (run, lane)
                for rank, gpu in enumerate(lane.gpus):
                    loads[gpu][lane.mig] = run.template.workload(at - run.start, run.length, rank)
                    owners[_pid(gpu, lane.mig)] = key
                if len(working := [gpu for gpu in lane.gpus if loads[gpu][lane.mig].busy]) > 1:
                    with_peers.update(working)
        xids = []
        if (failing := self._node.failing_gpu) is not None and at >= _FAULT_AT:
            loads[failing] = {mig: load._replace(busy=0) for mig, load in loads[failing].items()}
            xids = [] if self._fault_told else [Xid(self._cards[failing].uuid, _FAULT_XID)]
            self._fault_told = True
        readings = tuple(self._reading(gpu, own, at, gpu in with_peers) for gpu, own in enumerate(loads))
        return DeviceSample(readings, xids=tuple(xids)), JobSample(jobs, owners)

    def hosts(self, at: float) -> Hosts:
        """After `look`. As on a real node, they are read twice a minute, and a last time when a job has ended."""
        if self._running.keys() == self._last_read.keys() and at - self._last_read_at < _HOST_READ_EVERY:
            return {}
        both, self._last_read, self._last_read_at = self._last_read | self._running, self._running, at
        return {
            key: hosts.usage(run.template.host, len(lane.gpus), at - run.start, run.length)
            for key, (run, lane) in both.items()
        }

    def _running_job(self, run: Run, lane: JobSlot) -> RunningJob:
        habit = run.template
        uid = uid_of(habit.user)
        if habit.scheduler == "none":
            return RunningJob(Job(f"pid-{run.id}", uid, habit.user, app=habit.app))
        job = Job(str(run.id), uid, habit.user, "slurm", habit.account, self._node.partition, "scheduler", habit.app)
        return RunningJob(job, frozenset((self._cards[gpu].uuid, lane.mig) for gpu in lane.gpus), "device-filter")

    def _reading(self, gpu: int, loads: dict[str, Load], at: float, has_peers: bool) -> Reading:
        model, card = self._node.model, self._cards[gpu]
        slowdowns = [slowdown for slowdown in self._node.slowdowns if slowdown.gpu == gpu]
        reasons = {slowdown.reason for slowdown in slowdowns if slowdown.since <= at < slowdown.until}
        pace = _SLOWED_TO if reasons else 1
        busy = sum(SHARES[mig] * load.busy for mig, load in loads.items())
        work = pace * sum(SHARES[mig] * load.busy * load.intensity for mig, load in loads.items())
        watts = round(model.idle_watts + (model.limit_watts - model.idle_watts) * (work + 0.05 * busy), 1)
        ailing = gpu == self._node.failing_gpu
        faulty = ailing and at >= _FAULT_AT
        is_hot = "sw_thermal" in reasons
        values: SensorValues = {
            (Sensor.MEMORY_USED,): sum(self._bytes_used(mig, load) for mig, load in loads.items()),
            (Sensor.MEMORY_TOTAL,): model.memory_bytes,
            (Sensor.POWER,): watts,
            (Sensor.POWER_LIMIT,): model.limit_watts,
            (Sensor.TEMPERATURE,): 89 if is_hot else round(31 + 45 * work + gpu + 12 * ailing),
            (Sensor.MEMORY_TEMPERATURE,): 93 if is_hot else round(35 + 48 * work + gpu + 12 * ailing),
            (Sensor.FAN_SPEED,): 1 if is_hot else round(0.3 + 0.5 * work, 2),
            (Sensor.CLOCK, "sm"): round(1_410_000_000 * pace) if busy else 210_000_000,
            (Sensor.RECENT_ECC_ERRORS, "uncorrected"): 2 * faulty,
            (Sensor.REMAP_PENDING,): int(faulty),
            (Sensor.RECOVERY_ACTION,): int(faulty),
        }
        for direction, share in (("transmit", 0.1), ("receive", 0.9)):
            values[Sensor.PCIE_TRAFFIC, direction] = round(share * 4e9 * work)
            values[Sensor.NVLINK_TRAFFIC, direction] = round(6e10 * work * has_peers)
        totals: SensorValues = {
            (Sensor.THROTTLED_TIME, "sw_thermal"): 0,
            (Sensor.ECC_ERRORS, "uncorrected"): 2 * faulty,
        }
        for _, reason, since, until in slowdowns:
            values[Sensor.THROTTLED, reason] = int(reason in reasons)
            totals[Sensor.THROTTLED_TIME, reason] = round(max(0, min(at, until) - since))
        if model.vendor == AMD:
            values = {key: value for key, value in values.items() if key[0] not in _NOT_ON_AMD}
        activity = {mig: self._activity(card, mig, load, values) for mig, load in loads.items()}
        return Reading(card, activity, values, watts, faulty=faulty, totals=totals)

    def _bytes_used(self, mig: str, load: Load) -> int:
        """A program fills as much of a partition as it would of a card."""
        model = self._node.model
        return int(load.memory * model.memory_bytes * (SHARES[mig] if model.vendor == AMD else 1))

    def _activity(self, card: Card, mig: str, load: Load, values: SensorValues) -> Activity:
        """It adds the device's own sensors to `values`."""
        model, work = self._node.model, load.busy * load.intensity
        used, tensor = self._bytes_used(mig, load), 0.6 * load.intensity * work
        if mig:
            values[Sensor.INSTANCE_UTILIZATION, mig] = round(load.busy, 2)
            values[Sensor.INSTANCE_MEMORY_USED, mig] = used
            values[Sensor.INSTANCE_MEMORY_TOTAL, mig] = next(i.memory_bytes or 0 for i in card.instances if i.id == mig)
        else:
            values[Sensor.UTILIZATION,] = round(load.busy, 2)
            values[Sensor.MEMORY_ACTIVITY,] = round(0.5 * work, 2)
        processes = (Process(_pid(card.gpu, mig), used),) if used else ()
        if not model.counts_sms:
            return Activity(load.busy, processes, memory_active=None if mig else 0.5 * work)
        for (whole, part), share in zip(_SM_SENSORS.items(), (work, tensor, 0.4 * work), strict=True):
            values[(part, mig) if mig else (whole,)] = round(share, 2)
        return Activity(load.busy, processes, work, 0.5 * work, tensor_active=tensor)


def _pid(gpu: int, mig: str) -> int:
    return 1000 + gpu + 10 * int(mig.lstrip("p") or 0)
