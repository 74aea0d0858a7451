"""What jobs do on their GPUs, by the project's definitions. Each series is one job's use of one device."""

import re
from typing import Any

from gpuledger.assets.dashboard_settings import STUCK_CHECK_MINUTES
from gpuledger.definitions import wasted
from gpuledger.definitions.idle import MEASURED_STATES, idle_promql
from gpuledger.definitions.stuck import stuck_promql
from gpuledger.settings.site import SiteSettings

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


def _narrowed(query: str, jobs: str, cards: str = "") -> str:
    """Prometheus reads every series of a selector, whatever it is joined to."""

    def selector(found: re.Match[str]) -> str:
        matchers = jobs if found[2] == "job" else cards
        return f"{found[1]}{{{', '.join(filter(None, (matchers, found[3])))}}}"

    return re.sub(r"(gpuledger_(job|gpu)_\w+)(?:\{(.*?)\})?", selector, " ".join(query.split()))


def _looks_stuck(jobs: str, cards: str) -> str:
    variables: dict[str, Any] = {name: f"${name}" for name in ("stuck_power_ratio", "stuck_memory_ratio")}
    return f"({_narrowed(stuck_promql(SiteSettings(**variables)), jobs, cards)})"


def looked_stuck_for_long(jobs: str, cards: str, ago: str = "") -> str:
    """For the site's `stuck_after`."""
    window = f"[${{stuck_window}}m:{STUCK_CHECK_MINUTES}m]" + (f" offset {ago}" if ago else "")
    return f"count_over_time({_looks_stuck(jobs, cards)}{window}) >= $stuck_checks"


def stuck(jobs: str, cards: str) -> str:
    still = f"last_over_time({_looks_stuck(jobs, cards)}[5m:1m]) and gpuledger_job_gpu_info{{{jobs}}}"
    return f"({looked_stuck_for_long(jobs, cards)} and {still})"


def dormant(jobs: str) -> str:
    """Its value is the quiet time. A job that has gone back to work is left out at once."""
    growing = f"increase(gpuledger_job_{wasted.COUNTER}_total{{{jobs}}}[5m]) > 0"
    return f"({_narrowed(idle_promql(300), jobs)} and {growing})"


def device_rate(name: str, jobs: str, states: str = "") -> str:
    matchers = f'{jobs}, state=~"{states}"' if states else jobs
    return f"sum by ({DEVICE}) {rate(f'gpuledger_job_{name}_total{{{matchers}}}')}"


def share(name: str, jobs: str, states: str = "") -> str:
    """Of the measured time, so that a whole MIG instance is 100%."""
    measured = device_rate("gpu_seconds", jobs, MEASURED_STATES)
    return f"clamp_max({device_rate(name, jobs, states)} / ({measured} > 0), 1)"


def activity(jobs: str, cards: str) -> str:
    """A key of ACTIVITY for each device that is held."""
    unmeasured, measured = (device_rate("gpu_seconds", jobs, states) for states in ("unmeasured", MEASURED_STATES))
    cases = (
        f"{STUCK} * group by ({DEVICE}) ({stuck(jobs, cards)})",
        f"{UNMEASURED} * ({unmeasured} > {measured}) ^ 0",
        f"{DORMANT} * ({share(wasted.COUNTER, jobs)} > 0.5) ^ 0",
        f"ceil(4 * round({share('gpu_seconds', jobs, 'busy')}, 0.001))",
    )
    return f"(({' or '.join(cases)}) and on ({DEVICE}) gpuledger_job_gpu_info{{{jobs}}})"
