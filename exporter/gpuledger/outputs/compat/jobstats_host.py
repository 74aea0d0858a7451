"""The names of the cgroup exporter that Jobstats reads, for the jobs that hold a GPU."""

from collections.abc import Iterator

from gpuledger.ledger.accounts import SECOND
from gpuledger.outputs.families import Family
from gpuledger.outputs.samples import MetricSample
from gpuledger.outputs.snapshot import Snapshot

PREFIX = "cgroup_"
_FIELDS = {
    "cpu_total_seconds": ("cpu", SECOND, "Processor time of the job's latest run."),
    "cpus": ("cores", 1, "The cores that the job may use."),
    "memory_rss_bytes": ("memory_bytes", 1, "The job's memory, with shared memory and without the page cache."),
    "memory_total_bytes": ("memory_limit_bytes", 1, "The job's memory limit."),
}
FAMILIES = {name: Family(("jobid", "step", "task"), text) for name, (_, _, text) in _FIELDS.items()}


def samples(snapshot: Snapshot) -> Iterator[MetricSample]:
    running = (account for account in snapshot.accounts.jobs.values() if account.ended is None)
    hosts = {account.job.id: account.host for account in running if account.job.scheduler != "none"}
    for job_id, host in hosts.items():
        for name, (field, unit, _) in _FIELDS.items():
            if (value := getattr(host, field, None)) is not None:
                yield name, (job_id, "", ""), value / unit
