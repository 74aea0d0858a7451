"""A real Prometheus that is given a past, as if it had scraped it."""

from contextlib import contextmanager

from gpuledger.simulate import recorder

from scripts import backfill, servers


class Past:
    def __init__(self, directory):
        directory.mkdir(exist_ok=True)
        self.directory, self._file = directory, (directory / "past.txt").open("w")
        self._recorders, self._times = {}, []

    def scrape(self, snapshot, cluster="c"):
        key = cluster, snapshot.node
        self._recorders.setdefault(key, recorder.Recorder(self._file, *key)).record(snapshot)
        self._times.append(snapshot.wall)

    def fail(self, snapshot, cluster="c"):
        """A scrape that got no answer."""
        self._file.write(
            f'up{{cluster="{cluster}",instance="{snapshot.node}",job="gpuledger"}} 0 {snapshot.wall:.3f}\n'
        )

    @contextmanager
    def prometheus(self, rules=True, rules_from=None, shards=1):
        with self._file:
            self._file.write(recorder.END)
        backfill.load(self.directory, self.directory / "past.txt")
        self.end = max(self._times) + 3 * 86400
        """By then every roll-up has been taken."""
        if rules:
            backfill.record(self.directory, rules_from or min(self._times), self.end, shards)
        with servers.prometheus(self.directory, {}) as server:
            yield server
