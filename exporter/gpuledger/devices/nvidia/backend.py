"""NVML behind the `Backend` protocol. None of its handles or errors gets past this module."""

from collections.abc import Callable
from typing import ParamSpec, TypeVar

from gpuledger.devices.backend import Backend, DeviceError, NoDriver, OpenCard
from gpuledger.devices.nvidia import kernel, nvml
from gpuledger.devices.nvidia.card import CardReader
from gpuledger.devices.nvidia.mig import ImpossibleLayout
from gpuledger.devices.nvidia.xids import XidListener
from gpuledger.devices.range_check import RangeCheck
from gpuledger.devices.records import Activity, Reading, Xid

_NO_DRIVER = (nvml.api.NVML_ERROR_LIBRARY_NOT_FOUND, nvml.api.NVML_ERROR_DRIVER_NOT_LOADED)

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def _call(function: Callable[Arguments, Result], *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
    try:
        return function(*args, **kwargs)
    except nvml.DriverError as error:
        raise (NoDriver if error.value in _NO_DRIVER else DeviceError)(nvml.describe(error)) from error
    except (ImpossibleLayout, UnicodeDecodeError) as error:
        raise DeviceError(str(error)) from error


class _Card:
    def __init__(self, reader: CardReader, held: set[str]) -> None:
        self._reader, self._held = reader, held

    def read(self, shared: frozenset[str]) -> Reading:
        return _call(self._reader.read, shared, self._held)

    def read_deferring(self, shared: frozenset[str]) -> Reading:
        return _call(self._reader.read, shared, self._held, may_defer=True)

    def settle(self) -> list[Activity]:
        return _call(self._reader.settle)


class NvidiaBackend:
    def __init__(self, check: RangeCheck, with_extras: bool) -> None:
        self._check, self._with_extras = check, with_extras
        self._xids: XidListener | None = None
        self._procfs, self._sysfs = "/proc", "/sys"
        self._held: set[str] = set()
        self._count = 0
        self._on_the_bus: set[str] = set()

    def use_roots(self, procfs: str, sysfs: str) -> None:
        self._procfs, self._sysfs = procfs, sysfs

    def note_held(self, uuids: frozenset[str]) -> None:
        self._held &= uuids
        self._held |= uuids

    def has_new_cards(self) -> bool:
        """The library's count may stay as it was when it started, and a container may hide the kernel's."""
        before, self._on_the_bus = self._on_the_bus, kernel.cards(self._procfs)
        if not self._on_the_bus <= before:
            return True
        return bool(self._count and _call(nvml.api.nvmlDeviceGetCount) > self._count)

    def start(self) -> int:
        try:
            _call(nvml.start)
        except NoDriver as error:
            if kernel.cards(self._procfs) or kernel.has_accelerator(self._sysfs):
                raise DeviceError(str(error)) from error  # another maker's cards must not hide this
            raise
        finally:
            self._on_the_bus = kernel.cards(self._procfs)
        self._count = int(_call(nvml.api.nvmlDeviceGetCount))
        self._xids = self._xids or _call(XidListener, self._check)
        return self._count

    def open_card(self, index: int) -> OpenCard:
        assert self._xids
        return _Card(_call(CardReader, index, self._check, self._xids, self._with_extras, self._procfs), self._held)

    def take_faults(self) -> tuple[Xid, ...]:
        return self._xids.drain() if self._xids else ()


def create(check: RangeCheck, with_extras: bool) -> Backend:
    return NvidiaBackend(check, with_extras)
