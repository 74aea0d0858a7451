"""What jobs do on their GPUs, by the project's definitions. Each series is one job's use of one device."""

from gpuledger.definitions import wasted
from gpuledger.definitions.idle import MEASURED_STATES, idle_promql
from gpuledger.definitions.stuck import booked_promql

from dashboards.generator.queries import rate
from dashboards.generator.styles import NO_DATA

DEVICE = "instance, gpu, mig"
IDLE, DORMANT, STUCK, UNMEASURED, FREE, STRAY, UNKNOWN = 0, *range(5, 11)
ACTIVITY = {
    4: ("75-100% busy", "busy"),
    3: ("50-75% busy", "#7fbf5f"),
    2: ("25-50% busy", "#c5d86d"),
    1: ("under 25% busy", "#f5e08a"),
    IDLE: ("idle", "idle"),
    DORMANT: ("dormant", "dormant"),
    STUCK: ("probably stuck", "stuck"),
    UNMEASURED: ("unmeasured", "unmeasured"),
}
UNHELD = {FREE: ("free", "free"), STRAY: ("stray", "stray"), UNKNOWN: (NO_DATA, "unknown")}


def stuck(jobs: str) -> str:
    """The nodes judge this, and publish the series only while it is so."""
    return booked_promql(jobs)


def dormant(jobs: str) -> str:
    """Its value is the quiet time. A job that has gone back to work is left out at once."""
    growing = f"increase(gpuledger_job_{wasted.COUNTER}_total{{{jobs}}}[5m]) > 0"
    quiet = idle_promql(300).replace("quiet_seconds", f"quiet_seconds{{{jobs}}}")
    return f"({quiet} and {growing})"


def device_rate(name: str, jobs: str, states: str = "") -> str:
    matchers = f'{jobs}, state=~"{states}"' if states else jobs
    return f"sum by ({DEVICE}) {rate(f'gpuledger_job_{name}_total{{{matchers}}}')}"


def share(name: str, jobs: str, states: str = "") -> str:
    """Of the measured time, so that a whole MIG instance is 100%."""
    measured = device_rate("gpu_seconds", jobs, MEASURED_STATES)
    return f"clamp_max({device_rate(name, jobs, states)} / ({measured} > 0), 1)"


def activity(jobs: str) -> str:
    """A key of ACTIVITY for each device that is held."""
    unmeasured, measured = (device_rate("gpu_seconds", jobs, states) for states in ("unmeasured", MEASURED_STATES))
    cases = (
        f"{STUCK} * group by ({DEVICE}) ({stuck(jobs)})",
        f"{UNMEASURED} * ({unmeasured} > {measured}) ^ 0",
        f"{DORMANT} * ({share(wasted.COUNTER, jobs)} > 0.5) ^ 0",
        f"ceil(4 * round({share('gpu_seconds', jobs, 'busy')}, 0.001))",
    )
    return f"(({' or '.join(cases)}) and on ({DEVICE}) gpuledger_job_gpu_info{{{jobs}}})"
