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


class Encoder:
    """Writes one format. Writing is most of a scrape's cost, so a family whose samples have not changed is kept."""

    def __init__(self, accept: str) -> None:
        self._write, _ = choose_encoder(accept)
        self._ending = self._write(SnapshotCollector(()))
        self._written: dict[str, tuple[list[MetricSample], bytes]] = {}

    def encode(self, sets: Sequence[MetricSet]) -> bytes:
        before, written = self._written, {}
        for prefix, families, samples in sets:
            grouped: dict[str, list[MetricSample]] = {name: [] for name in families}
            for sample in samples:
                grouped[sample[0]].append(sample)
            for name, own in grouped.items():
                if (last := before.get(prefix + name)) and last[0] == own:
                    written[prefix + name] = last
                elif own:
                    written[prefix + name] = own, self._text(prefix, name, families[name], own)
        self._written = written
        return b"".join(text for _, text in written.values()) + self._ending

    def _text(self, prefix: str, name: str, family: Family, samples: list[MetricSample]) -> bytes:
        text = self._write(SnapshotCollector([MetricSet(prefix, {name: family}, samples)])).removesuffix(self._ending)
        if family.kind != "counter":
            return text
        # The older text format does allow a counter with no `_total`.
        return text.replace(f"# TYPE {prefix}{name} untyped\n".encode(), f"# TYPE {prefix}{name} counter\n".encode())
