"""What the rest of the daemon knows of the GPUs. None always means "no reading", never zero."""

from typing import Any, NamedTuple

from gpuledger.devices.blind_spots import HIDDEN_INSTANCES, HIDDEN_RENDER_NODES
from gpuledger.devices.sensors import SensorValues

NVIDIA, AMD = "nvidia", "amd"

DeviceKey = tuple[str, str]
"""What a job can hold: a card's UUID, and an instance's id or "" for the whole card."""


class Instance(NamedTuple):
    """An AMD card's partition, or a MIG GPU instance, whose compute instances share its counters and so are one."""

    id: str
    slices: int
    profile: str = ""
    memory_bytes: int | None = None
    uuids: tuple[str, ...] = ()
    compute_ids: tuple[int, ...] = ()
    minor: int | None = None
    """Of a partition's render node."""
    kfd_node: int | None = None
    platform_device: str = ""


class Card(NamedTuple):
    uuid: str
    gpu: int
    """The driver's index. Other makers' cards are numbered after NVIDIA's."""
    minor: int | None = None
    model: str = ""
    driver: str = ""
    bus_id: str = ""
    memory_bytes: int | None = None
    slices: int = 0
    """The card's compute slices in MIG mode, or the partitions of its mode. 0 for a whole card."""
    instances: tuple[Instance, ...] = ()
    power_limit_watts: float | None = None
    """As it was when the card was opened."""
    vendor: str = NVIDIA
    kfd_node: int | None = None
    """An AMD GPU's place in its driver's topology, by which ROCm numbers the GPUs."""

    def devices(self) -> list[DeviceKey]:
        if self.slices:
            return [(self.uuid, instance.id) for instance in self.instances]
        return [(self.uuid, "")]

    def as_plain(self) -> dict[str, Any]:
        """For JSON."""
        return self._asdict() | {"instances": [instance._asdict() for instance in self.instances]}

    @classmethod
    def from_plain(cls, fields: dict[str, Any]) -> "Card":
        instances = tuple(
            Instance(**i | {"uuids": tuple(i["uuids"]), "compute_ids": tuple(i["compute_ids"])})
            for i in fields["instances"]
        )
        return cls(**fields)._replace(instances=instances)


class Process(NamedTuple):
    pid: int
    memory_bytes: int | None = None
    compute: bool = True
    use: float | None = None
    """Its share of the interval at work, on its busiest engine. Read only on a card that is shared or has a display."""


class Activity(NamedTuple):
    """What one device did since the last reading."""

    busy: float | None = None
    processes: tuple[Process, ...] | None = None
    sm_active: float | None = None
    memory_active: float | None = None
    engine_busy: float | None = None
    """The busiest of the engines that run no kernels: video encoder, decoder, JPEG and optical flow.

    It may be left unread while the device is not in use, or while its one job's kernels show that job to be at work.
    """
    tensor_active: float | None = None


def busiest(*shares: float | None) -> float | None:
    """Of those that were read."""
    return max((share for share in shares if share is not None), default=None)


class Reading(NamedTuple):
    card: Card
    activity: dict[str, Activity]
    """By MIG instance id, or "" for the whole card."""
    fast_values: SensorValues
    power_watts: float | None = None
    energy_millijoules: int | None = None
    """The driver's counter, which a back end may carry on by the power between two readings of it."""
    faulty: bool = False
    totals: SensorValues = {}  # noqa: RUF012
    """The driver's own running totals, which may restart with it."""
    extras: dict[str, float | str] = {}  # noqa: RUF012
    """What only Ganglia, other exporters' names and `gpuledger run` need."""
    slow_values: SensorValues = {}  # noqa: RUF012
    """Kept apart as one object while none of them changes, so that it is not sent again."""
    blind_spots: tuple[str, ...] = ()
    """What the driver hides of this card."""

    @property
    def shows_all_instances(self) -> bool:
        """If not, the slices that no instance accounts for may be in use."""
        return HIDDEN_INSTANCES not in self.blind_spots and HIDDEN_RENDER_NODES not in self.blind_spots

    @property
    def values(self) -> SensorValues:
        return self.slow_values | self.fast_values


class Xid(NamedTuple):
    uuid: str
    code: int
    mig: str = ""


class DeviceSample(NamedTuple):
    """All cards, each read once."""

    readings: tuple[Reading, ...] = ()
    unreadable: tuple[int, ...] = ()
    """Indices that the driver counts but that gave no reading."""
    error: str = ""
    dropped: tuple[str, ...] = ()
    """The name of each impossible value that was thrown away."""
    xids: tuple[Xid, ...] = ()
    opening: tuple[int, ...] = ()
    """Those of the unreadable indices that the driver is still bringing up."""
    has_new_cards: bool = False
    """A card has come that only a new process can open."""
    blind_spots: tuple[str, ...] = ()
    """Those of the readings, and of the node as a whole."""

    def is_news_after(self, before: "DeviceSample") -> bool:
        """Something is wrong or cannot be seen, or a card or a process has come, gone or changed."""
        if self.error or self.xids or self.has_new_cards or len(self.readings) != len(before.readings):
            return True
        for reading, earlier in zip(self.readings, before.readings, strict=True):
            if reading.card != earlier.card:
                return True
            for mig, activity in reading.activity.items():
                now, then = activity.processes, earlier.activity[mig].processes
                if now is None or then is None or (now != then and [p.pid for p in now] != [p.pid for p in then]):
                    return True
        return False
