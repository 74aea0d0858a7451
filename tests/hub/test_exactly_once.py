"""Random mixes of every mishap, against what the simulated nodes really booked."""

import os
import random
from collections import Counter, defaultdict
from contextlib import suppress
from itertools import pairwise

import pytest
from gpuledger.devices.records import Card
from gpuledger.hub import schema
from gpuledger.hub.ingest.validation import Refused
from gpuledger.hub.targets import Target
from gpuledger.ledger.accounts import HELD_STATES, SECOND, States
from sqlalchemy import event, select

from tests.support.hub import EVER, in_format_1

SEEDS = range(int(os.environ.get("HUB_SEEDS", 6)))
MISHAPS = 70


def truth(delivered):
    """Each moment of each GPU goes to the best record of it."""
    states, charges, by_gpu = Counter(), Counter(), defaultdict(list)
    for booked in delivered:
        by_gpu[booked.uuid].append(booked)
    for records in by_gpu.values():
        for since, until in pairwise(sorted({edge for each in records for edge in (each.since, each.until)})):
            if covering := [each for each in records if each.since <= since < each.until]:
                best = min(covering, key=lambda each: (bool(each.states.unknown), bool(each.states.unmeasured)))
                part, whole = until - since, best.until - best.since
                states.update({state: amount * part // whole for state, amount in best.states._asdict().items()})
                for user, held in best.charges:
                    charges.update(
                        {(user, s): amount * part // whole for s, amount in zip(HELD_STATES, held, strict=True)}
                    )
    return +states, +charges


class Mishaps:
    def __init__(self, site, seed):
        self.site, self.random = site, random.Random(seed)
        self.backups, self.pages = defaultdict(list), defaultdict(list)
        for name in ("a", "b"):
            site.add(name)

    def one(self):
        kinds = [self.work] * 6 + [self.pull] * 5 + [self.back_up] * 3 + [self.import_] * 2
        kinds += [self.kill, self.rewind, self.rewind, self.lose, self.clone, self.rename, self.move_card]
        kinds += [self.outage, self.repeat, self.kill_hub, self.compact]
        node = self.random.choice(self.site.nodes)
        self.random.choice(kinds)(node)
        if not node.store:
            self.site.wait(self.random.choice([1, 2, 9, 70]))
            node.start()

    def work(self, node):
        for index in range(len(node.cards)):
            if self.random.random() < 0.4:
                node.end(index)
                if self.random.random() < 0.8:
                    busy = self.random.randrange(101) / 100
                    node.run(next(self.site.numbers), self.random.choice(["alice", "bob", "carol"]), index, busy=busy)
            node.busy[node.cards[index].uuid] = self.random.randrange(101) / 100
        self.site.wait(self.random.choice([1, 1, 2, 3, 7]))

    def pull(self, node):
        with suppress(Refused):
            size, most = self.random.choice([1, 3, 500]), self.random.choice([2, 50])
            self.pages[node] += self.site.pull(node, size=size, most_pages=most)

    def back_up(self, node):
        self.backups[node].append(node.back_up())

    def import_(self, node):
        backup = self.random.choice([*self.backups[node], node.back_up()])
        self.site.import_(in_format_1(backup) if self.random.random() < 0.4 else backup)

    def kill(self, node):
        self.random.choice([node.kill, node.reboot])()

    def rewind(self, node):
        """A power cut, or a restore. What the ledger then held may still turn up."""
        if self.backups[node]:
            earlier = self.random.choice(self.backups[node])
            self.back_up(node)
            self.kill(node)
            node.restore(earlier, keep_mark=self.random.random() < 0.5)

    def lose(self, node):
        self.back_up(node)
        self.kill(node)
        node.restore(None)

    def clone(self, node):
        if len(self.site.nodes) < 4:
            clone = self.site.add(f"clone{next(self.site.numbers)}", start=False)
            clone.restore(self.random.choice([*self.backups[node], node.back_up()]))
            clone.reboot()
            self.site.wait(1)
            clone.start()

    def rename(self, node):
        node.kill()
        node.name = f"renamed{next(self.site.numbers)}"
        if self.random.random() < 0.6:
            node.target = Target(f"{node.name}:19400")
            self.site.list_targets()

    def move_card(self, node):
        other = self.random.choice(self.site.nodes)
        if other is not node and len(node.cards) > 1:
            node.reboot(), other.reboot()
            index = len(other.cards)
            other.cards.append(Card(node.cards.pop().uuid, index, index, "A100"))
            self.site.wait(3)
            other.start()

    def outage(self, _):
        for node in self.site.nodes:
            self.kill(node)
        self.site.now += 7 * 86400
        for node in self.site.nodes:
            node.start()

    def repeat(self, node):
        if self.pages[node]:
            with suppress(Refused):
                self.site.take(node, self.random.choice(self.pages[node]))

    def kill_hub(self, node):
        """Just before its commit."""

        def die(_):
            raise KeyboardInterrupt

        event.listen(self.site.database._engine, "commit", die)
        with pytest.raises(KeyboardInterrupt):
            self.site.pull(node)
        event.remove(self.site.database._engine, "commit", die)
        self.site.list_targets()

    def compact(self, _):
        self.site.maintain(days_later=40)


@pytest.mark.parametrize("seed", SEEDS)
def test_every_second_that_was_delivered_is_there_once(site, seed):
    mishaps = Mishaps(site, seed + 1000 * site.database.is_sqlite)
    for _ in range(MISHAPS):
        mishaps.one()
    site.wait(1)
    for node in site.nodes:  # a clone waits for its original
        with suppress(Refused):
            site.pull(node)
    site.pull()
    states, charges = truth(site.delivered)
    # A clone books `unknown` for the cards of its image, and that need not be taken.
    least = truth(each for each in site.delivered if not each.states.unknown or len(site.senders[each[:2]]) < 2)[0]
    assert least["unknown"] <= site.states()["unknown"] <= states["unknown"]
    assert states["busy"] and {**site.states(), "unknown": 0} == {**states, "unknown": 0}

    assert site.sums(schema.holding_spans, *HELD_STATES) == Counter({state: states[state] for state in HELD_STATES})
    short = site.sums(schema.gpu_spans, *States._fields)
    for length in (schema.HOUR, schema.DAY):
        assert site.sums(schema.node_totals, *States._fields, where=schema.node_totals.c.length == length) == short
    for user in ("alice", "bob", "carol"):
        own = schema.holdings.c.run.in_(select(schema.runs.c.id).where(schema.runs.c.user == user))
        assert site.sums(schema.holdings, *HELD_STATES, where=own) == Counter(
            {s: charges[user, s] for s in HELD_STATES}
        )
    site.maintain()
    reported = site.history.totals(EVER).by("user")
    assert (
        +Counter({(u, s): round(getattr(t, s) * SECOND) for u, t in reported.items() for s in HELD_STATES}) == charges
    )
