"""A snapshot as a prometheus_client collector, in the format that the scraper asks for."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from prometheus_client import Metric
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from gpuledger.outputs.families import Family
from gpuledger.outputs.samples import MetricSample

_number: Callable[[float], str] = floatToGoString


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


class _FamilyWriter:
    """Escaping names and labels is most of a scrape's cost, so the library does it once for each series."""

    def __init__(self, write: Callable[[Collector], bytes], prefix: str, name: str, family: Family) -> None:
        self._write, self._prefix, self._name, self._family = write, prefix, name, family
        self._samples: list[MetricSample] = []
        self._header, self._text = "", b""
        self._series: dict[tuple[str, ...], str] = {}
        """By the labels' values: a sample's line, up to its value."""

    def text(self, samples: list[MetricSample]) -> bytes:
        if samples != self._samples:
            if new := [sample for sample in samples if sample[1] not in self._series]:
                self._add_series(new)
            series = self._series
            if len(series) > len(samples):
                self._series = {labels: series[labels] for _, labels, _ in samples}
            lines = [f"{series[labels]} {_number(value)}\n" for _, labels, value in samples]
            self._samples, self._text = samples, (self._header + "".join(lines)).encode()
        return self._text

    def _add_series(self, samples: list[MetricSample]) -> None:
        collector = SnapshotCollector([MetricSet(self._prefix, {self._name: self._family}, samples)])
        help_line, type_line, *lines = self._write(collector).decode().split("\n")[: 2 + len(samples)]
        if self._family.kind == "counter":  # the older text format does allow one with no `_total`
            type_line = type_line.replace(" untyped", " counter")
        self._header = f"{help_line}\n{type_line}\n"
        self._series |= {sample[1]: line.rpartition(" ")[0] for sample, line in zip(samples, lines, strict=True)}


class Encoder:
    """Writes one format."""

    def __init__(self, accept: str) -> None:
        self._write, _ = choose_encoder(accept)
        self._ending = self._write(SnapshotCollector(()))
        self._writers: dict[str, _FamilyWriter] = {}

    def encode(self, sets: Sequence[MetricSet]) -> bytes:
        before, writers, texts = self._writers, {}, []
        for prefix, families, samples in sets:
            grouped: dict[str, list[MetricSample]] = {name: [] for name in families}
            for sample in samples:
                grouped[sample[0]].append(sample)
            for name, own in grouped.items():
                if own:
                    writer = before.get(prefix + name) or _FamilyWriter(self._write, prefix, name, families[name])
                    writers[prefix + name] = writer
                    texts.append(writer.text(own))
        self._writers = writers
        return b"".join(texts) + self._ending
