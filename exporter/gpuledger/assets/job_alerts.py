"""Alerts on waste and misuse. There is one for each GPU, so that each carries its own evidence."""

from gpuledger.assets.alert import GPU, JOB, NODE, USER, Alert
from gpuledger.promql import quoted
from gpuledger.site_settings import SiteSettings, pattern

_SAME_JOB = "on (cluster, jobid, user)"
_PLACE = f"{NODE}, GPU {GPU}" + "{{ if $labels.mig }} (MIG instance {{ $labels.mig }}){{ end }}"
_SINCE = f"Job {JOB} of {USER} on {_PLACE}: no kernel since " + "{{ $value | humanizeTimestamp }}."


def _unless_exempt(site: SiteSettings) -> str:
    tasks = tuple(f"{job}_*" for job in site.exempt_jobs)
    exempt = {
        "user": site.exempt_users,
        "partition": site.exempt_partitions,
        "jobid": site.exempt_jobs,
        "array_id": site.exempt_jobs + tasks,
    }
    return "".join(
        f"unless {_SAME_JOB} gpuledger_job_info{{{label}=~{quoted(pattern(names))}}}\n"
        for label, names in exempt.items()
        if names
    )


def _quiet_for(seconds: float) -> str:
    """Quiet time stands still while the GPU is unmeasured or faulty, or the job is suspended."""
    return f"(gpuledger_job_quiet_seconds >= {seconds:.0f} and delta(gpuledger_job_quiet_seconds[5m]) > 0)"


def _quiet_since(seconds: float) -> str:
    minute = f"floor((time() - {_quiet_for(seconds)}) / 60) * 60"
    return f"gpuledger_job_gpu_info * ignoring (source) group_left ()\n  {minute}\n"


def _low_efficiency(site: SiteSettings) -> str:
    exempt = {"user": site.exempt_users, "partition": site.exempt_partitions}
    others = "".join(f", {label}!~{quoted(pattern(names))}" for label, names in exempt.items() if names)
    busy, measured = (
        f'sum by (cluster, user) (sum_over_time(user:gpuledger_gpu_seconds:step1h{{state=~"{states}"{others}}}[7d]))'
        for states in ("busy", "busy|idle")
    )
    low = f"(\n  {busy}\n  / ({measured} > {site.low_efficiency_hours} * 3600)\n  < {site.low_efficiency_ratio}\n)"
    forgeable = "(max_over_time(user:gpuledger_environment_grants:count[7d]) > bool 0)"
    return f"{forgeable} * on (cluster, user) group_left () {low}\nor on (cluster, user) {low}\n"


def waste(site: SiteSettings) -> list[Alert]:
    exempt = _unless_exempt(site)
    busy = 'gpuledger_job_gpu_seconds_total{state="busy"}'
    return [
        Alert(
            "GpuledgerJobIdle",
            "warning",
            f"{_quiet_since(site.idle_after)}unless {_SAME_JOB}\n"
            f"  (gpuledger_job_gpu_info unless ignoring (source) {_quiet_for(site.idle_after)})\n{exempt}",
            0,
            "A job holds GPUs and uses none of them.",
            _SINCE,
            "If the work is done, end the job (in Slurm, with scancel) so that others can have the GPUs. "
            "If it should be computing, check its output: it may be waiting, or running on the CPU.",
            f"gpuledger job {JOB}",
        ),
        Alert(
            "GpuledgerJobPartlyIdle",
            "warning",
            f"{_quiet_since(site.partly_idle_after)}and {_SAME_JOB} increase({busy}[15m]) > 0\n{exempt}",
            0,
            "A job uses only some of its GPUs.",
            _SINCE,
            "Ask for fewer GPUs next time, or start one process for each: most programs use only the first.",
            f"gpuledger job {JOB}",
        ),
        Alert(
            "GpuledgerJobStuck",
            "warning",
            "gpuledger_job_gpu_info * on (cluster, instance, uuid) group_left () (\n"
            f"  gpuledger_gpu_power_watts / (gpuledger_gpu_power_limit_watts > 0) < {site.stuck_power_ratio}\n)\n"
            f"and ignoring (source, state) rate({busy}[5m]) > 0.95\n"
            f"and ignoring (source) rate(gpuledger_job_memory_active_seconds_total[5m]) < {site.stuck_memory_ratio}\n"
            f"{exempt}",
            site.stuck_after,
            "A job looks busy, but draws little power and moves no memory.",
            f"Job {JOB} of {USER} on {_PLACE}: always in a kernel, at "
            "{{ $value | humanizePercentage }} of the power limit.",
            "A collective that waits for a dead rank looks like this. If the job's output has stopped, end it.",
            f"gpuledger job {JOB}",
        ),
        Alert(
            "GpuledgerUserLowEfficiency",
            "info",
            _low_efficiency(site),
            0,
            "A user's GPUs were mostly idle over the last week.",
            f"The GPUs of {USER} were busy for " + "{{ $value | humanizePercentage }} of the last 7 days' hours.",
            "See which jobs held the idle hours. They may need fewer GPUs, faster input, or an earlier end.",
            f"gpuledger report --by job --user {USER} --since 7d",
        ),
    ]


def misuse(site: SiteSettings) -> list[Alert]:
    exempt = _unless_exempt(site)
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
