"""The simulated cluster: its nodes, and who keeps coming back to which GPUs. None of it exists."""

from typing import NamedTuple

from gpuledger.simulate import workloads
from gpuledger.simulate.workloads import HOUR, Workload

NAME = "simulated"


class GpuModel(NamedTuple):
    name: str
    memory_bytes: int
    idle_watts: float
    limit_watts: float
    counts_sms: bool = False
    """From Hopper on, a card reports how much its multiprocessors and tensor cores work."""


class JobTemplate(NamedTuple):
    user: str
    account: str
    app: str
    workload: Workload
    scheduler: str = "slurm"


class JobSlot(NamedTuple):
    """GPUs that get one job in each period, or none. The first habit's job is running at the start."""

    gpus: tuple[int, ...]
    period: float
    habits: tuple[JobTemplate | None, ...]
    number: int
    """Lanes with the same number, on different nodes, run the same jobs."""


class Node(NamedTuple):
    name: str
    model: GpuModel
    partition: str
    lanes: tuple[JobSlot, ...]
    failing_gpu: int | None = None
    driver: str = "simulated"


_A100 = GpuModel("Simulated A100 80GB", 80 << 30, 55, 400)
_H100 = GpuModel("Simulated H100 80GB", 80 << 30, 70, 700, counts_sms=True)

_PRETRAIN = JobTemplate("sim-llm", "language", "pretrain.py", workloads.trainer)
_FINETUNE = JobTemplate("sim-vision", "vision", "train.py", workloads.trainer)
_FOLD = JobTemplate("sim-protein", "biology", "fold.py", workloads.trainer)
_STARVED = JobTemplate("sim-student", "vision", "classify.py", workloads.starved_trainer)
_NOTEBOOK = JobTemplate("sim-notebook", "biology", "ipykernel_launcher", workloads.notebook)
_HOARD = JobTemplate("sim-hoarder", "language", "ipykernel_launcher", workloads.hoarder)
_ONE_OF_FOUR = JobTemplate("sim-lopsided", "physics", "solver", workloads.one_of_many)
_STUCK = JobTemplate("sim-climate", "physics", "forecast.py", workloads.deadlocked)
_LOGIN = JobTemplate("sim-ssh", "", "try.py", workloads.starved_trainer, scheduler="none")

_TWO_NODE_JOB = JobSlot((0, 1), 31 * HOUR, (_PRETRAIN,), 1)

NODES = (
    Node(
        "sim-node1",
        _A100,
        "a100",
        (
            JobSlot((0,), 5 * HOUR, (_FINETUNE, _FOLD, _STARVED), 2),
            JobSlot((1,), 9 * HOUR, (_NOTEBOOK, _NOTEBOOK, None), 3),
            JobSlot((2,), 40 * HOUR, (_HOARD,), 4),
            JobSlot((3,), 3 * HOUR, (None, _STARVED, _FOLD), 5),
        ),
    ),
    Node(
        "sim-node2",
        _A100,
        "a100",
        (JobSlot((0, 1, 2, 3), 13 * HOUR, (_ONE_OF_FOUR, _FINETUNE, _FOLD), 6),),
        driver="simulated, older",
    ),
    Node("sim-node3", _H100, "h100", (_TWO_NODE_JOB, JobSlot((2, 3), 11 * HOUR, (_STUCK, _FINETUNE, _FOLD, _FOLD), 7))),
    Node(
        "sim-node4",
        _H100,
        "h100",
        (
            _TWO_NODE_JOB,
            JobSlot((2,), 7 * HOUR, (_LOGIN, None, _FOLD, _NOTEBOOK), 8),
            JobSlot((3,), 6 * HOUR, (_FOLD, _FINETUNE), 9),
        ),
        failing_gpu=3,
    ),
)
