"""The simulated cluster: its nodes, and who keeps coming back to which GPUs. None of it exists."""

from typing import NamedTuple

from gpuledger.devices.records import AMD, NVIDIA, Instance
from gpuledger.simulate import workloads
from gpuledger.simulate.hosts import HostLoad
from gpuledger.simulate.workloads import HOUR, Workload

NAME = "simulated"


class GpuModel(NamedTuple):
    name: str
    memory_bytes: int
    idle_watts: float
    limit_watts: float
    counts_sms: bool = False
    """From Hopper on, a card reports how much its multiprocessors and tensor cores work."""
    speed: float = 1.0
    """Against an A100."""
    vendor: str = NVIDIA


class JobTemplate(NamedTuple):
    user: str
    account: str
    app: str
    workload: Workload
    scheduler: str = "slurm"
    host: HostLoad = HostLoad()
    gpu_hours: float | None = None
    """Its work, on A100s. With none it stays for most of its slot's period, whatever the GPU."""
    gpu_bound: float = 1.0
    """The share of its time on an A100 that a faster GPU shortens."""


class Pause(NamedTuple):
    """One of a slot's periods in which Slurm gave its node no job."""

    period: int
    reason: str
    is_reservation: bool = False


class JobSlot(NamedTuple):
    """GPUs that get one job in each period, or none.

    The first habit's job is running at the start, the second's ran before it, and so on, round and round.
    """

    gpus: tuple[int, ...]
    period: float
    habits: tuple[JobTemplate | None, ...]
    number: int
    """Lanes with the same number, on different nodes, run the same jobs."""
    mig: str = ""
    pauses: tuple[Pause, ...] = ()


class Slowdown(NamedTuple):
    gpu: int
    reason: str
    since: float
    until: float


class Node(NamedTuple):
    name: str
    model: GpuModel
    partition: str
    lanes: tuple[JobSlot, ...]
    failing_gpu: int | None = None
    driver: str = "simulated"
    slowdowns: tuple[Slowdown, ...] = ()
    split_gpu: int | None = None
    """It is split into MIG_INSTANCES or, if it is AMD's, into PARTITIONS."""


MIG_SLICES = 7
MIG_INSTANCES = (
    Instance("2", 3, "3g.40gb", 40 << 30),
    Instance("3", 2, "2g.20gb", 20 << 30),
    Instance("4", 2, "2g.20gb", 20 << 30),
)
PARTITIONS = tuple(Instance(f"p{number}", 1, "dpx_nps1", 96 << 30) for number in range(2))

_A100 = GpuModel("Simulated A100 80GB", 80 << 30, 55, 400)
_H100 = GpuModel("Simulated H100 80GB", 80 << 30, 70, 700, counts_sms=True, speed=2.2)
_MI300X = GpuModel("Simulated AMD MI300X", 192 << 30, 140, 750, speed=2.2, vendor=AMD)

_PRETRAIN = JobTemplate("sim-llm", "language", "pretrain.py", workloads.trainer)
_FINETUNE = JobTemplate("sim-vision", "vision", "train.py", workloads.small_trainer, gpu_hours=4.3)
_LARGE_FINETUNE = _FINETUNE._replace(workload=workloads.trainer, host=HostLoad(memory_gib=44), gpu_hours=40)
_FOLD = JobTemplate("sim-protein", "biology", "fold.py", workloads.small_trainer, gpu_hours=4, gpu_bound=0.9)
_LARGE_FOLD = _FOLD._replace(workload=workloads.trainer, host=HostLoad(memory_gib=50), gpu_hours=36)
_EVALUATE = _FINETUNE._replace(user="sim-llm", account="language", app="evaluate.py", gpu_hours=3.8, gpu_bound=0.8)
_UNEVEN = JobTemplate("sim-vision", "vision", "detect.py", workloads.uneven_trainer, gpu_hours=42)

_DYNAMICS = JobTemplate("sim-protein", "biology", "dynamics", workloads.trainer, gpu_hours=30)

_INTERACTIVE = HostLoad(busy_cores=0.4, memory_gib=6, read_megabytes_per_second=1)
_NOTEBOOK = JobTemplate("sim-notebook", "biology", "ipykernel_launcher", workloads.notebook, host=_INTERACTIVE)
_HOARD = JobTemplate("sim-hoarder", "language", "ipykernel_launcher", workloads.hoarder, host=HostLoad(works_for=HOUR))
_EMPTY = JobTemplate("sim-notebook", "biology", "", workloads.nothing, host=HostLoad(memory_gib=0.01, works_for=0))
_ONE_OF_FOUR = JobTemplate(
    "sim-lopsided", "physics", "solver", workloads.one_of_many, host=HostLoad(busy_cores=0.6, memory_gib=5)
)
_STUCK = JobTemplate("sim-climate", "physics", "forecast.py", workloads.deadlocked, host=HostLoad(busy_cores=1.2))
_LOGIN = JobTemplate("sim-ssh", "", "try.py", workloads.starved_trainer, "none", HostLoad(64, 1, None, 4))
_SMALL_KERNELS = JobTemplate("sim-student", "vision", "agent.py", workloads.small_kernels, gpu_hours=2.2, gpu_bound=0.1)


def _starved(user: str, account: str, app: str, host: HostLoad, gpu_hours: float = 2.5) -> JobTemplate:
    return JobTemplate(user, account, app, workloads.starved_trainer, host=host, gpu_hours=gpu_hours, gpu_bound=0.35)


_ALL_CORES = _starved("sim-student", "vision", "classify.py", HostLoad(cores=2, busy_cores=1.98, cpu_pressure=0.7))
_ONE_CORE = _starved("sim-student", "vision", "augment.py", HostLoad(busy_cores=1))
_STORAGE = _starved(
    "sim-climate", "physics", "regrid.py", HostLoad(busy_cores=0.5, read_megabytes_per_second=110, io_pressure=0.6)
)
_SHORT_OF_MEMORY = _starved(
    "sim-protein", "biology", "align.py", HostLoad(busy_cores=0.6, limit_gib=16, memory_gib=15.8, memory_pressure=0.55)
)
_KILLED = _FOLD._replace(app="embed.py", host=HostLoad(limit_gib=32, memory_gib=8, leaks=True), gpu_hours=2)
_UNEXPLAINED = _starved("sim-lopsided", "physics", "mesh.py", HostLoad())

_TWO_NODE_JOB = JobSlot((0, 1), 31 * HOUR, (_PRETRAIN,), 1)
_HELD_BACK = None, _ALL_CORES, _ONE_CORE, _STORAGE, _SHORT_OF_MEMORY, _KILLED, _UNEXPLAINED, _EMPTY
_PAUSES = Pause(-6, "simulated: a fan has failed"), Pause(-11, "simulated-course", is_reservation=True)

NODES = (
    Node(
        "sim-node1",
        _A100,
        "a100",
        (
            JobSlot((0,), 5 * HOUR, (_FINETUNE, _FOLD, _EVALUATE), 2),
            JobSlot((1,), 9 * HOUR, (_NOTEBOOK, _NOTEBOOK, None), 3),
            JobSlot((2,), 40 * HOUR, (_HOARD,), 4),
            JobSlot((3,), 3 * HOUR, _HELD_BACK, 5),
        ),
        slowdowns=(Slowdown(0, "power_brake", -6.5 * HOUR, -4.5 * HOUR),),
    ),
    Node(
        "sim-node2",
        _A100,
        "a100",
        (JobSlot((0, 1, 2, 3), 13 * HOUR, (_ONE_OF_FOUR, _UNEVEN, _LARGE_FINETUNE, _LARGE_FOLD), 6, pauses=_PAUSES),),
        driver="simulated, older",
    ),
    Node(
        "sim-node3",
        _H100,
        "h100",
        (_TWO_NODE_JOB, JobSlot((2, 3), 11 * HOUR, (_STUCK, _LARGE_FINETUNE, _LARGE_FOLD, _LARGE_FOLD), 7)),
    ),
    Node(
        "sim-node4",
        _H100,
        "h100",
        (
            _TWO_NODE_JOB,
            JobSlot((2,), 7 * HOUR, (_LOGIN, None, _NOTEBOOK, _NOTEBOOK), 8, mig="2"),
            JobSlot((2,), 4 * HOUR, (_NOTEBOOK, None, _SMALL_KERNELS), 0, mig="3"),
            JobSlot((3,), 2.5 * HOUR, (_FOLD, _FINETUNE, _EVALUATE, _SMALL_KERNELS), 9),
        ),
        failing_gpu=3,
        slowdowns=(Slowdown(3, "sw_thermal", -5.5 * HOUR, -2 * HOUR),),
        split_gpu=2,
    ),
    Node(
        "sim-node5",
        _MI300X,
        "mi300x",
        (
            JobSlot((0, 1), 9 * HOUR, (_DYNAMICS,), 10),
            JobSlot((2,), 6 * HOUR, (_NOTEBOOK, None, _NOTEBOOK), 11),
            JobSlot((3,), 7 * HOUR, (_DYNAMICS._replace(app="minimize", gpu_hours=6), None), 12, mig="p0"),
        ),
        driver="simulated amdgpu",
        split_gpu=3,
    ),
)

EXAMPLES = {
    "all cores busy": "499995",
    "one core busy": "499985",
    "waiting for storage": "499975",
    "short of host memory": "499965",
    "killed for its memory": "499955",
    "no known cause": "499945",
    "nothing running": "499935",
    "left standing": "500004",
    "heat": "499999",
    "power brake": "499992",
    "small kernels": "499979",
    "straggler": "499996",
    "stuck": "500007",
    "hardware fault": "500009",
}
"""The ID of a job of the last day for each cause of slowness."""
