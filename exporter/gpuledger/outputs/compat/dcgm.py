"""The names of dcgm-exporter 4."""

from collections.abc import Iterator
from typing import NamedTuple

from gpuledger.devices.records import AMD
from gpuledger.outputs.card_values import MIB, card_values, key
from gpuledger.outputs.families import Family
from gpuledger.outputs.samples import MetricSample
from gpuledger.outputs.snapshot import Snapshot


class _Field(NamedTuple):
    of_card: str
    factor: float
    unit: str
    of_instance: str = ""
    """Under MIG this stands in for the card's figure. All others are given once for the card."""
    kind: str = "gauge"


PREFIX = "DCGM_FI_"
_FIELDS = {
    "DEV_SM_CLOCK": _Field("gpu_clock_hertz sm", 1e-6, "MHz"),
    "DEV_MEM_CLOCK": _Field("gpu_clock_hertz memory", 1e-6, "MHz"),
    "DEV_GPU_TEMP": _Field("gpu_temperature_celsius", 1, "degrees Celsius"),
    "DEV_MEMORY_TEMP": _Field("gpu_memory_temperature_celsius", 1, "degrees Celsius"),
    "DEV_POWER_USAGE": _Field("gpu_power_watts", 1, "W"),
    "DEV_TOTAL_ENERGY_CONSUMPTION": _Field("gpu_energy_joules_total", 1000, "mJ", kind="counter"),
    "DEV_GPU_UTIL": _Field("gpu_utilization_ratio", 100, "percent"),
    "DEV_MEM_COPY_UTIL": _Field("gpu_memory_bandwidth_utilization_ratio", 100, "percent"),
    "DEV_ENC_UTIL": _Field("encoder_percent", 1, "percent"),
    "DEV_DEC_UTIL": _Field("decoder_percent", 1, "percent"),
    "DEV_FB_USED": _Field("gpu_memory_used_bytes", 1 / MIB, "MiB", "mig_memory_used_bytes"),
    "DEV_FB_FREE": _Field("gpu_memory_free_bytes", 1 / MIB, "MiB", "mig_memory_free_bytes"),
    "DEV_FB_RESERVED": _Field("gpu_memory_reserved_bytes", 1 / MIB, "MiB"),
    "DEV_XID_ERRORS": _Field("last_xid", 1, "the last code, or 0"),
    "DEV_PCIE_REPLAY_COUNTER": _Field("gpu_pcie_replays_total", 1, "packets", kind="counter"),
    "DEV_CORRECTABLE_REMAPPED_ROWS": _Field("gpu_remapped_rows corrected", 1, "rows", kind="counter"),
    "DEV_UNCORRECTABLE_REMAPPED_ROWS": _Field("gpu_remapped_rows uncorrected", 1, "rows", kind="counter"),
    "DEV_ROW_REMAP_FAILURE": _Field("gpu_row_remap_failed", 1, "0 or 1"),
    "PROF_GR_ENGINE_ACTIVE": _Field("gpu_utilization_ratio", 1, "0 to 1", "mig_utilization_ratio"),
    "PROF_SM_ACTIVE": _Field("gpu_sm_active_ratio", 1, "0 to 1", "mig_sm_active_ratio"),
    "PROF_PIPE_TENSOR_ACTIVE": _Field("gpu_tensor_active_ratio", 1, "0 to 1", "mig_tensor_active_ratio"),
    "PROF_DRAM_ACTIVE": _Field("gpu_dram_active_ratio", 1, "0 to 1", "mig_dram_active_ratio"),
    "PROF_PCIE_TX_BYTES": _Field("gpu_pcie_bytes_per_second transmit", 1, "bytes a second"),
    "PROF_PCIE_RX_BYTES": _Field("gpu_pcie_bytes_per_second receive", 1, "bytes a second"),
}
_LABELS = ("gpu", "UUID", "pci_bus_id", "device", "modelName", "Hostname", "hostname", "DCGM_FI_DRIVER_VERSION")
FAMILIES = {
    name: Family((*_LABELS, "GPU_I_PROFILE", "GPU_I_ID", "hpc_job"), f"{field.of_card}: {field.unit}.", field.kind)
    for name, field in _FIELDS.items()
}


def samples(snapshot: Snapshot) -> Iterator[MetricSample]:
    sole_jobs = {device: next(iter(held))[0] for device, held in snapshot.holders().items() if len(held) == 1}
    for uuid, reading in snapshot.readings.items():
        card, found = snapshot.accounts.gpus[uuid].card, card_values(snapshot, reading)
        node = snapshot.node
        device = f"renderD{card.minor}" if card.vendor == AMD else f"nvidia{card.gpu}"
        labels = (str(card.gpu), uuid, card.bus_id, device, card.model, node, node, card.driver)
        for name, field in _FIELDS.items():
            parts = [("", "", key(field.of_card))]
            if card.slices and field.of_instance:
                parts = [(part.profile, part.id, (field.of_instance, part.id)) for part in card.instances]
            for profile, mig, source in parts:
                # A job's label would start a counter afresh with each job.
                job = sole_jobs.get((uuid, mig), "") if field.kind == "gauge" else ""
                if source in found:
                    yield name, (*labels, profile, mig, job), round(found[source] * field.factor, 6)
