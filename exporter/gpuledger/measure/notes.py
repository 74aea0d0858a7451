"""What a reader must know of how the figures came about."""

from collections.abc import Callable, Iterator, Mapping

from gpuledger.common.text import listed
from gpuledger.devices.records import DeviceKey
from gpuledger.devices.wording import with_part
from gpuledger.measure.attribution import DeviceRecord, Whose

Devices = Mapping[DeviceKey, DeviceRecord]


def on_gpus(devices: Devices, driver_error: str) -> Iterator[tuple[str, str]]:
    """Each note's kind and text."""

    def names(test: Callable[[DeviceRecord], bool]) -> str:
        return listed([with_part(f"GPU {r.gpu}", mig) for (_, mig), r in devices.items() if test(r)])

    if not devices:
        yield "no_gpu", f"No GPU could be read: {driver_error}."
        return
    if driver_error:
        yield "driver_error", f"Some readings are missing: {driver_error}."
    if mixed := names(lambda r: r.is_mixed):
        yield (
            "mixed",
            f"Its work on {mixed} cannot be told from that of others there, so the figures may include theirs.",
        )
    if presumed := names(lambda r: Whose.PRESUMED in r.seen and not r.is_mixed):
        yield (
            "presumed",
            f"The driver did not show whose work ran on {presumed}, as is usual in a container. "
            "It began while the program ran and is counted as its own, but cannot be told from another's.",
        )
    if shared := names(lambda r: r.was_used and Whose.OTHERS in r.seen and not r.is_mixed):
        yield "shared", f"Other programs used {shared} too. Their busy time is left out."
    if not any(record.was_used for record in devices.values()):
        yield "no_gpu_used", "None of its processes was seen on a GPU."
        if others := names(lambda r: r.is_visible and Whose.OTHERS in r.seen):
            yield (
                "others",
                f"Other programs' work on {others} is left out. "
                "If the command starts its work through srun, ssh or docker, put measure after that.",
            )
