"""The simulated cluster: its nodes, and who keeps coming back to which GPUs. None of it exists."""

from typing import NamedTuple

from gpuledger.simulate import workloads
from gpuledger.simulate.workloads import HOUR, Workload

NAME = "simulated"


class Model(NamedTuple):
    name: str
    memory_bytes: int
    idle_watts: float
    limit_watts: float


class Habit(NamedTuple):
    user: str
    account: str
    app: str
    workload: Workload
    scheduler: str = "slurm"


class Lane(NamedTuple):
    """GPUs that get one job in each period, or none. The first habit's job is running at the start."""

    gpus: tuple[int, ...]
    period: float
    habits: tuple[Habit | None, ...]
    number: int
    """Lanes with the same number, on different nodes, run the same jobs."""


class Node(NamedTuple):
    name: str
    model: Model
    partition: str
    lanes: tuple[Lane, ...]
    failing_gpu: int | None = None


_A100 = Model("Simulated A100 80GB", 80 << 30, 55, 400)
_H100 = Model("Simulated H100 80GB", 80 << 30, 70, 700)

_PRETRAIN = Habit("sim-llm", "language", "pretrain.py", workloads.trainer)
_FINETUNE = Habit("sim-vision", "vision", "train.py", workloads.trainer)
_FOLD = Habit("sim-protein", "biology", "fold.py", workloads.trainer)
_STARVED = Habit("sim-student", "vision", "classify.py", workloads.starved_trainer)
_NOTEBOOK = Habit("sim-notebook", "biology", "ipykernel_launcher", workloads.notebook)
_HOARD = Habit("sim-hoarder", "language", "ipykernel_launcher", workloads.hoarder)
_ONE_OF_FOUR = Habit("sim-lopsided", "physics", "solver", workloads.one_of_many)
_STUCK = Habit("sim-climate", "physics", "forecast.py", workloads.deadlocked)
_LOGIN = Habit("sim-ssh", "", "try.py", workloads.starved_trainer, scheduler="none")

_TWO_NODE_JOB = Lane((0, 1), 31 * HOUR, (_PRETRAIN,), 1)

NODES = (
    Node(
        "sim-node1",
        _A100,
        "a100",
        (
            Lane((0,), 5 * HOUR, (_FINETUNE, _FOLD, _STARVED), 2),
            Lane((1,), 9 * HOUR, (_NOTEBOOK, _NOTEBOOK, None), 3),
            Lane((2,), 40 * HOUR, (_HOARD,), 4),
            Lane((3,), 3 * HOUR, (None, _STARVED, _FOLD), 5),
        ),
    ),
    Node("sim-node2", _A100, "a100", (Lane((0, 1, 2, 3), 13 * HOUR, (_ONE_OF_FOUR, _FINETUNE, _FOLD), 6),)),
    Node("sim-node3", _H100, "h100", (_TWO_NODE_JOB, Lane((2, 3), 11 * HOUR, (_STUCK, _FINETUNE, _FOLD, _FOLD), 7))),
    Node(
        "sim-node4",
        _H100,
        "h100",
        (
            _TWO_NODE_JOB,
            Lane((2,), 7 * HOUR, (_LOGIN, None, _FOLD, _NOTEBOOK), 8),
            Lane((3,), 6 * HOUR, (_FOLD, _FINETUNE), 9),
        ),
        failing_gpu=3,
    ),
)
