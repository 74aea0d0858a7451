"""A job is probably stuck on a GPU that is always in a kernel, but draws little power and moves no memory.

Work on another engine, such as the video encoder, can look the same, and so rules this out.
"""

from typing import Protocol

_ALWAYS_BUSY = 0.95
JUDGING_NODES_PROMQL = 'gpuledger_build_info{version!~"0[.][0-2][.].*"}'
"""Those that book stuck time."""


class Thresholds(Protocol):
    """The daemon's config has them for the books, and site.yml for the alert."""

    @property
    def stuck_after(self) -> float: ...
    @property
    def stuck_power_ratio(self) -> float: ...
    @property
    def stuck_memory_ratio(self) -> float: ...


def looks_stuck(busy_share: float, power_share: float, memory_share: float, site: Thresholds) -> bool:
    """The power is a share of the card's limit. It counts once it has lasted for `site.stuck_after`."""
    return busy_share > _ALWAYS_BUSY and power_share < site.stuck_power_ratio and memory_share < site.stuck_memory_ratio


def booked_promql(matchers: str = "") -> str:
    """The nodes' own verdict. Its value is the time so far, which stands still while the job is suspended or unread."""
    lasted = "gpuledger_job_stuck_for_seconds" + (f"{{{matchers}}}" if matchers else "")
    return f"({lasted} unless delta({lasted}[5m]) == 0)"


def stuck_promql(site: Thresholds) -> str:
    """The same judgement from the signs, at one moment. Its value is the share of the power limit."""
    return (
        "gpuledger_job_gpu_info * on (cluster, instance, uuid) group_left () (\n"
        f"  gpuledger_gpu_power_watts / (gpuledger_gpu_power_limit_watts > 0) < {site.stuck_power_ratio}\n)\n"
        f'and ignoring (source, state) rate(gpuledger_job_gpu_seconds_total{{state="busy"}}[5m]) > {_ALWAYS_BUSY}\n'
        f"and ignoring (source) rate(gpuledger_job_memory_active_seconds_total[5m]) < {site.stuck_memory_ratio}\n"
        "unless ignoring (source) changes(gpuledger_job_other_work_timestamp_seconds[5m]) > 0\n"
    )
