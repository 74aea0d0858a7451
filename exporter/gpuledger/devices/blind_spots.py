"""What a driver can keep from the daemon while its calls still succeed."""

import os

HIDDEN_INSTANCES, NO_MIG_MONITOR, OTHER_PID_NAMESPACE = "mig-instances", "mig-monitor", "pid-namespace"
HIDDEN_RENDER_NODES, SPOT_READINGS, NO_PARTITION_ACTIVITY = "render-nodes", "spot-readings", "partition-activity"
DEVICE_BLIND_SPOTS = {
    HIDDEN_INSTANCES: "cannot see all of a card's MIG instances, so the rest of that card is booked as unknown; "
    "restart the service or its container after making instances",
    NO_MIG_MONITOR: "cannot read a MIG card's memory, counters or its instances' Xids without the mig/monitor "
    "capability; in a container, set NVIDIA_MIG_MONITOR_DEVICES=all and add CAP_SYS_ADMIN",
    HIDDEN_RENDER_NODES: "cannot read all of the AMD driver's topology, so GPUs or partitions are missing; "
    "allow it the render nodes, as the shipped unit does with DeviceAllow=char-226 rw",
    SPOT_READINGS: "gets no running sum of an AMD card's work, and books one spot reading for each interval, "
    "which can miss short bursts; an Instinct card needs another version of the driver, or a newer gpuledger",
    NO_PARTITION_ACTIVITY: "gets no figure for each partition of an AMD card, so work on one is booked as unmeasured; "
    "upgrade the amdgpu driver and the card's firmware",
}
_HOST_PID_NAMESPACE = "pid:[4026531836]"  # a constant of the kernel


def is_outside_host_pid_namespace(procfs: str) -> bool:
    """There a driver may leave out the processes that the caller cannot see."""
    try:
        return os.readlink(f"{procfs}/self/ns/pid") != _HOST_PID_NAMESPACE
    except OSError:
        return False
