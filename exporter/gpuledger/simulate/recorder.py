"""Writes snapshots as a Prometheus would have scraped them, for `promtool tsdb create-blocks-from openmetrics`."""

from typing import TextIO

from gpuledger.common.promql import series
from gpuledger.outputs.families import FAMILIES, PREFIX
from gpuledger.outputs.samples import samples
from gpuledger.outputs.snapshot import Snapshot

END = "# EOF\n"


class Recorder:
    def __init__(self, file: TextIO, cluster: str, instance: str) -> None:
        self._file = file
        self._target = [("cluster", cluster), ("instance", instance), ("job", "gpuledger")]
        self._series: dict[tuple[str, tuple[str, ...]], str] = {}

    def record(self, snapshot: Snapshot) -> None:
        stamp = f"{snapshot.wall:.3f}\n"
        lines = [f"{series('up', self._target)} 1 {stamp}"]
        for name, values, value in samples(snapshot):
            if (name, values) not in self._series:
                own = (pair for pair in zip(FAMILIES[name].labels, values, strict=True) if pair[1])
                self._series[name, values] = series(PREFIX + name, [*self._target, *own])
            lines.append(f"{self._series[name, values]} {value} {stamp}")
        self._file.write("".join(lines))
