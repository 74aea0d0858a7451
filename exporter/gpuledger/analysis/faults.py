"""What the signs of a broken card mean, and what mends it."""

from collections.abc import Iterator
from typing import NamedTuple

from gpuledger.common.text import listed
from gpuledger.devices.records import AMD, NVIDIA
from gpuledger.devices.xid_catalogue import FELL_OFF_THE_BUS, HARDWARE_XIDS, REBOOT_ACTIONS, RECOVERY_ACTIONS
from gpuledger.feed.records import FeedFault

RESET, REBOOT, REPLACE = _REMEDIES = "reset", "reboot", "replace"
"""From the mildest."""
NEEDS = {RESET: "needs a reset", REBOOT: "needs a reboot", REPLACE: "needs replacing"}
UNREADABLE = "it cannot be read"


class Incident(NamedTuple):
    cluster: str
    node: str
    uuid: str
    gpu: int
    model: str
    signs: list[str]
    remedy: str
    since: float
    closed_at: float | None
    vendor: str = NVIDIA

    def describe(self) -> str:
        return f"{self.node} GPU {self.gpu}: {listed(self.signs)}"


def signs(fault: FeedFault) -> Iterator[str]:
    for code, _ in sorted(fault.xids, key=lambda xid: xid[1]):
        yield f"Xid {code} ({HARDWARE_XIDS.get(code, 'a hardware fault')})"
    if fault.is_lost:
        yield UNREADABLE
    if fault.has_memory_errors:
        yield "its memory has uncorrectable errors"
    if fault.has_failed_remapping:
        yield "bad memory could not be replaced"
    if fault.is_faulty and not (fault.has_memory_errors or fault.has_failed_remapping or fault.recovery_action):
        yield "its driver reports a fault"
    if fault.recovery_action:
        yield f"the driver's advice is to {RECOVERY_ACTIONS.get(fault.recovery_action, 'recover it')}"


def remedy(fault: FeedFault, so_far: str = "", vendor: str = NVIDIA) -> str:
    """A card that does not answer cannot be reset, and an AMD card's count of errors outlasts a reset."""
    is_gone = fault.is_lost or any(code == FELL_OFF_THE_BUS for code, _ in fault.xids)
    needs_a_reboot = is_gone or vendor == AMD or fault.recovery_action in REBOOT_ACTIONS
    found = REPLACE if fault.has_failed_remapping else REBOOT if needs_a_reboot else RESET
    return max(found, so_far or RESET, key=_REMEDIES.index)


def commands(incident: Incident, has_slurm: bool = True) -> list[tuple[str, list[str]]]:
    """In order, each with what it is for. The node's name is the caller's to quote."""
    node, on_it = "{node}", "ssh {node} sudo"
    drain = f"scontrol update nodename={node} state=drain reason='GPU {incident.gpu} {NEEDS[incident.remedy]}'"
    evidence = "journalctl -k >amdgpu-{uuid}.log" if incident.vendor == AMD else "nvidia-bug-report.sh"
    steps = [
        ("Keep new jobs off the node.", [drain] * has_slurm),
        ("Save the evidence for the vendor.", [f"{on_it} {evidence}"]),
        ("Wait until the node's jobs have ended.", [f"squeue --nodelist={node}"] * has_slurm),
    ]
    if incident.remedy == RESET:
        reset = "gpuledger release --wait", "nvidia-smi --gpu-reset -i {uuid}", "gpuledger resume"
        steps.append(("Reset the GPU.", [f"{on_it} {command}" for command in reset]))
    elif incident.remedy == REBOOT:
        steps.append(("Reboot the node. A reset cannot mend this.", [f"{on_it} reboot"]))
    else:
        steps.append(("Have the card replaced. gpuledger stops expecting the old one once it sees the new.", []))
    steps.append(("See that all of its GPUs answer.", [f"{on_it} gpuledger doctor"]))
    return [*steps, ("Let jobs onto it again.", [f"scontrol update nodename={node} state=resume"] * has_slurm)]
