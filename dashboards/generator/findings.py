"""What one job's figures mean, in the words of `gpuledger job`. Each query gives the devices that it concerns."""

from typing import Any

from gpuledger.definitions.idle import FINDING_AFTER_SECONDS

from dashboards.generator import job_states, xids
from dashboards.generator.completeness import silent_nodes
from dashboards.generator.job_states import DEVICE
from dashboards.generator.panels import Frame
from dashboards.generator.queries import CLUSTER, NODE, labelled, last, or_else
from dashboards.generator.styles import COLOURED_TEXT, WHOLE, words
from dashboards.generator.tables import Column, listing, styled

THE_JOB = f'{CLUSTER}, user=~"$user", jobid="$jobid"'
ITS_NODES = f'{CLUSTER}, instance=~"$job_nodes"'
_NOTHING_FOUND = "None here. `gpuledger job` looks for more."
_TIME_TO_END_SECONDS = 480
"""A job that is killed holds its GPUs for a while after its kernels stop."""


def seconds(states: str, by: str = DEVICE) -> str:
    """Over the job's whole life."""
    matchers = f'{THE_JOB}, state=~"{states}"'
    return f"sum by ({by}) ({last('job_gpu_seconds_total', matchers)})"


def used() -> str:
    return f"({seconds('busy')} > 0 or group by ({DEVICE}) ({last('job_other_work_timestamp_seconds', THE_JOB)}))"


def was_stuck() -> str:
    """Now, or when the job was last seen: it has ended, or its nodes have fallen silent."""
    stuck, held = (f"gpuledger_job_{name}{{{THE_JOB}}}" for name in ("stuck_for_seconds", "gpu_info"))
    last_stuck, last_held = (f"max_over_time(timestamp({series})[$__range:1m])" for series in (stuck, held))
    at_the_end = f"{last_stuck} >= scalar(max({last_held})) - {_TIME_TO_END_SECONDS} unless on () {held}"
    return f"group by ({DEVICE}) ({job_states.stuck(THE_JOB)} or {at_the_end})"


def _findings() -> dict[str, tuple[str, str]]:
    """Each one's colour and query, by its text."""
    held = seconds(".+")
    unused = f"({seconds('idle')} > {seconds('unmeasured')} unless {used()})"
    some_are_not_unused = f"({held} unless {unused})"
    quiet = last("job_quiet_seconds", THE_JOB)
    all_quiet = f"min({quiet}) >= {FINDING_AFTER_SECONDS} and max({last('job_dormant_seconds_total', THE_JOB)}) > 0"
    dormant = f"sum by ({DEVICE}) ({last('job_dormant_seconds_total', THE_JOB)})"
    idle_since = f"({used()} and on () ({all_quiet}))"
    hardware_fault = last("job_xid_errors_total", f"{THE_JOB}, xid=~{xids.HARDWARE}")
    # Idle time on a faulty card, or of a suspended job, never turns dormant, and is no wait between kernels.
    waiting = (
        f"({seconds('idle')} - {dormant} > ({seconds('busy')} > {FINDING_AFTER_SECONDS}) "
        f"unless on (instance, gpu) {hardware_fault} unless on () {last('job_suspended', THE_JOB)})"
    )
    size = " or ".join(last(f"{kind}_memory_total_bytes", ITS_NODES) for kind in ("gpu", "mig"))
    device = f"{NODE}, uuid, mig"
    full = f"{last('job_memory_peak_bytes', THE_JOB)} >= on ({device}) group_left () 0.95 * max by ({device}) ({size})"
    live = f"gpuledger_job_gpu_info{{{THE_JOB}}}"
    jobs = f"count(group by (cluster, user) ({last('job_info', THE_JOB)}))"
    return {
        "It was busy but probably stuck: little power, no memory traffic.": ("stuck", was_stuck()),
        "It looked stuck for a while, and then went on.": (
            "yellow",
            f"{last('job_stuck_seconds_total', THE_JOB)} > 0 unless on () {was_stuck()}",
        ),
        "A process was killed for lack of host memory.": (
            "red",
            f"{held} and on (instance) {last('job_oom_kills_total', THE_JOB)} > 0",
        ),
        "Heat or the power brake slowed it for over a tenth of its busy time.": (
            "yellow",
            f"sum by ({DEVICE}) ({last('job_throttled_seconds_total', THE_JOB)}) > 0.1 * {seconds('busy')}",
        ),
        "Its GPUs mostly waited between kernels. `gpuledger job` says why.": (
            "yellow",
            f"{waiting} unless on () ({held} unless {waiting})",
        ),
        "Some of its GPUs mostly waited between kernels. `gpuledger job` says why.": (
            "yellow",
            f"{waiting} and on () ({held} unless {waiting})",
        ),
        "It never used its GPUs.": ("dormant", f"{unused} unless on () {some_are_not_unused}"),
        "It never used some of its GPUs.": ("dormant", f"{unused} and on () {some_are_not_unused}"),
        "It has been idle since its last work.": ("dormant", idle_since),
        "It left GPUs dormant for over a tenth of their time.": (
            "dormant",
            f"{dormant} > 0.1 * {held} unless {unused} unless on () {idle_since}",
        ),
        "A hardware fault came during the run: see Health.": ("red", hardware_fault),
        "The driver reported an Xid, seldom the hardware's fault.": (
            "yellow",
            last("job_xid_errors_total", f"{THE_JOB}, xid!~{xids.HARDWARE}"),
        ),
        "GPU memory was nearly full.": ("yellow", full),
        "Over a tenth of its GPU time could not be measured.": (
            "unmeasured",
            f"{seconds('unmeasured')} > 0 and on () {seconds('unmeasured', '')} > 0.1 * {seconds('.+', '')}",
        ),
        "It worked on a GPU that was granted to another job.": ("red", last("job_gpu_trespass_info", THE_JOB)),
        "It is suspended.": ("text", f"{live} and on ({NODE}) gpuledger_job_suspended{{{THE_JOB}}}"),
        "It was requeued. The figures cover all its runs.": (
            "text",
            f"{held} and on () {last('job_run_start_timestamp_seconds', THE_JOB)}",
        ),
        "A node of it is silent, so its figures may be behind.": (
            "orange",
            f"{held} and on (instance) ({silent_nodes(ITS_NODES)} "
            f"unless on ({NODE}) {last('job_end_timestamp_seconds', THE_JOB)})",
        ),
        "Several jobs have this ID. Choose a user and a cluster.": ("orange", f"{held} and on () {jobs} > 1"),
    }


def table(width: int, height: int) -> Any:
    findings = _findings()
    rows = (labelled(f"count(group by ({DEVICE}) ({q}))", "finding", text) for text, (_, q) in findings.items())
    query = or_else(" or ".join(rows), "finding", _NOTHING_FOUND, f"{seconds('.+')} > 0")
    about = "`gpuledger job $jobid` adds the times, and looks for more, such as a slow start or a lagging GPU."
    column = Column("GPUs", query, WHOLE | {"custom.width": 65})
    panel = listing(Frame("Findings", about, width, height), {"finding": "Finding"}, [column])
    colours = {text: (text, colour) for text, (colour, _) in findings.items()} | {
        _NOTHING_FOUND: (_NOTHING_FOUND, "text")
    }
    return styled(panel, "Finding", words(colours) | COLOURED_TEXT)
