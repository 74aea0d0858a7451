import pytest
from gpuledger.devices.records import Card
from gpuledger.jobs.collector import JobCollector
from gpuledger.settings.config import Config

CARDS = [Card(f"GPU-{number}{'0' * 7}", number, number) for number in range(8)]


class Sampler:
    """A JobCollector in this process, on the made-up node with eight cards."""

    def __init__(self, node):
        self.collector = JobCollector(str(node.proc), str(node.cgroups), Config(host_root=str(node.etc)))
        self.uuids = [card.uuid for card in CARDS]
        self.on_gpu = {}
        """Each pid's card."""

    def take(self, times=1):
        for _ in range(times):
            sample = self.collector.take(CARDS, {pid: {(self.uuids[gpu], "")} for pid, gpu in self.on_gpu.items()})
        return sample

    def grants(self, times=1):
        """By job ID and uid."""
        jobs = self.take(times).jobs
        return {key: sorted(self.uuids.index(uuid) for uuid, _ in job.granted) for key, job in jobs.items()}


@pytest.fixture
def sampler(node, monkeypatch):
    monkeypatch.setenv("PATH", str(node.bin))
    monkeypatch.setenv("SLURM_CONF", str(node.etc / "slurm.conf"))
    return Sampler(node)
