"""Reads a scrape with prometheus_client's parser."""

from prometheus_client.parser import text_string_to_metric_families


class Scrape:
    def __init__(self, text):
        self.text = text
        self.samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
        self.series = {(s.name, frozenset(s.labels.items())): s.value for s in self.samples}
        assert len(self.series) == len(self.samples), "a series stands twice"

    def select(self, name, **labels):
        wanted = {(key, str(value)) for key, value in labels.items()}
        return [s for s in self.samples if s.name in (name, f"gpuledger_{name}") and wanted <= s.labels.items()]

    def value(self, name, **labels):
        """None for an absent series."""
        found = self.select(name, **labels)
        assert len(found) <= 1, found
        return found[0].value if found else None

    def total(self, name, **labels):
        return sum(sample.value for sample in self.select(name, **labels))

    def labels(self, name, *keys, **labels):
        return {tuple(sample.labels[key] for key in keys) for sample in self.select(name, **labels)}

    def holdings(self):
        return self.labels("job_gpu_info", "jobid", "user", "gpu", "source")

    def counters(self):
        volatile = "gpuledger_dropped_readings_total"
        return {key: value for key, value in self.series.items() if key[0].endswith("_total") and key[0] != volatile}


class Growth:
    """What the counters gained between two scrapes."""

    def __init__(self, before, after):
        self.before, self.after = before, after
        self.seconds = self("gpu_seconds_total") / len(after.select("gpu_info"))

    def __call__(self, name, **labels):
        return self.after.total(name, **labels) - self.before.total(name, **labels)

    def rate(self, name, **labels):
        return self(name, **labels) / self.seconds
