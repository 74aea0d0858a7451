"""What is not known of Slurm, and where it differs from the books, in sentences."""

from collections.abc import Iterable

from gpuledger.common.text import listed
from gpuledger.history.scheduler_records import EVENTS, JOBS, NODES, QUEUE, RESERVATIONS, Unknown

_NAMES = {JOBS: "jobs", QUEUE: "queue", EVENTS: "drained nodes", RESERVATIONS: "reservations", NODES: "partitions"}


def on_unknown(unknown: Iterable[Unknown]) -> list[str]:
    subjects: dict[tuple[str, str, bool], list[str]] = {}
    for each in unknown:
        subjects.setdefault((each.cluster, each.cause, each.is_whole), []).append(_NAMES[each.subject])
    return [
        f"The hub does not know Slurm's {listed(names)}{f' in {cluster}' if cluster else ''} for "
        f"{'this period' if is_whole else 'a part of this period'}: {cause}."
        for (cluster, cause, is_whole), names in subjects.items()
    ]


def on_not_polled(nodes: list[str]) -> list[str]:
    return [f"Slurm has GPUs on {listed(nodes)}, which the hub does not know. They are in no figure."] if nodes else []
