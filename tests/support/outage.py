"""The simulated cluster with real ledgers, and a real Prometheus that missed some of it."""

import random
import re
from collections import Counter
from contextlib import closing
from types import SimpleNamespace

from gpuledger.assets import recording
from gpuledger.ledger.store import Store
from gpuledger.outputs.families import FAMILIES
from gpuledger.outputs.samples import samples
from gpuledger.settings.config import Config
from gpuledger.simulate import cluster, recorder
from gpuledger.simulate.demo import DemoNode

from scripts import backfill, servers

HOUR = 3600
START = 1_699_920_000
"""A midnight."""
STEP_LABELS = {"user": ("user", "account", "partition", "model")} | {name: (name,) for name in recording.GROUPINGS}
_READ = re.compile(r"^gpuledger_(?:user_|build_info|gpu_(?:seconds|energy|first|info|up)).*\n", re.M)
"""What the rules read. The rest would only slow the tests."""


def at(hours):
    return START + hours * HOUR


class Outage:
    def __init__(self, directory, hours, is_unscraped, is_missed, *, interval=60, shards=1, **more):
        """Both functions take a name, of a node or a rule group, and the hour.

        `more` has the `nodes`, a `mask` for their snapshots, and `target`, which gives a node's cluster and instance.
        """
        self.data, self.ledgers = directory / "prometheus", directory / "ledgers"
        self.period, self.end = {"since": START, "until": at(hours) - 300}, at(hours + 26)
        self.truth = {}
        """By a rule's name without its grain, what each series should add up to: the nodes' own last counters."""
        self.data.mkdir()
        target, mask = more.get("target", lambda name, hour: ("sim", f"{name}:19400")), more.get("mask", lambda s: s)
        with (self.data / "past.txt").open("w") as file:
            wanted = SimpleNamespace(write=lambda text: file.writelines(_READ.findall(text)))
            for number, node in enumerate(more.get("nodes", cluster.NODES)):
                (self.ledgers / node.name).mkdir(parents=True)
                recorders = {}
                with closing(Store(str(self.ledgers / node.name), Config(), node.name)) as store:
                    demo = DemoNode(node, at(hours), store)
                    for wall in range(START + 3 * number + 1, round(at(hours)), interval):
                        snapshot, hour = mask(demo.advance(wall + 0.25)), (wall - START) / HOUR
                        labels = target(node.name, hour)
                        if not is_unscraped(node.name, hour):
                            recorders.setdefault(labels, recorder.Recorder(wanted, *labels)).record(snapshot)
                self._count(labels[0], snapshot)
            file.write(recorder.END)
        backfill.load(self.data, self.data / "past.txt")
        chance = random.Random(1)
        phases = {group["name"]: round(chance.uniform(0, 60), 3) for group in recording.groups(shards)}
        phases |= {"gpuledger-hourly": 1234.567, "gpuledger-daily": 8.4 * HOUR + 0.123}
        backfill.record(
            self.data,
            START - HOUR,
            self.end,
            shards,
            phases,
            lambda group, stamp: is_missed(group.removeprefix("gpuledger-"), (stamp - START) / HOUR),
        )

    def _count(self, name_of_cluster, snapshot):
        models = {gpu.card.uuid: gpu.card.model for gpu in snapshot.accounts.gpus.values()}
        for name, values, value in samples(snapshot):
            labels = dict(zip(FAMILIES[name].labels, values, strict=True))
            counter = name.removesuffix("_total")
            if counter in ("gpu_seconds", "gpu_energy_joules"):
                levels, counter = {"cluster": [models[labels["uuid"]]]}, counter.replace("gpu_energy", "energy")
            elif counter.startswith("user_") and (counter := counter[5:]) in recording.USER_COUNTERS:
                levels = {level: [labels[label] for label in own] for level, own in STEP_LABELS.items()}
            else:
                continue
            for level, own in levels.items():
                key = name_of_cluster, *own, labels.get("state", "")
                self.truth.setdefault(f"{level}:gpuledger_{counter}:step", Counter())[key] += value

    def prometheus(self, **options):
        return servers.prometheus(self.data, {}, **options)

    def recorded(self, server, stem, grain, matchers=""):
        labels = "cluster", *STEP_LABELS.get(stem.partition(":")[0], ["model"]), "state"
        query = f"sum by ({', '.join(labels)}) (sum_over_time({stem}{grain}{{{matchers}}}[30d]))"
        return server.query(query, *labels, time=self.end)

    def errors(self, server):
        """By rule, the worst error of a series, as a share of the time or energy of all that has its labels."""
        found = {}
        for stem, truth in self.truth.items():
            wholes = Counter()
            for key, total in self.truth[re.sub("dormant|stuck", "gpu", stem)].items():
                wholes[key[:-1]] += total
            for grain in ("1m", "1h", "1d"):
                sums = self.recorded(server, stem, grain)
                off = ((sums.get(key, 0) - truth[key]) / max(1, wholes[key[:-1]]) for key in sums.keys() | truth.keys())
                found[stem + grain] = max(off, key=abs)
        return found
