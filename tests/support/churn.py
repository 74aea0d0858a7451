"""Many short jobs on one node, whose true totals are counted apart from the ledger."""

import random
from collections import Counter

from gpuledger.devices.records import Card

from tests.support.rig import census, job, reading


class Churn:
    def __init__(self, seed, gpus=4, users=12):
        self._chance, self._users = random.Random(seed), users
        self._cards = [Card(f"GPU-{seed}-{index}", index, index, "A100") for index in range(gpus)]
        self._running = {}
        self._jobs = seed * 100_000
        self.held, self.busy = Counter(), Counter()

    def step(self, rig, admit=True):
        """Jobs last two minutes in the median, and end in an interval with no kernel."""
        readings, owners = [], {}
        for card in self._cards:
            if card not in self._running and admit and self._chance.random() < 0.5:
                self._jobs += 1
                user = f"user{int(self._users * self._chance.random() ** 2)}"
                steps = max(1, round(self._chance.lognormvariate(4.8, 0.8) / rig.interval))
                self._running[card] = job(self._jobs, user, card), steps, self._chance.random()
            presence, left, load = self._running.pop(card, (None, 0, 0))
            if left:
                self._running[card] = presence, left - 1, load
                owners[card.gpu + 1] = presence
                self.held[presence.job.user] += rig.interval
                self.busy[presence.job.user] += rig.interval * load
            readings.append(reading(card, load, card.gpu + 1, watts=200) if left else reading(card, 0, watts=50))
        return rig.step(readings, census(*owners.values(), pids=owners))

    def start(self, rig):
        return rig.step([reading(card, 0, watts=50) for card in self._cards], census(), seconds=0)

    def drain(self, rig):
        while self._running:
            yield self.step(rig, admit=False)
