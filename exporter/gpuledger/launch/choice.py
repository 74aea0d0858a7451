"""Which devices a program may have, and in what order of preference."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from gpuledger.common.errors import Problem
from gpuledger.devices.records import AMD, NVIDIA, DeviceKey, DeviceSample, Reading
from gpuledger.devices.render_nodes import (
    HIP_VARIABLES,
    ROCR_VARIABLE,
    RenderNode,
    in_runtime_order,
    render_nodes,
    visible,
)
from gpuledger.devices.sensors import Sensor

_JOB_VARIABLES = ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "SGE_JOB_SPOOL_DIR", "_CONDOR_JOB_AD", "FLUX_JOB_ID")
_MOST_FILLED_IF_FREE = 0.1
"""Above this, someone is on it whose process cannot be seen, as from another container."""


class Candidate(NamedTuple):
    uuid: str
    """As CUDA names it: the card's, or the MIG instance's."""
    card_uuid: str
    mig: str
    gpu: int
    name: str
    free_bytes: float
    total_bytes: float
    speed: float
    watts: float
    is_free: bool
    render_node: RenderNode | None = None
    runtime_number: int = 0
    """An AMD device's, among those that this process may open."""

    @property
    def vendor(self) -> str:
        return AMD if self.render_node else NVIDIA


PREFERENCES: dict[str, Callable[[Candidate], tuple[float, ...]]] = {
    "fastest": lambda c: (-c.speed, -c.watts, -c.total_bytes),
    "energy": lambda c: (c.watts / c.speed if c.speed else 0, c.watts),
    "smallest": lambda c: (c.total_bytes, c.speed, c.watts),
}


def candidates(survey: DeviceSample) -> list[Candidate]:
    nodes = in_runtime_order(render_nodes(reading.card for reading in survey.readings))
    on_amd = {node.device: (node, number) for number, node in enumerate(nodes)}
    found = [candidate for reading in survey.readings for candidate in _of_card(reading, on_amd)]
    # Speeds rank only if every card has one; the power limit then stands in.
    return found if all(candidate.speed for candidate in found) else [c._replace(speed=0) for c in found]


def _of_card(reading: Reading, on_amd: Mapping[DeviceKey, tuple[RenderNode, int]]) -> Iterator[Candidate]:
    card, values = reading.card, reading.values
    speed = float(reading.extras.get("cores", 0)) * float(reading.extras.get("max_sm_megahertz", 0))
    parts = [(i.uuids[0], i.id, f"{card.model} {i.profile}", i.slices / card.slices) for i in card.instances if i.uuids]
    for uuid, mig, name, share in parts if card.slices else [(card.uuid, "", card.model, 1.0)]:
        total = values.get((Sensor.INSTANCE_MEMORY_TOTAL, mig) if mig else (Sensor.MEMORY_TOTAL,), 0)
        used = values.get((Sensor.INSTANCE_MEMORY_USED, mig) if mig else (Sensor.MEMORY_USED,), 0)
        working = any(process.compute for process in reading.activity[mig].processes or ())
        is_free = not (working or reading.faulty or used > _MOST_FILLED_IF_FREE * total)
        watts = share * (card.power_limit_watts or 0)
        figures = total - used, total, share * speed, watts
        yield Candidate(
            uuid, card.uuid, mig, card.gpu, name, *figures, is_free, *on_amd.get((card.uuid, mig), (None, 0))
        )


def is_in_a_job(environment: Mapping[str, str]) -> bool:
    return any(name in environment for name in _JOB_VARIABLES)


def limits(environment: Mapping[str, str]) -> list[str]:
    """The lists of visible devices that it has."""
    return [environment[name] for name in (ROCR_VARIABLE, *HIP_VARIABLES) if name in environment]


def allowed(found: list[Candidate], environment: Mapping[str, str]) -> list[Candidate]:
    """Inside an allocation, only its devices. Those of the maker that the environment suggests come first."""
    chosen, refusals = [], []
    makers = [(NVIDIA, _allowed_by_cuda), (AMD, _allowed_by_rocm)]
    names_amd = ROCR_VARIABLE in environment or HIP_VARIABLES[0] in environment
    if names_amd and "CUDA_VISIBLE_DEVICES" not in environment:
        makers.reverse()
    elif not names_amd and is_in_a_job(environment) and any(candidate.vendor == NVIDIA for candidate in found):
        makers.pop()  # ROCm obeys CUDA's variable too, but the scheduler did not mean that
    for vendor, choose in makers:
        try:
            if own := [candidate for candidate in found if candidate.vendor == vendor]:
                chosen += choose(own, environment)
        except Problem as refusal:
            refusals.append(refusal)
    if refusals and not chosen:
        raise refusals[0]
    return chosen


def showing_only(chosen: Sequence[Candidate], environment: Mapping[str, str]) -> dict[str, str]:
    """The environment in which a program finds just these devices, which are one maker's."""
    if chosen[0].vendor == NVIDIA:
        return {**environment, "CUDA_VISIBLE_DEVICES": ",".join(candidate.uuid for candidate in chosen)}
    # ROCm knows a GPU by its serial number, which some cards and older drivers' partitions lack.
    names = (c.uuid if re.fullmatch("GPU-[0-9a-f]{16}", c.uuid) else str(c.runtime_number) for c in chosen)
    kept = {name: value for name, value in environment.items() if name not in (*HIP_VARIABLES, "GPU_DEVICE_ORDINAL")}
    return kept | {ROCR_VARIABLE: ",".join(names)}


def _allowed_by_rocm(found: list[Candidate], environment: Mapping[str, str]) -> list[Candidate]:
    if is_in_a_job(environment) and not limits(environment):
        raise Problem(f"this job was granted no GPU: {ROCR_VARIABLE} is not set")
    nodes = visible(filter(None, (candidate.render_node for candidate in found)), environment)
    if not nodes:
        lists = (
            f"{name}={environment[name]!r:.200}" for name in (ROCR_VARIABLE, *HIP_VARIABLES) if name in environment
        )
        raise Problem(f"{' with '.join(lists)} leaves no GPU that can be read")
    return [candidate for candidate in found if candidate.render_node in nodes]


def _allowed_by_cuda(found: list[Candidate], environment: Mapping[str, str]) -> list[Candidate]:
    listed = environment.get("CUDA_VISIBLE_DEVICES")
    if listed is None:
        if is_in_a_job(environment):
            raise Problem("this job was granted no GPU: CUDA_VISIBLE_DEVICES is not set")
        return found
    names = [name for name in map(str.strip, listed.split(",")) if name]
    in_bus_order = environment.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID" or is_in_a_job(environment)
    if any(map(str.isdecimal, names)) and not in_bus_order and len({c.name for c in found if not c.mig}) > 1:
        raise Problem(
            "with mixed GPU models, the numbers in CUDA_VISIBLE_DEVICES need not be nvidia-smi's: "
            "use UUIDs, or set CUDA_DEVICE_ORDER=PCI_BUS_ID"
        )
    uuids = tuple(name for name in names if name.startswith(("GPU-", "MIG-")))
    chosen = [c for c in found if str(c.gpu) in names or c.uuid.startswith(uuids) or c.card_uuid.startswith(uuids)]
    if not chosen:
        raise Problem(f"CUDA_VISIBLE_DEVICES={listed!r:.200} leaves no GPU that can be read")
    return chosen
