"""Nodes whose every total can be worked out by hand."""

from gpuledger.devices.records import Card

from tests.support.rig import Rig, census, job, reading

MONDAY = 1_711_324_800
"""2024-03-25, UTC."""
STEP = 300


def hours(count):
    return MONDAY + 3600 * count


def between(since, until):
    return {"since": hours(since), "until": hours(until)}


def flags(since, until):
    return "--since", f"@{hours(since)}", "--until", f"@{hours(until)}", "--timezone", "UTC"


class Cluster:
    def __init__(self, directory, past=None):
        self.directory, self._past = directory, past

    def rig(self, name, since=0):
        (self.directory / name).mkdir(parents=True)
        return Rig(self.directory / name, interval=STEP, start=hours(since), node=name)

    def node(self, name, model, owner, held=1, since=0, until=24, job_until=24, cards_of=None, unscraped=(0, 0)):
        """`owner` is a user, an account and a partition. Times are hours, but those in `unscraped` are Unix times."""
        rig, (user, account, partition) = self.rig(name, since), owner.split()
        cards = [Card(f"GPU-{cards_of or name}-{index}", index, index, model) for index in range(2)]
        running = job(f"{user}-1", user, *cards[:held], account=account, partition=partition, app=f"{user}.py")
        for step in range(round((until - since) * 3600 / STEP) + 1):
            runs = hours(since) + step * STEP <= hours(job_until)
            readings = [reading(card, 0.5 * (runs and card.gpu < held), watts=100) for card in cards]
            snapshot = rig.step(readings, census(*[running] * runs), STEP * bool(step))
            if self._past and not unscraped[0] < snapshot.wall < unscraped[1]:
                self._past.scrape(snapshot)
        rig.store.close()
