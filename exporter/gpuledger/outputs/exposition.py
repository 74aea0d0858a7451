"""A snapshot as a prometheus_client collector, in the format that the scraper asks for."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from prometheus_client import Metric
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector

from gpuledger.outputs.families import Family
from gpuledger.outputs.samples import MetricSample


class MetricSet(NamedTuple):
    """Our own metrics, or another exporter's."""

    prefix: str
    families: Mapping[str, Family]
    samples: Iterable[MetricSample]


class SnapshotCollector(Collector):
    """Made afresh for each snapshot, so a finished job's series need no cleaning up."""

    def __init__(self, sets: Sequence[MetricSet]) -> None:
        self._sets = sets

    def collect(self) -> Iterator[Metric]:
        for prefix, families, samples in self._sets:
            metrics = {name: _metric(prefix + name, family) for name, family in families.items()}
            for name, values, value in samples:
                metrics[name].add_sample(prefix + name, dict(zip(families[name].labels, values, strict=True)), value)
            yield from (metric for metric in metrics.values() if metric.samples)


def _metric(name: str, family: Family) -> Metric:
    if name.endswith("_total"):
        return Metric(name.removesuffix("_total"), family.help, "counter")
    # OpenMetrics has no counter without that ending, and another exporter's name cannot be given it.
    return Metric(name, family.help, "unknown" if family.kind == "counter" else "gauge")


def content_type(accept: str) -> str:
    return choose_encoder(accept)[1]


def encode(sets: Sequence[MetricSet], accept: str = "") -> bytes:
    """`accept` is the request's header of that name."""
    encoder, _ = choose_encoder(accept)
    body = encoder(SnapshotCollector(sets))
    # The older text format does allow such counters.
    for prefix, families, _ in sets:
        for name in (prefix + name for name, family in families.items() if family.kind == "counter"):
            body = body.replace(f"# TYPE {name} untyped\n".encode(), f"# TYPE {name} counter\n".encode())
    return body
