"""Builds the fake library, and writes the scenario that it plays."""

import importlib.metadata
import itertools
import os
import shutil
import subprocess
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

GIB = 1 << 30
HANG, CRASH = -1, -2
NOT_SUPPORTED, NOT_FOUND, DRIVER_NOT_LOADED, LOST, MISMATCH, UNKNOWN = 3, 6, 9, 15, 18, 999
NO_PERMISSION = 4
XID_EVENT, UNAVAILABLE_EVENT, RECOVERY_EVENT = 0x8, 0x4000, 0x8000
ENGINES = {"encoder": 3, "decoder": 4, "jpeg": 8, "optical_flow": 9}
"""The types of their samples."""
REAL_MICROSECONDS = {
    "nvmlDeviceGetTotalEnergyConsumption": 2600,
    "nvmlDeviceGetSamples": 1500,
    "nvmlDeviceGetProcessUtilization": 1700,
    "nvmlDeviceGetProcessesUtilizationInfo": 1700,
    "memory_temperature": 1200,
    **{f"nvmlDeviceGet{kind}RunningProcesses_v3": 200 for kind in ("Compute", "Graphics", "MPSCompute")},
}
"""Published for an RTX 5090 under driver 610. The second call for processes' use is assumed to cost as the first."""


def build(directory, *flags):
    """-DOLD_DRIVER lacks the newer calls, and -DLONG_ROWS has the process rows of drivers 535.43 to 535.86."""
    header = next(file for file in importlib.metadata.files("nvidia-nvml-dev") if file.name == "nvml.h")
    directory.mkdir(parents=True, exist_ok=True)
    options = ["-shared", "-fPIC", "-O2", "-Wall", "-Werror", "-Wno-deprecated-declarations", "-pthread", *flags]
    source, library = Path(__file__).with_name("nvml.c"), directory / "libnvidia-ml.so.1"
    subprocess.run(["cc", *options, "-I", header.locate().parent, source, "-o", library], check=True)
    return directory


def _now():
    return time.time_ns() // 1000


class Device:
    """`values` holds the scenario's keys: a tuple is one line of several words, a list is several lines."""

    def __init__(self, handle, values):
        self.handle, self.values, self.instances = handle, values, []

    @property
    def uuid(self):
        return self.values["uuid"]

    def load(self, percent, period=0, on=0, engine=None):
        key = f"load.{ENGINES[engine]}" if engine else "load"
        self.values[key] = [*self.values.get(key, [])[-20:], (_now(), percent, int(period * 1e6), int(on * 1e6))]

    def stamp_from_boot(self):
        """Samples and processes' use, as on a GB10."""
        self.values["stamps_from"] = _now() - time.monotonic_ns() // 1000 - 60 * 10**6

    def draw(self, watts):
        if "energy" in self.values:
            millijoules, since = self.values["energy"]
            self.values["energy"] = (millijoules + self.values["milliwatts"] * (_now() - since) // 10**6, _now())
        self.values["milliwatts"] = round(watts * 1000)

    def start(self, pid, memory=GIB, kind="compute", use=None, thread=None, **engines):
        """Some drivers list the `thread` that opened them. `engines` are percentages, as `use` is of kernels."""
        self.values.setdefault(kind, []).append((thread or pid, memory))
        if use is not None or engines:
            self.values.setdefault("use", []).append((pid, use or 0, *(engines.get(name, 0) for name in ENGINES)))

    def end(self, pid):
        for kind in ("compute", "graphics", "mps", "use"):
            self.values[kind] = [row for row in self.values.get(kind, []) if row[0] != pid]

    def fail(self, code, function="*"):
        self.values.setdefault("fault", []).append((code, function))

    def mend(self):
        self.values.pop("fault", None)

    def xid(self, code, instance_id=0, event=XID_EVENT):
        earlier = self.values.setdefault("xid", [])
        earlier.append((max(_now(), earlier[-1][0] + 1 if earlier else 0), code, instance_id, event))

    def break_down(self, code, channels=0):
        """Xid 79, 119 or 120, as the kernel announces them. The last is only ever an error of each open channel."""
        if code != 120:
            self.xid(0, event=UNAVAILABLE_EVENT)
        for _ in range(channels if code != 119 else 0):
            self.xid(code)
        if code == 79:
            self.fail(LOST)

    def monitor(self, any=0, sm=0, tensor=0, dram=0):
        """Percentages, as the GPM of a Hopper card gives them."""
        self.values |= {"has_gpm": 1, "gpm.1": any, "gpm.2": sm, "gpm.5": tensor, "gpm.10": dram}

    def report_health(self):
        """Every health reading of a sound card, and its traffic counters."""
        self.values |= {"throttle": 0, "ecc.0": (0, 0), "ecc.1": (0, 0), "remapped": (0, 0, 0, 0), "field.82": 40}
        self.values |= {"link_width": 16, "max_link_width": 16}
        self.values |= {f"field.{id_}": 0 for id_ in (29, 30, 31, 74, 94, 138, 139, 197, 198, 230, 269, 270, 271)}

    def lack(self, *keys):
        for key in keys:
            del self.values[key]

    def lines(self):
        for key, value in self.values.items():
            for row in value if isinstance(value, list) else [value]:
                if row is not None:
                    yield f"{self.handle} {key} {' '.join(map(str, row)) if isinstance(row, tuple) else row}\n"


class Driver(Device):
    def __init__(self, library, directory):
        self.library, self.path = library, directory / "scenario"
        self.marker, self._calls = directory / "nvidiactl", directory / "calls"
        super().__init__(0, {"driver": "590.48.01", "marker": self.marker})
        self.cards = []
        self._handles = itertools.count(1)
        self.marker.touch()
        self._calls.write_bytes(bytes(8))
        self._calls.chmod(0o666)
        self.save()

    @property
    def environment(self):
        return {
            "LD_LIBRARY_PATH": str(self.library),
            "FAKE_NVML_SCENARIO": str(self.path),
            "FAKE_NVML_CALLS": str(self._calls),
        }

    @property
    def calls(self):
        return int.from_bytes(self._calls.read_bytes(), "little")

    def cost_as_real(self):
        self.values["cost"] = [(microseconds, name) for name, microseconds in REAL_MICROSECONDS.items()]

    def trace(self):
        """Starts to count calls. The result gives the counts since, by function, for one device or all."""
        path = self.values["trace"] = self.path.with_name("trace")
        path.write_text("")
        self.save()

        def counts(device=None):
            calls = (line.split() for line in path.read_text().splitlines())
            return Counter(name for handle, name in calls if device is None or int(handle) == device.handle)

        return counts

    def show_in(self, procfs):
        """Writes the kernel module's own list of cards and MIG instances."""
        root = procfs / "driver/nvidia"
        shutil.rmtree(root, ignore_errors=True)
        for card in self.cards:
            minor, directory = card.values["minor"], root / "gpus" / card.values["bus_id"][4:].lower()
            directory.mkdir(parents=True)
            (directory / "information").write_text(f"Model: \t\t {card.values['name']}\nDevice Minor: \t {minor}\n")
            (root / f"capabilities/gpu{minor}/mig").mkdir(parents=True)
            for instance in card.instances:
                (root / f"capabilities/gpu{minor}/mig/gi{instance.values['instance_id']}/ci0").mkdir(parents=True)

    def add_bare_card(self, values):
        self.cards.append(Device(next(self._handles), values))
        return self.cards[-1]

    def add_card(self, minor=None):
        index = len(self.cards)
        return self.add_bare_card(
            {
                "uuid": f"GPU-{index + 10:x}{'0' * 7}-1111-2222-3333-{index:012}",
                "name": "Fake A100",
                "minor": index if minor is None else minor,
                "bus_id": f"00000000:{index + 1:02X}:00.0",
                "memory": (80 * GIB, 0, GIB // 2),
                "load": [(0, 0)],
                "milliwatts": 60_000,
                "limit_milliwatts": 400_000,
                "energy": (10**9, _now()),
                "celsius.0": 35,
                "fan": 30,
                "megahertz.0": 1410,
                "megahertz.1": 1410,
                "megahertz.2": 1593,
            }
        )

    def partition(self, card, slices_by_id):
        card.values |= {"mig_mode": (1, 1), "max_slices": 7, "load": []}
        card.instances = []
        for instance_id, slices in slices_by_id.items():
            handle = next(self._handles)
            values = {
                "uuid": f"MIG-{handle:08x}-1111-2222-3333-444444444444",
                "name": f"{card.values['name']} MIG {slices}g.{10 * slices}gb",
                "instance_id": instance_id,
                "compute_id": 0,
                "slices": slices,
                "memory": (10 * slices * GIB, 0, 0),
            }
            card.instances.append(Device(handle, values))
        return card.instances

    @contextmanager
    def changing(self):
        yield
        self.save()

    def save(self):
        lines = [*self.lines(), f"0 count {len(self.cards)}\n"]
        for index, card in enumerate(self.cards):
            lines += [f"0 card.{index} {card.handle}\n", f"{card.handle} index {index}\n", *card.lines()]
            for position, instance in enumerate(card.instances):
                lines += [f"{card.handle} instance.{position} {instance.handle}\n", *instance.lines()]
        draft = self.path.with_suffix(".new")
        draft.write_text("".join(lines), errors="surrogateescape")
        os.utime(draft, ns=(time.time_ns(),) * 2)  # file times are coarser than two saves in a row
        draft.replace(self.path)
