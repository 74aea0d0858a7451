import random

import pytest
from gpuledger.outputs.exposition import Encoder, MetricSet, SnapshotCollector
from gpuledger.outputs.families import FAMILIES, PREFIX
from prometheus_client.exposition import choose_encoder

TEXTS = ("", "a", 'a "b" 1', "a\\", "a\nb", "a\rb", "} 2", "å\u2028", "# TYPE x untyped")
VALUES = (0, 1, 0.5, 1e-9, 12345678.25, 1 << 60, float("inf"))


@pytest.mark.parametrize("accept", ["", "text/plain;version=1.0.0", "application/openmetrics-text;version=1.0.0"])
def test_each_scrape_is_what_the_library_would_write_afresh(accept):
    chance, encoder, (write, _) = random.Random(1), Encoder(accept), choose_encoder(accept)
    series = [
        (name, labels)
        for name, family in FAMILIES.items()
        for labels in dict.fromkeys(tuple(chance.choices(TEXTS, k=len(family.labels))) for _ in range(3))
    ]
    for _ in range(20):
        samples = [(*each, chance.choice(VALUES)) for each in series if chance.random() < 0.7]
        sets = [MetricSet(PREFIX, FAMILIES, samples)]
        assert encoder.encode(sets) == encoder.encode(sets) == write(SnapshotCollector(sets))
