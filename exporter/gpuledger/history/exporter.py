"""The present, straight from one node's exporter."""

import time
from urllib.parse import urlsplit

from prometheus_client.parser import text_string_to_metric_families

from gpuledger.common.errors import Problem
from gpuledger.history import series
from gpuledger.history.client import Client, Labels
from gpuledger.history.records import DeviceStatus
from gpuledger.outputs.families import PREFIX


def seats(client: Client) -> list[DeviceStatus]:
    reply = client.get("/metrics")
    if f"{PREFIX}build_info" not in reply.text:
        raise Problem(f"{client.name} does not answer as gpuledger does (HTTP {reply.status_code})")
    vectors: dict[str, list[tuple[Labels, float]]] = {name: [] for name in series.FOR_STATUS}
    target = {"instance": urlsplit(client.name).netloc}
    for family in text_string_to_metric_families(reply.text):
        for sample in family.samples:
            vectors.get(sample.name.removeprefix(PREFIX), []).append((sample.labels | target, sample.value))
    return series.seats(vectors, time.time())
