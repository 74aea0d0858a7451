"""gres.conf, which says what Slurm's GPU numbers mean: a GRES index is a position in it."""

import glob
import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from gpuledger.devices.records import AMD, Card, DeviceKey
from gpuledger.jobs import files
from gpuledger.jobs.grants import numbering
from gpuledger.jobs.grants.device_files import DeviceFiles
from gpuledger.jobs.schedulers.slurm_lists import expand

_USUAL_DIRECTORIES = ("/etc/slurm", "/etc/slurm-llnl", "/run/slurm/conf", "/usr/local/etc")
_PLUGIN_DIRECTORIES = ("/usr/lib*/slurm*", "/usr/lib/*-linux-gnu/slurm*", "/usr/local/lib*/slurm")


class Gres(NamedTuple):
    """This node's GPUs."""

    listed: tuple[frozenset[str], ...] = ()
    """The device files of each, in the file's order."""
    autodetect: bool = False
    detectors: tuple[str, ...] = ("nvml",)
    """Which of Slurm's plugins may have found them, the likeliest first. They number the GPUs differently."""

    def numberings(self, cards: Sequence[Card], table: DeviceFiles) -> list[numbering.Numbering]:
        if self.autodetect:
            by_minor = dict(enumerate(numbering.by_minor(cards).values()))
            known = {"nvml": numbering.by_index(cards), "nvidia": by_minor, "rsmi": numbering.by_bus(cards)}
            is_amds = all(card.vendor == AMD for card in cards)
            orders = [known[name] for name in (("rsmi",) if is_amds else self.detectors)]
            managed = self.managed(table)
            return [numbering.among(order, managed) if managed else order for order in orders]
        if listed := {i: device for i, device in enumerate(self._devices(table)) if device}:
            return [listed]
        return [numbering.by_minor(cards), numbering.by_index(cards)]

    def managed(self, table: DeviceFiles) -> frozenset[DeviceKey]:
        """Empty where the file names none. A GPU that it omits is open to every job."""
        return frozenset(filter(None, self._devices(table)))

    def _devices(self, table: DeviceFiles) -> list[DeviceKey | None]:
        """An entry may list more files than the device needs, as an AMD GPU's card node."""
        by_files = {frozenset(f.path for f in way): device for device, ways in table.items() for way in ways}
        return [next((d for needed, d in by_files.items() if needed <= paths), None) for paths in self.listed]


def find(configured: str) -> str | None:
    if configured:
        return configured
    beside_slurm_conf = os.path.dirname(os.environ.get("SLURM_CONF", ""))
    paths = (f"{directory}/gres.conf" for directory in (beside_slurm_conf, *_USUAL_DIRECTORIES) if directory)
    return next(filter(os.path.isfile, paths), None)


def read(path: str | None, node: str) -> Gres:
    listed: list[frozenset[str]] = []
    everywhere = here = None
    for line in _lines(path) if path else ():
        fields = {key.lower(): value.strip('"') for key, value in re.findall(r'(\w+)\s*=\s*("[^"]*"|\S+)', line)}
        if "nodename" in fields and node not in expand(fields["nodename"]):
            continue
        if "autodetect" in fields and "nodename" in fields:
            here = fields["autodetect"]
        elif "autodetect" in fields:
            everywhere = fields["autodetect"]
        if fields.get("name", "").lower() == "gpu":
            listed += (frozenset([file]) for file in expand(fields.get("file", fields.get("files", ""))))
            if "multiplefiles" in fields:
                listed.append(frozenset(expand(fields["multiplefiles"])))
    setting = (here or everywhere or "").lower()
    if setting == "full":  # NVML where Slurm was built with it, and else the kernel module's files
        lacks_nvml = _has_plugin("nvidia") and not _has_plugin("nvml")
        return Gres(tuple(listed), True, ("nvidia", "nvml") if lacks_nvml else ("nvml", "nvidia"))
    return Gres(tuple(listed), True, (setting,)) if setting in ("nvml", "nvidia", "rsmi") else Gres(tuple(listed))


def _has_plugin(name: str) -> bool:
    return any(glob.glob(f"{directory}/gpu_{name}.so") for directory in _PLUGIN_DIRECTORIES)


def _lines(path: str, depth: int = 0) -> list[str]:
    lines = []
    text = re.sub(r"#.*", "", files.read_or_empty(path, 1 << 22))
    for line in re.sub(r"\\\s*\n", " ", text).splitlines():
        include = re.fullmatch(r"\s*include\s+(\S+)\s*", line, re.I)
        if include and depth < 4:
            lines += _lines(os.path.join(os.path.dirname(path), include[1]), depth + 1)
        else:
            lines.append(line)
    return lines
