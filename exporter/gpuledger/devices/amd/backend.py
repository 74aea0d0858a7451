"""The amdgpu driver's files behind the `Backend` protocol."""

import threading

from gpuledger.devices.amd import topology
from gpuledger.devices.amd.card import CardReader
from gpuledger.devices.amd.processes import ProcessList
from gpuledger.devices.amd.sysfs import Sysfs
from gpuledger.devices.amd.topology import Topology
from gpuledger.devices.backend import Backend, DeviceError, NoDriver, OpenCard
from gpuledger.devices.blind_spots import HIDDEN_RENDER_NODES
from gpuledger.devices.range_check import RangeCheck
from gpuledger.devices.records import Reading, Xid

_RETRY_EVERY, _CHECK_EVERY = 10, 300
"""Samples between readings of an unchanged topology, while a part of it cannot be read and otherwise."""


class AmdBackend:
    def __init__(self, check: RangeCheck, with_extras: bool, sysfs: Sysfs) -> None:
        self._check, self._with_extras, self._sysfs = check, with_extras, sysfs
        self._processes = ProcessList(sysfs, check)
        self._topology = Topology({})
        self._version: object = None
        self._addresses: list[str] = []
        self._readers: dict[int, CardReader] = {}
        self._held: frozenset[str] = frozenset()
        self._lock = threading.Lock()
        self._read_in_this_sample: set[int] = set()
        self._samples = 0

    def use_roots(self, procfs: str, sysfs: str) -> None:
        self._sysfs.root = sysfs

    def note_held(self, uuids: frozenset[str]) -> None:
        self._held = uuids

    def has_new_cards(self) -> bool:
        if not self._addresses:
            self._follow_topology()
        return not self._topology.cards.keys() <= set(self._addresses)

    def start(self) -> int:
        self._version = None
        self._follow_topology()
        listed, on_the_bus = self._topology.cards, topology.instinct_cards(self._sysfs)
        if listed:
            # A card that the driver failed to bring up counts as unreadable. One that is hidden is not ours.
            self._addresses = sorted({*listed, *(on_the_bus if self._topology.is_complete else ())})
            return len(self._addresses)
        if not on_the_bus:
            raise NoDriver
        if self._topology.is_complete:
            raise DeviceError("there are AMD Instinct cards, but the amdgpu driver lists none")
        raise DeviceError("the AMD cards are hidden from this process, which may not open their render nodes")

    def open_card(self, index: int) -> OpenCard:
        return _Card(self, index)

    def take_faults(self) -> tuple[Xid, ...]:
        """The driver tells of events only through /dev/kfd, and whoever has that open blocks repartitioning."""
        return ()

    def read(self, index: int) -> Reading:
        self._begin(index)
        address = self._addresses[index]
        if not (nodes := self._topology.cards.get(address)):
            raise DeviceError(f"the amdgpu driver does not list {address}")
        # After an error the card is described afresh.
        if (reader := self._readers.pop(index, None)) is None or reader.nodes != nodes:
            reader = CardReader(self._sysfs, index, address, nodes, self._check, self._processes)
        reading = reader.read(reader.card.uuid in self._held)
        self._readers[index] = reader
        if self._with_extras:
            cores = nodes[0].cores * (reading.card.slices or 1)
            reading = reading._replace(extras={"cores": cores, "max_sm_megahertz": nodes[0].megahertz})
        if not self._topology.is_complete:
            reading = reading._replace(blind_spots=(*reading.blind_spots, HIDDEN_RENDER_NODES))
        return reading

    def _begin(self, index: int) -> None:
        """What all cards share is read once for each sample. A card that comes again begins the next."""
        with self._lock:
            if index in self._read_in_this_sample or not self._read_in_this_sample:
                self._read_in_this_sample.clear()
                self._follow_topology()
                self._processes.refresh()
            self._read_in_this_sample.add(index)

    def _follow_topology(self) -> None:
        self._samples += 1
        version = topology.version(self._sysfs)
        every = _CHECK_EVERY if self._topology.is_complete else _RETRY_EVERY
        if version != self._version or self._samples % every == 0:
            self._version, self._topology = version, topology.read(self._sysfs)


class _Card:
    def __init__(self, backend: AmdBackend, index: int) -> None:
        self._backend, self._index = backend, index

    def read(self, shared: frozenset[str]) -> Reading:
        """The driver has no figure for each process, so a shared card is read like any other."""
        return self._backend.read(self._index)


def create(check: RangeCheck, with_extras: bool) -> Backend:
    return AmdBackend(check, with_extras, Sysfs("/sys"))
