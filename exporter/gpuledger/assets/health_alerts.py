"""Alerts on the nodes and their cards."""

from gpuledger.assets.alert import GPU, NODE, Alert
from gpuledger.common.promql import quoted
from gpuledger.devices.xid_catalogue import HARDWARE_XIDS, IF_LOST, TO_RESET
from gpuledger.settings.site import SiteSettings

_SAME_NODE = "on (cluster, instance)"
_CARD = f"{NODE}, GPU {GPU}"


def nodes(site: SiteSettings) -> list[Alert]:
    return [
        Alert(
            "GpuledgerExporterDown",
            "critical",
            f"up{{job={quoted(site.scrape_job)}}} == 0",
            site.down_after,
            "A node's exporter does not answer.",
            f"{NODE} cannot be scraped.",
            "The node is down, or the service is. If only the network failed, the books are kept meanwhile. "
            "The trends lose a silence of over an hour, and `gpuledger backfill` puts it back.",
            f"ssh {NODE} systemctl status gpuledger",
        ),
        Alert(
            "GpuledgerDriverFailing",
            "critical",
            'gpuledger_collector_success{collector="devices"} == 0\n'
            f"unless {_SAME_NODE} gpuledger_gpu_up == 1\nunless {_SAME_NODE} gpuledger_driver_released == 1\n",
            site.down_after,
            "No GPU of a node can be read.",
            f"The driver on {NODE} is missing, mismatched or hung.",
            "The doctor names the cause. After a driver upgrade, reload the kernel module or reboot.",
            f"ssh {NODE} sudo gpuledger doctor",
        ),
        Alert(
            "GpuledgerDriverLeftReleased",
            "warning",
            "gpuledger_driver_released == 1",
            4 * 3600,
            "A node has been released for hours.",
            f"{NODE} is not measured, because `gpuledger release` is still in force.",
            "Resume once the reset or upgrade is done.",
            f"ssh {NODE} sudo gpuledger resume",
        ),
        Alert(
            "GpuledgerCollectorFailing",
            "warning",
            'gpuledger_collector_success{collector!="devices"} == 0',
            site.down_after,
            "A node's jobs cannot be read, or its ledger cannot be saved.",
            "The {{ $labels.collector }} step fails on " + f"{NODE}.",
            "Look for a full disk, a stuck mount or a stuck directory service.",
            f"ssh {NODE} journalctl -u gpuledger -n 20",
        ),
        Alert(
            "GpuledgerGpuMissing",
            "critical",
            "max_over_time(instance:gpuledger_gpus:count[6h]) - count without (gpu, uuid) (gpuledger_gpu_up) > 0",
            site.down_after,
            "A node has fewer GPUs than it had.",
            f"{NODE} has " + "{{ $value }} fewer than in the last 6 hours.",
            "A card did not come back from a reboot. If the bus does not list it, have it reseated or replaced.",
            f"ssh {NODE} lspci -d 10de:",
        ),
    ]


def cards(site: SiteSettings) -> list[Alert]:
    xids = "|".join(map(str, HARDWARE_XIDS))
    return [
        Alert(
            "GpuledgerGpuLost",
            "critical",
            f"gpuledger_gpu_up == 0 and {_SAME_NODE} gpuledger_gpu_up == 1",
            site.down_after,
            "A GPU cannot be read, while others on its node can.",
            f"{_CARD} does not answer.",
            IF_LOST,
            f"ssh {NODE} sudo journalctl -k -g NVRM",
        ),
        Alert(
            "GpuledgerHardwareXid",
            "critical",
            f'gpuledger_gpu_xid_last_timestamp_seconds{{xid=~"{xids}"}} > time() - {site.xid_window:.0f}',
            0,
            "The driver reported a hardware fault.",
            _CARD + ": Xid {{ $labels.xid }} at {{ $value | humanizeTimestamp }}.",
            f"The Health dashboard lists the jobs that were on the card. {TO_RESET} Xid 79 needs a reboot.",
            f"ssh {NODE} sudo journalctl -k -g Xid",
        ),
        Alert(
            "GpuledgerUncorrectableEcc",
            "critical",
            'gpuledger_gpu_ecc_errors_since_reset{kind="uncorrected"} > 0',
            0,
            "A GPU's memory had an uncorrectable error.",
            _CARD + ": {{ $value }} since its last reset.",
            f"Results may be wrong. {TO_RESET}",
            f"ssh {NODE} nvidia-smi -q -d ECC -i {GPU}",
        ),
        Alert(
            "GpuledgerRowRemapPending",
            "warning",
            "gpuledger_gpu_row_remap_pending == 1 or gpuledger_gpu_page_retirement_pending == 1",
            0,
            "Bad memory waits for a reset to be taken out of use.",
            f"{_CARD} has a row or page waiting.",
            TO_RESET,
            f"ssh {NODE} nvidia-smi -q -d ROW_REMAPPER,PAGE_RETIREMENT -i {GPU}",
        ),
        Alert(
            "GpuledgerRowRemapFailed",
            "critical",
            "gpuledger_gpu_row_remap_failed == 1",
            0,
            "Bad memory could not be replaced.",
            f"{_CARD} failed to remap a row.",
            "Drain the node, and send the vendor a bug report: the card needs replacing.",
            f"ssh {NODE} sudo nvidia-bug-report.sh",
        ),
        Alert(
            "GpuledgerRecoveryNeeded",
            "critical",
            "gpuledger_gpu_recovery_action > 0",
            0,
            "The driver asks for a reset, a drain or a reboot.",
            _CARD + ": action {{ $value }} (1 reset, 2 and 7 reboot, 3 drain, 4 drain and reset, "
            "5 recover the IMEX domain, 6 reset the bus).",
            TO_RESET,
            f"ssh {NODE} nvidia-smi -q -i {GPU}",
        ),
        Alert(
            "GpuledgerThrottled",
            "warning",
            f'rate(gpuledger_gpu_throttled_seconds_total{{reason!="power_cap"}}[10m]) > {site.throttled_ratio}',
            300,
            "A GPU is slowed by heat or by the power brake.",
            _CARD + ": {{ $labels.reason }} for {{ $value | humanizePercentage }} of the time.",
            "For heat, check the airflow and the fans. For the power brake, check the power supplies.",
            f"ssh {NODE} nvidia-smi -q -d PERFORMANCE,TEMPERATURE -i {GPU}",
        ),
    ]
