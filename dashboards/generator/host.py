"""What jobs do on their nodes' processors, memory and storage."""

from typing import Any

from dashboards.generator.panels import Frame, graph
from dashboards.generator.queries import labelled, last, rate
from dashboards.generator.styles import BYTES, SHARE
from dashboards.generator.tables import Column


def graphs(jobs: str, label: str) -> list[Any]:
    """A line for each value of the label, which is the node or the job.

    The counters move only twice a minute, so a rate over less than five minutes would jump.
    """
    name = f"{{{{{label}}}}}"

    def level(metric: str) -> str:
        return while_running(f"gpuledger_job_{metric}{{{jobs}}}")

    def speed(metric: str, by: str = "") -> str:
        return while_running(rate(f"gpuledger_job_{metric}_total{{{jobs}}}", "5m"), by)

    def while_running(query: str, by: str = "") -> str:
        return f"sum by ({label}{by}) ({query} and on (instance, jobid, user) gpuledger_job_gpu_info{{{jobs}}})"

    blocked = labelled(speed("blocked_seconds"), "resource", "blocked")
    return [
        graph(
            Frame("Cores", "Processor time, and how many cores the job may use.", 6, 7),
            {f"{name} used": speed("cpu_seconds"), f"{name} allowed": level("cpu_cores")},
            "none",
        ),
        graph(
            Frame("Host memory", "Without the page cache.", 6, 7),
            {f"{name} used": level("host_memory_bytes"), f"{name} limit": level("host_memory_limit_bytes")},
            "bytes",
        ),
        graph(
            Frame("Waiting", "Share of time in which some task waited for a core, for memory or for storage.", 6, 7),
            {name + " {{resource}}": f"{speed('pressure_seconds', ', resource')} or {blocked}"},
            "percentunit",
        ),
        graph(
            Frame("Storage traffic", "Read and written.", 6, 7),
            {name + " {{direction}}": speed("storage_bytes", ", direction")},
            "binBps",
        ),
    ]


def oom_kills(jobs: str) -> Any:
    about = "Its processes that the kernel has killed so far for lack of host memory."
    kills = {"{{instance}}": f"sum by (instance) (gpuledger_job_oom_kills_total{{{jobs}}})"}
    return graph(Frame("Out-of-memory kills", about, 12, 6), kills, "none").decimals(0)


def columns(jobs: str, by: str) -> list[Column]:
    """Over each job's whole life."""
    start, end = (last(f"job_{edge}_timestamp_seconds", jobs) for edge in ("start", "end"))
    length = f"(time() - {start} and on (cluster, instance, jobid) gpuledger_job_gpu_info{{{jobs}}} or {end} - {start})"
    allowed = f"sum by ({by}) ({last('job_cpu_cores', jobs)} * {length})"
    return [
        Column("CPU use", f"sum by ({by}) ({last('job_cpu_seconds_total', jobs)}) / ({allowed} > 0)", SHARE),
        Column("Peak host memory", f"max by ({by}) ({last('job_host_memory_peak_bytes', jobs)})", BYTES),
    ]
