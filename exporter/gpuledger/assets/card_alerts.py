"""Alerts on the cards."""

from collections.abc import Sequence

from gpuledger.analysis.faults import REBOOT, RESET
from gpuledger.assets.alert import GPU, NODE, Alert
from gpuledger.common.units import duration
from gpuledger.devices.xid_catalogue import (
    FELL_OFF_THE_BUS,
    HARDWARE_XIDS,
    IF_LOST,
    REBOOT_ACTIONS,
    RECOVERY_ACTIONS,
    TO_RESET,
)
from gpuledger.settings.site import SiteSettings

REMEDY = "remedy"
"""A label. By it, Alertmanager sends one mail for a broken card."""
_CARD = f"{NODE}, GPU {GPU}" + "{{ with $labels.uuid }} ({{ . }}){{ end }}"
_ITS_CARD = "instance=%q, uuid=%q"


def _jobs(series: str, seconds: float) -> str:
    """A template that lists the card's jobs in a series. It looks back, since a fault often ends them."""
    found = f"count by (jobid, user) (last_over_time({series}[{seconds:.0f}s]))"
    return (
        f'{{{{ range $n, $job := printf `{found}` $labels.instance $labels.uuid | query | sortByLabel "jobid" }}}}'
        "{{ if $n }}, {{ end }}job {{ $job.Labels.jobid }} of {{ $job.Labels.user }}{{ else }}no job{{ end }}"
    )


def _xids(site: SiteSettings, codes: Sequence[int], remedy: str) -> Alert:
    chosen = f'xid=~"{"|".join(map(str, codes))}"'
    meaning = "".join(f'{{{{ if eq $labels.xid "{code}" }}}}{HARDWARE_XIDS[code]}{{{{ end }}}}' for code in codes)
    hit = _jobs(f"gpuledger_job_xid_errors_total{{{_ITS_CARD}, {chosen}}}", site.xid_window)
    return Alert(
        "GpuledgerHardwareXid",
        "critical",
        f"gpuledger_gpu_xid_last_timestamp_seconds{{{chosen}}} > time() - {site.xid_window:.0f}",
        0,
        f"The driver reported a hardware fault that needs a {remedy}.",
        _CARD + ": Xid {{ $labels.xid }} (" + meaning + ") at {{ $value | humanizeTimestamp }}. " + f"It hit {hit}.",
        IF_LOST if remedy == REBOOT else TO_RESET,
        f"ssh {NODE} sudo journalctl -k -g Xid",
        ((REMEDY, remedy),),
    )


def _recovery(actions: str, remedy: str, held: str) -> Alert:
    meaning = "".join(
        f"{{{{ if eq $value {code}.0 }}}}: {text}{{{{ end }}}}" for code, text in RECOVERY_ACTIONS.items()
    )
    return Alert(
        "GpuledgerRecoveryNeeded",
        "critical",
        actions,
        0,
        f"The driver asks for a {'reboot' if remedy == REBOOT else 'reset or a drain'}.",
        _CARD + ": action {{ $value }}" + f"{meaning}. {held}",
        "Drain the node and reboot it." if remedy == REBOOT else TO_RESET,
        f"ssh {NODE} nvidia-smi -q -i {GPU}",
        ((REMEDY, remedy),),
    )


def cards(site: SiteSettings) -> list[Alert]:
    lately = site.down_after + 300
    held = f"In the last {duration(lately)} it was held by {_jobs(f'gpuledger_job_gpu_info{{{_ITS_CARD}}}', lately)}."
    action, uncorrected = (
        "gpuledger_gpu_recovery_action",
        'gpuledger_gpu_ecc_errors_since_reset{kind="uncorrected"} > 0',
    )
    amds = 'on (cluster, instance, uuid) gpuledger_gpu_info{vendor="amd"}'
    return [
        Alert(
            "GpuledgerGpuLost",
            "critical",
            "gpuledger_gpu_up == 0 and on (cluster, instance) gpuledger_gpu_up == 1",
            site.down_after,
            "A GPU cannot be read, while others on its node can.",
            f"{_CARD} does not answer. {held}",
            IF_LOST,
            f"ssh {NODE} sudo journalctl -k -g NVRM",
            ((REMEDY, REBOOT),),
            f"ssh {NODE} sudo journalctl -k -g amdgpu",
        ),
        _xids(site, [FELL_OFF_THE_BUS], REBOOT),
        _xids(site, [code for code in HARDWARE_XIDS if code != FELL_OFF_THE_BUS], RESET),
        Alert(
            "GpuledgerUncorrectableEcc",
            "critical",
            f"{uncorrected} unless {amds}",
            0,
            "A GPU's memory had an uncorrectable error.",
            _CARD + ": {{ $value }} since its last reset. " + held,
            f"Results may be wrong. {TO_RESET}",
            f"ssh {NODE} nvidia-smi -q -d ECC -i {GPU}",
            ((REMEDY, RESET),),
        ),
        Alert(
            "GpuledgerUncorrectableEcc",
            "critical",
            f"{uncorrected} and {amds}",
            0,
            "An AMD GPU had an uncorrectable error.",
            _CARD + ": {{ $value }} since its driver was loaded. " + held,
            "Results may be wrong. Drain the node and reboot it. The count outlasts a reset of the GPU.",
            f"ssh {NODE} sudo amd-smi metric --ecc-blocks",
            ((REMEDY, REBOOT),),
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
            ((REMEDY, RESET),),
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
        _recovery(" or ".join(f"{action} == {code}" for code in REBOOT_ACTIONS), REBOOT, held),
        _recovery(f"{action} > 0" + "".join(f" != {code}" for code in REBOOT_ACTIONS), RESET, held),
        Alert(
            "GpuledgerThrottled",
            "warning",
            f'rate(gpuledger_gpu_throttled_seconds_total{{reason!="power_cap"}}[10m]) > {site.throttled_ratio}',
            300,
            "A GPU is slowed by heat or by the power brake.",
            _CARD + ": {{ $labels.reason }} for {{ $value | humanizePercentage }} of the time.",
            "For heat, check the airflow and the fans. For the power brake, check the power supplies.",
            f"ssh {NODE} nvidia-smi -q -d PERFORMANCE,TEMPERATURE -i {GPU}",
            amd_command=f"ssh {NODE} amd-smi metric --temperature --power",
        ),
    ]
