"""Every metric that the daemon publishes. docs/metrics.md is generated from this table."""

from typing import NamedTuple

PREFIX = "gpuledger_"
GPU = ("gpu", "uuid")
JOB = ("jobid", "user", *GPU, "mig")
RUN = (*JOB, "run")
USER = ("user", "account", "partition", "model")


class Family(NamedTuple):
    labels: tuple[str, ...]
    help: str
    kind: str = ""
    """Where the name does not tell."""


def _gpu(help: str, *own: str) -> Family:
    return Family((*GPU, *own), help)


def _job(help: str, *own: str) -> Family:
    return Family(("jobid", "user", *own), help)


_STUCK = "The part of busy after a long time of looking stuck; absent until a job has looked so for half that time."

FAMILIES = {
    "gpu_info": _gpu(
        "A card's identity; always 1. The vendor is nvidia or amd.", "model", "minor", "driver", "bus_id", "vendor"
    ),
    "gpu_up": _gpu("1 if the card could be read. The uuid is empty for one that never could."),
    "gpu_first_seen_timestamp_seconds": _gpu("When the card's counters last started from zero."),
    "gpu_seconds_total": _gpu("The card's time, each second in one of six states.", "state"),
    "gpu_energy_joules_total": _gpu("Energy that the card used."),
    "gpu_utilization_ratio": _gpu("Share of the last interval in which a kernel ran."),
    "gpu_memory_bandwidth_utilization_ratio": _gpu("Share of time in which memory was read or written."),
    "gpu_memory_used_bytes": _gpu("Memory in use, without the driver's reserve (driver 510 and later)."),
    "gpu_memory_reserved_bytes": _gpu("Memory that the driver keeps for itself."),
    "gpu_memory_total_bytes": _gpu("The card's memory."),
    "gpu_memory_unattributed_bytes": _gpu("Memory of processes that cannot be found under /proc."),
    "gpu_power_watts": _gpu("Power that the card draws."),
    "gpu_power_limit_watts": _gpu("The enforced power limit."),
    "gpu_temperature_celsius": _gpu("Temperature of the chip."),
    "gpu_fan_speed_ratio": _gpu("Fan speed, as a share of its rated maximum."),
    "gpu_clock_hertz": _gpu("Current speed of the graphics, sm and memory clocks.", "clock"),
    "gpu_memory_temperature_celsius": _gpu("Temperature of the memory."),
    "gpu_sm_active_ratio": _gpu("Mean share of the multiprocessors at work (Hopper and later)."),
    "gpu_tensor_active_ratio": _gpu("Share of time in which the tensor cores worked (Hopper and later)."),
    "gpu_dram_active_ratio": _gpu("Share of the memory bandwidth in use (Hopper and later)."),
    "gpu_pcie_bytes_per_second": _gpu("PCIe traffic: transmit or receive. Before Hopper, over 20 ms.", "direction"),
    "gpu_nvlink_bytes_per_second": _gpu("Traffic over all NVLinks: transmit or receive.", "direction"),
    "gpu_pcie_link_width": _gpu("PCIe lanes in use."),
    "gpu_pcie_link_max_width": _gpu("PCIe lanes that the card and its slot allow."),
    "gpu_pcie_replays_total": _gpu("PCIe packets sent again after an error."),
    "gpu_throttled": _gpu("1 while slowed by power_cap, sw_thermal, hw_thermal or power_brake.", "reason"),
    "gpu_throttled_seconds_total": _gpu("Time slowed, by reason. power_cap is routine under load.", "reason"),
    "gpu_xid_errors_total": _gpu("Driver errors heard by the daemon, by code.", "xid"),
    "gpu_xid_last_timestamp_seconds": _gpu("When that code last came.", "xid"),
    "gpu_ecc_errors_total": _gpu("Memory errors in the card's life: corrected or uncorrected.", "kind"),
    "gpu_ecc_errors_since_reset": _gpu("Memory errors since the last reset or driver load.", "kind"),
    "gpu_remapped_rows": _gpu("Memory rows replaced, by the kind of error (Ampere and later).", "kind"),
    "gpu_row_remap_pending": _gpu("1 if a row waits for a reset to be replaced."),
    "gpu_row_remap_failed": _gpu("1 if a row could not be replaced."),
    "gpu_retired_pages": _gpu("Memory pages taken out of use, by the kind of error (before Ampere).", "kind"),
    "gpu_page_retirement_pending": _gpu("1 if a page waits for a reset to be taken out of use."),
    "gpu_recovery_action": _gpu(
        "What the driver asks: 0 nothing, 1 reset, 2 and 7 reboot, 3 drain, 4 drain and reset, 5 recover the IMEX "
        "domain, 6 reset the bus."
    ),
    "mig_info": _gpu("A MIG instance's or an AMD partition's identity; always 1.", "mig", "profile", "mig_uuid"),
    "mig_share_ratio": _gpu("The instance's share of the card's compute slices.", "mig"),
    "mig_utilization_ratio": _gpu("Share of the last interval in which a kernel ran (Hopper and later).", "mig"),
    "mig_sm_active_ratio": _gpu("As gpu_sm_active_ratio, for the instance.", "mig"),
    "mig_tensor_active_ratio": _gpu("As gpu_tensor_active_ratio, for the instance.", "mig"),
    "mig_dram_active_ratio": _gpu("As gpu_dram_active_ratio, for the instance.", "mig"),
    "mig_memory_used_bytes": _gpu("The instance's memory in use.", "mig"),
    "mig_memory_total_bytes": _gpu("The instance's memory.", "mig"),
    "job_info": Family(
        ("jobid", "user", "scheduler", "account", "partition", "app", "array_id", "account_source"),
        "A job's identity; always 1. With account_source=environment the user could have chosen the account.",
    ),
    "job_start_timestamp_seconds": Family(("jobid", "user"), "When the job's counters here started from zero."),
    "job_end_timestamp_seconds": Family(("jobid", "user"), "When the job ended; absent while it runs."),
    "job_suspended": Family(("jobid", "user"), "1 while the scheduler has the job suspended; else absent."),
    "job_cpu_seconds_total": _job("Processor time of the job on this node."),
    "job_cpu_cores": _job("The cores that the job may use, or its quota in cores if that is less."),
    "job_host_memory_bytes": _job("The job's memory on the host, without the page cache."),
    "job_host_memory_peak_bytes": _job("The most that job_host_memory_bytes has been."),
    "job_host_memory_limit_bytes": _job("The job's limit of host memory; absent if it has none."),
    "job_oom_kills_total": _job("Processes of the job that were killed for lack of host memory."),
    "job_storage_bytes_total": _job("Bytes that the job moved to or from storage: read or write.", "direction"),
    "job_pressure_seconds_total": _job(
        "Time in which some of the job's tasks waited: cpu, memory or io. Without pressure files, an estimate for cpu.",
        "resource",
    ),
    "job_blocked_seconds_total": _job(
        "Where the kernel keeps no pressure: sampled time in which a process was in uninterruptible sleep."
    ),
    "job_gpu_info": Family((*JOB, "source"), "1 while the job holds the device; source says how that is known."),
    "job_gpu_trespass_info": Family(
        (*JOB, "owner_jobid", "owner"), "1 while the job works on a device that was granted to another job."
    ),
    "job_gpu_seconds_total": Family((*JOB, "state"), "GPU time that the job held: busy, idle or unmeasured."),
    "job_dormant_seconds_total": Family(JOB, "The part of idle that came after a long time with no work."),
    "job_stuck_seconds_total": Family(JOB, _STUCK),
    "job_stuck_for_seconds": Family(JOB, "How long the job has looked stuck; absent until that counts."),
    "job_throttled_seconds_total": Family(
        (*JOB, "reason"), "The part of busy in which the card was slowed by heat or power_brake; absent until then."
    ),
    "job_tensor_active_seconds_total": Family(JOB, "GPU time weighted by tensor activity."),
    "job_sm_active_seconds_total": Family(JOB, "GPU time weighted by the share of multiprocessors at work."),
    "job_memory_active_seconds_total": Family(JOB, "GPU time weighted by memory activity."),
    "job_xid_errors_total": Family(("jobid", "user", *GPU, "xid"), "Driver errors on a card while the job held it."),
    "job_quiet_seconds": Family(JOB, "Measured time since a device that the job holds did work that may be its own."),
    "job_other_work_timestamp_seconds": Family(
        JOB, "When work that may be the job's last ran unmeasured, on a video engine, or in nobody's container."
    ),
    "job_energy_joules_total": Family(JOB, "The job's share of the card's energy."),
    "job_memory_used_bytes": Family(JOB, "Memory of the job's processes on the device."),
    "job_memory_peak_bytes": Family(JOB, "The most memory that the job has had on the device."),
    "job_run_start_timestamp_seconds": Family(
        ("jobid", "user", "run", "account", "partition"), "When a requeued job's last two runs on this node began."
    ),
    "job_run_end_timestamp_seconds": Family(("jobid", "user", "run"), "When the earlier of those two runs ended."),
    "job_run_gpu_seconds_total": Family((*RUN, "state"), "The part of job_gpu_seconds_total since the latest requeue."),
    "job_run_dormant_seconds_total": Family(RUN, "The part of job_dormant_seconds_total since then."),
    "job_run_stuck_seconds_total": Family(RUN, "The part of job_stuck_seconds_total since then."),
    "job_run_memory_active_seconds_total": Family(RUN, "The part of job_memory_active_seconds_total since then."),
    "job_run_energy_joules_total": Family(RUN, "The part of job_energy_joules_total since then."),
    "user_gpu_seconds_total": Family((*USER, "state"), "GPU time that the user held: busy, idle or unmeasured."),
    "user_dormant_seconds_total": Family(USER, "The part of idle that came after a long time with no work."),
    "user_stuck_seconds_total": Family(USER, _STUCK),
    "user_sm_active_seconds_total": Family(USER, "GPU time weighted by the share of multiprocessors at work."),
    "user_energy_joules_total": Family(USER, "The user's share of the cards' energy."),
    "user_first_seen_timestamp_seconds": Family(USER, "When the user's counters last started from zero."),
    "collector_success": Family(("collector",), "1 if the devices, jobs or store step worked last time."),
    "collector_duration_seconds": Family(("collector",), "How long that step took."),
    "blind_spot_info": Family(("kind",), "1 for each thing that the daemon cannot see; its log says why."),
    "dropped_readings_total": Family(
        ("reading",),
        "Impossible values thrown away since the daemon started. utilization_samples counts the intervals in which "
        "a spot reading stood in for the driver's samples.",
    ),
    "driver_released": Family((), "1 between `gpuledger release` and `gpuledger resume`."),
    "simulated": Family((), "1 if all readings are simulated, by `gpuledger demo`; else absent."),
    "build_info": Family(("version",), "The version of gpuledger; always 1."),
}
