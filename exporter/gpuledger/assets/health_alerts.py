"""Alerts on the nodes."""

from gpuledger.assets.alert import NODE, Alert
from gpuledger.common.promql import quoted
from gpuledger.settings.site import SiteSettings

_SAME_NODE = "on (cluster, instance)"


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
            amd_command=f"ssh {NODE} lspci -d 1002:",
        ),
    ]
