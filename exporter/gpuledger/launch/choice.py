"""Which devices a program may have, and in what order of preference."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from gpuledger.common.errors import Problem
from gpuledger.devices.records import DeviceSample, Reading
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


PREFERENCES: dict[str, Callable[[Candidate], tuple[float, ...]]] = {
    "fastest": lambda c: (-c.speed, -c.watts, -c.total_bytes),
    "energy": lambda c: (c.watts / c.speed if c.speed else 0, c.watts),
    "smallest": lambda c: (c.total_bytes, c.speed, c.watts),
}


def candidates(survey: DeviceSample) -> list[Candidate]:
    found = [candidate for reading in survey.readings for candidate in _of_card(reading)]
    # Speeds rank only if every card has one; the power limit then stands in.
    return found if all(candidate.speed for candidate in found) else [c._replace(speed=0) for c in found]


def _of_card(reading: Reading) -> Iterator[Candidate]:
    card, values = reading.card, reading.values
    speed = float(reading.extras.get("cores", 0)) * float(reading.extras.get("max_sm_megahertz", 0))
    parts = [(i.uuids[0], i.id, f"{card.model} {i.profile}", i.slices / card.slices) for i in card.instances if i.uuids]
    for uuid, mig, name, share in parts if card.slices else [(card.uuid, "", card.model, 1.0)]:
        total = values.get((Sensor.INSTANCE_MEMORY_TOTAL, mig) if mig else (Sensor.MEMORY_TOTAL,), 0)
        used = values.get((Sensor.INSTANCE_MEMORY_USED, mig) if mig else (Sensor.MEMORY_USED,), 0)
        working = any(process.compute for process in reading.activity[mig].processes or ())
        is_free = not (working or reading.faulty or used > _MOST_FILLED_IF_FREE * total)
        watts = share * (card.power_limit_watts or 0)
        yield Candidate(uuid, card.uuid, mig, card.gpu, name, total - used, total, share * speed, watts, is_free)


def is_in_a_job(environment: Mapping[str, str]) -> bool:
    return any(name in environment for name in _JOB_VARIABLES)


def allowed(found: list[Candidate], environment: Mapping[str, str]) -> list[Candidate]:
    """Inside an allocation, only its devices."""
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
