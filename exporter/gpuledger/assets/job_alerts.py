"""Alerts on waste and misuse. There is one for each GPU, so that each carries its own evidence."""

from gpuledger.assets.alert import GPU, ITS_CLUSTER, JOB, NODE, USER, Alert
from gpuledger.common.promql import quoted
from gpuledger.definitions.exempt import unless_exempt_promql, user_matchers_promql
from gpuledger.definitions.idle import MEASURED_STATES, efficiency_promql, idle_promql
from gpuledger.definitions.stuck import JUDGING_NODES_PROMQL, booked_promql, stuck_promql
from gpuledger.definitions.wasted import STUCK_COUNTER
from gpuledger.devices.wording import PARTITION_PREFIX
from gpuledger.settings.site import SiteSettings, pattern

_SAME_JOB = "on (cluster, jobid, user)"
_STUCK_KEYS = ("stuck_after", "stuck_power_ratio", "stuck_memory_ratio")
_PART = f'{{{{ if match "^{PARTITION_PREFIX}" $labels.mig }}}}partition{{{{ else }}}}MIG instance{{{{ end }}}}'
_PLACE = f"{NODE}, GPU {GPU}" + "{{ if $labels.mig }} (" + _PART + " {{ $labels.mig }}){{ end }}"
_SINCE = f"Job {JOB} of {USER} on {_PLACE}: no work since " + "{{ $value | humanizeTimestamp }}."


def _command(site: SiteSettings, words: str) -> str:
    """With no hub or Prometheus in site.yml it reads the node's own ledger, which has no cluster to choose."""
    return f"gpuledger {words}{ITS_CLUSTER if site.hub_url or site.prometheus_url else ''}"


def _quiet_since(seconds: float) -> str:
    minute = f"floor((time() - {idle_promql(seconds)}) / 60) * 60"
    return f"gpuledger_job_gpu_info * ignoring (source) group_left ()\n  {minute}\n"


def _low_efficiency(site: SiteSettings) -> str:
    others = user_matchers_promql(site)
    busy, measured = (
        f'sum by (cluster, user) (sum_over_time(user:gpuledger_gpu_seconds:step1h{{state=~"{states}"{others}}}[7d]))'
        for states in ("busy", MEASURED_STATES)
    )
    chosen = others.removeprefix(", ")
    stuck = f"sum by (cluster, user) (sum_over_time(user:gpuledger_{STUCK_COUNTER}:step1h{{{chosen}}}[7d]))"
    efficiency = efficiency_promql(busy, f"({measured} > {site.low_efficiency_hours} * 3600)", stuck)
    low = f"(\n  {efficiency}\n  < {site.low_efficiency_ratio}\n)"
    forgeable = "(max_over_time(user:gpuledger_environment_grants:count[7d]) > bool 0)"
    return f"{forgeable} * on (cluster, user) group_left () {low}\nor on (cluster, user) {low}\n"


def _stuck(site: SiteSettings) -> list[Alert]:
    """A node that books stuck time is taken at its word, unless site.yml has thresholds of its own.

    That takes a second rule, since the node has already waited and Prometheus has yet to.
    """
    exempt, where = unless_exempt_promql(site), f"Job {JOB} of {USER} on {_PLACE}: always in a kernel, "
    by_signs = Alert(
        "GpuledgerJobStuck",
        "warning",
        stuck_promql(site) + exempt,
        site.stuck_after,
        "A job looks busy, but draws little power and moves no memory.",
        where + "at {{ $value | humanizePercentage }} of the power limit.",
        "A collective that waits for a dead rank looks like this. If the job's output has stopped, end it.",
        _command(site, f"job {JOB}"),
    )
    if any(getattr(site, key) != getattr(SiteSettings(), key) for key in _STUCK_KEYS):
        return [by_signs]
    by_node = by_signs._replace(
        expr=f"gpuledger_job_gpu_info * ignoring (source) group_left ()\n  {booked_promql()}\n{exempt}",
        hold=0,
        evidence=where + "with little power and no memory traffic.",
        labels=(("judged_by", "node"),),
    )
    return [by_node, by_signs._replace(expr=f"{by_signs.expr}unless on (cluster, instance) {JUDGING_NODES_PROMQL}\n")]


def waste(site: SiteSettings) -> list[Alert]:
    exempt = unless_exempt_promql(site)
    busy = 'gpuledger_job_gpu_seconds_total{state="busy"}'
    return [
        Alert(
            "GpuledgerJobIdle",
            "warning",
            f"{_quiet_since(site.idle_after)}unless {_SAME_JOB}\n"
            f"  (gpuledger_job_gpu_info unless ignoring (source) {idle_promql(site.idle_after)})\n{exempt}",
            0,
            "A job holds GPUs and uses none of them.",
            _SINCE,
            "If the work is done, end the job (in Slurm, with scancel) so that others can have the GPUs. "
            "If it should be computing, check its output: it may be waiting, or running on the CPU.",
            _command(site, f"job {JOB}"),
        ),
        Alert(
            "GpuledgerJobPartlyIdle",
            "warning",
            f"{_quiet_since(site.partly_idle_after)}and {_SAME_JOB} increase({busy}[15m]) > 0\n{exempt}",
            0,
            "A job uses only some of its GPUs.",
            _SINCE,
            "Ask for fewer GPUs next time, or start one process for each: most programs use only the first.",
            _command(site, f"job {JOB}"),
        ),
        *_stuck(site),
        Alert(
            "GpuledgerUserLowEfficiency",
            "info",
            _low_efficiency(site),
            0,
            "A user's GPUs were mostly idle or stuck over the last week.",
            f"The GPUs of {USER} worked for " + "{{ $value | humanizePercentage }} of the last 7 days' hours.",
            "See which jobs held the idle and stuck hours. They may need fewer GPUs, faster input, or an earlier end.",
            _command(site, f"report --by job --user {USER} --since 7d"),
        ),
    ]


def misuse(site: SiteSettings) -> list[Alert]:
    exempt = unless_exempt_promql(site)
    nodes = quoted(f"({pattern(site.unscheduled_nodes)})(:[0-9]+)?")
    scheduled_nodes = f"{{instance!~{nodes}}}" if site.unscheduled_nodes else ""
    return [
        Alert(
            "GpuledgerWorkOutsideScheduler",
            "warning",
            f"gpuledger_job_gpu_info{scheduled_nodes}\n"
            f'and on (cluster, instance, jobid, user) gpuledger_job_info{{scheduler="none"}}\n{exempt}',
            site.misuse_after,
            "A GPU is used outside the scheduler.",
            f"{USER} works on {_PLACE} with no job ({JOB}).",
            "Find the process and talk to its user. If the node has no scheduler, list it in unscheduled_nodes.",
            f"ssh {NODE} nvidia-smi -i {GPU}",
            amd_command=f"ssh {NODE} amd-smi process",
        ),
        Alert(
            "GpuledgerTrespass",
            "warning",
            f"gpuledger_job_gpu_trespass_info\n{exempt}",
            site.misuse_after,
            "A GPU that was granted to one job is used by another.",
            f"Job {JOB} of {USER} works on {_PLACE}, "
            + "granted to job {{ $labels.owner_jobid }} of {{ $labels.owner }}.",
            "Check that the scheduler confines jobs to their devices, and that logins are adopted into jobs.",
            f"ssh {NODE} sudo gpuledger doctor",
        ),
    ]
