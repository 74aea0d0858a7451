"""The metric under which each sensor is published."""

from gpuledger.devices.sensors import Sensor, SensorValues
from gpuledger.ledger.health import COUNTER_NAMES

METRIC_NAMES = {
    Sensor.UTILIZATION: "gpu_utilization_ratio",
    Sensor.MEMORY_ACTIVITY: "gpu_memory_bandwidth_utilization_ratio",
    Sensor.SM_ACTIVITY: "gpu_sm_active_ratio",
    Sensor.TENSOR_ACTIVITY: "gpu_tensor_active_ratio",
    Sensor.MEMORY_BANDWIDTH: "gpu_dram_active_ratio",
    Sensor.MEMORY_USED: "gpu_memory_used_bytes",
    Sensor.MEMORY_RESERVED: "gpu_memory_reserved_bytes",
    Sensor.MEMORY_TOTAL: "gpu_memory_total_bytes",
    Sensor.POWER: "gpu_power_watts",
    Sensor.POWER_LIMIT: "gpu_power_limit_watts",
    Sensor.TEMPERATURE: "gpu_temperature_celsius",
    Sensor.MEMORY_TEMPERATURE: "gpu_memory_temperature_celsius",
    Sensor.FAN_SPEED: "gpu_fan_speed_ratio",
    Sensor.CLOCK: "gpu_clock_hertz",
    Sensor.PCIE_TRAFFIC: "gpu_pcie_bytes_per_second",
    Sensor.NVLINK_TRAFFIC: "gpu_nvlink_bytes_per_second",
    Sensor.PCIE_WIDTH: "gpu_pcie_link_width",
    Sensor.PCIE_MAX_WIDTH: "gpu_pcie_link_max_width",
    Sensor.THROTTLED: "gpu_throttled",
    Sensor.RECENT_ECC_ERRORS: "gpu_ecc_errors_since_reset",
    Sensor.REMAPPED_ROWS: "gpu_remapped_rows",
    Sensor.RETIRED_PAGES: "gpu_retired_pages",
    Sensor.REMAP_PENDING: "gpu_row_remap_pending",
    Sensor.REMAP_FAILED: "gpu_row_remap_failed",
    Sensor.RETIREMENT_PENDING: "gpu_page_retirement_pending",
    Sensor.RECOVERY_ACTION: "gpu_recovery_action",
    Sensor.INSTANCE_UTILIZATION: "mig_utilization_ratio",
    Sensor.INSTANCE_SM_ACTIVITY: "mig_sm_active_ratio",
    Sensor.INSTANCE_TENSOR_ACTIVITY: "mig_tensor_active_ratio",
    Sensor.INSTANCE_MEMORY_BANDWIDTH: "mig_dram_active_ratio",
    Sensor.INSTANCE_MEMORY_USED: "mig_memory_used_bytes",
    Sensor.INSTANCE_MEMORY_TOTAL: "mig_memory_total_bytes",
    **COUNTER_NAMES,
}


def by_metric(values: SensorValues) -> dict[tuple[str, ...], float]:
    """By the metric's name after `gpuledger_`, followed by the value of its own label, if it has one."""
    return {(METRIC_NAMES[key[0]], *key[1:]): value for key, value in values.items()}
