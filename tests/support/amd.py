"""A made-up sysfs with AMD cards, as plain files. A thread plays the firmware, and keeps their tables current."""

import re
import shutil
import tarfile
import threading
import time
from pathlib import Path

from tests.support.amd_tables import encode
from tests.support.node import Node

MI210, MI250, MI300A, MI300X, MI355X, RADEON = 0x740F, 0x740C, 0x74A0, 0x74A1, 0x75A3, 0x7480
CPX_BYTES, IDLE_BYTES = 25_767_706_624, 299_544_576
_TARGETS = {MI210: 90010, MI250: 90010, MI300A: 90402, MI300X: 90402, MI355X: 90500, RADEON: 110002}
_MODES = {1: "SPX", 2: "DPX", 3: "TPX", 4: "QPX", 6: "CPX", 8: "CPX"}


class AmdCard:
    """`load` has a percentage for each compute die. `fixed` overrides fields of the table."""

    def __init__(self, tree, address, device_id, unique_id, dies, partitions):
        self.address, self.path = address, tree.root / "bus/pci/devices" / address
        self.uuid, self.partitions = f"GPU-{unique_id:016x}", partitions
        self.version, self.watts = (3, 90) if dies == 1 else (8, 140)
        self.load, self.throttled, self.fixed = [0] * dies, [0] * 5, {}
        self.gpu_ids, self.minors = [], []
        self.has_firmware = True
        self._ticks, self._energy, self._sums, self._throttled = 0, 0, [0] * dies, [0] * 5
        uevent = f"DRIVER=amdgpu\nPCI_ID=1002:{device_id:04X}\nPCI_SLOT_NAME={address}"
        files = {"uevent": uevent, "unique_id": f"{unique_id:016x}", "power/runtime_status": "active"}
        files |= {"mem_info_vram_total": 8 * CPX_BYTES if dies > 1 else 64 << 30, "mem_info_vram_used": IDLE_BYTES}
        errors = "ras/aca_{}" if dies > 1 else "ras/{}_err_count"
        files |= {errors.format("umc"): "ue: 0\nce: 0\nde: 0", errors.format("gfx"): "ue: 0\nce: 0"}
        files |= {"hwmon/hwmon3/power1_cap": 750_000_000, "hwmon/hwmon3/freq1_input": 2_100_000_000}
        if dies > 1:
            files |= {"current_compute_partition": _MODES[partitions], "current_memory_partition": "NPS1"}
        for name, value in files.items():
            self.write(name, value)
        self.advance(0)

    def write(self, name, value):
        if isinstance(value, bytes):
            (self.path / "draft").write_bytes(value)
            (self.path / "draft").replace(self.path / name)
        else:
            Node.write(self.path / name, f"{value}\n")

    def set_table(self, data):
        self.has_firmware = False
        self.write("gpu_metrics", data)

    def advance(self, ticks):
        """Its own spot values are half of the load, so that a test can tell them from the sums."""
        self._ticks += ticks
        self._energy += self.watts * ticks * 65_536 / 1000
        self._sums = [total + ticks * load for total, load in zip(self._sums, self.load, strict=True)]
        self._throttled = [total + ticks * part for total, part in zip(self._throttled, self.throttled, strict=True)]
        busy_sum = sum(self._sums) // len(self._sums)
        values = {"ticks": self._ticks + 5000, "nanoseconds": (self._ticks + 5000) * 10**6, "watts": self.watts}
        values |= {"energy": self.watts and (1 << 40) + round(self._energy), "celsius": 44, "memory_celsius": 53}
        values |= {"busy": sum(self.load) // len(self.load) // 2, "busy_sum": busy_sum, "mask": 0}
        values |= {"memory_busy": 0, "memory_sum": busy_sum // 4, "throttled": [round(t) for t in self._throttled]}
        values |= {"sums": self._sums, "percents": [load // 2 for load in self.load]}
        if self.has_firmware:
            self.write("gpu_metrics", encode(self.version, self.partitions, **values | self.fixed))


class AmdTree:
    def __init__(self, directory):
        self.root = Path(directory) / "sys"
        self.topology, self.processes = self.root / "class/kfd/kfd/topology", self.root / "class/kfd/kfd/proc"
        self.root.mkdir()
        self.cards = []
        self._generation = 0
        self._stop, self._firmware = threading.Event(), None

    def add_card(self, bus, device_id=MI210, partitions=1, unique_id=None):
        dies = {MI300A: 6, MI300X: 8, MI355X: 8}.get(device_id, 1)
        card = AmdCard(self, f"0000:{bus:02x}:00.0", device_id, unique_id or 0xABC000 + bus, dies, partitions)
        first_minor = 128 + sum(8 if len(other.load) > 1 else 1 for other in self.cards)
        for partition in range(partitions):
            about = {"simd_count": 152 * dies // partitions, "gfx_target_version": _TARGETS[device_id]}
            about |= {"device_id": device_id, "location_id": bus << 8 | partition, "domain": 0}
            about |= {"drm_render_minor": first_minor + partition, "max_engine_clk_fcompute": 2100}
            about |= {"unique_id": int(card.uuid[4:], 16) + (partition + 1 << 32) * (partitions > 1)}
            about |= {"num_xcc": dies // partitions}
            number = 1 + sum(len(other.minors) for other in (*self.cards, card))
            self._add_node(card, number, "".join(f"{name} {value}\n" for name, value in about.items()))
        Node.write(self.topology / "nodes/0/gpu_id", "0\n")
        self._added(card)
        return card

    def add_recorded(self, archive):
        """The recordings have each node's properties, and nothing else. `cards` is then in the order of the bus."""
        with tarfile.open(archive) as tar:
            names = (name for name in tar.getnames() if re.fullmatch(r"nodes/\d+/properties", name))
            texts = {int(name.split("/")[1]): tar.extractfile(name).read().decode() for name in names}
        cards = {}
        for number, text in sorted(texts.items()):
            about = {name: int(value) for name, value in map(str.split, text.splitlines())}
            if not about["simd_count"]:
                Node.write(self.topology / f"nodes/{number}/gpu_id", "0\n")
                continue
            bus, dies = about["location_id"] >> 8, 8 if about["device_id"] == MI300X else 1
            if bus not in cards:
                cards[bus] = AmdCard(self, f"0000:{bus:02x}:00.0", about["device_id"], about["unique_id"], dies, dies)
            self._add_node(cards[bus], number, text)
        for _, card in sorted(cards.items()):
            self._added(card)

    def _add_node(self, card, number, properties):
        minor, node = int(re.search(r"drm_render_minor (\d+)", properties)[1]), self.topology / f"nodes/{number}"
        if card.minors:
            (self.root / f"devices/platform/amdgpu_xcp_{minor - 129}/drm/renderD{minor}").mkdir(0o755, True, True)
        card.gpu_ids.append(1000 + 10 * minor + card.partitions)
        card.minors.append(minor)
        Node.write(node / "properties", properties)
        Node.write(node / "mem_banks/0/properties", f"heap_type 1\nsize_in_bytes {8 * CPX_BYTES // card.partitions}\n")
        Node.write(node / "gpu_id", f"{card.gpu_ids[-1]}\n")

    def _added(self, card):
        self.processes.mkdir(parents=True, exist_ok=True)
        self.cards.append(card)
        self._generation += 1
        Node.write(self.topology / "generation_id", f"{self._generation}\n")

    def remove_cards(self):
        shutil.rmtree(self.topology / "nodes")
        self.cards = []

    def start(self, pid, memory, queues=None, visible=None):
        """`memory` has bytes by `gpu_id`. It has a queue on each of those, and a file for each `visible` GPU."""
        draft = self.root / f"draft-{pid}"
        (draft / "queues").mkdir(parents=True)
        for gpu_id in (gpu for card in self.cards for gpu in card.gpu_ids) if visible is None else visible:
            (draft / f"vram_{gpu_id}").write_text(f"{memory.get(gpu_id, 0)}\n")
        for number, gpu_id in enumerate(memory if queues is None else queues):
            Node.write(draft / f"queues/{number}/gpuid", str(gpu_id))
        draft.rename(self.processes / str(pid))

    def end(self, pid):
        (self.processes / str(pid)).rename(self.root / f"ended-{pid}")

    def advance(self, ticks):
        for card in self.cards:
            card.advance(ticks)

    def run(self, pause=0.02):
        """From now on the tables follow the clock."""

        def keep_time():
            began, done = time.monotonic(), 0
            while not self._stop.wait(pause):
                due = round(1000 * (time.monotonic() - began))
                self.advance(due - done)
                done = due

        self._firmware = threading.Thread(target=keep_time, daemon=True)
        self._firmware.start()
        return self

    def close(self):
        self._stop.set()
        if self._firmware:
            self._firmware.join()
