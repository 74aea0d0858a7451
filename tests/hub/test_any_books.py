"""Whatever a ledger books, with MIG, shared cards, restarts and steps of the clock, the hub has the same."""

import sqlite3
from collections import Counter
from contextlib import closing
from types import SimpleNamespace

from gpuledger.feed import pages
from gpuledger.hub import nodes, schema
from gpuledger.hub.targets import Target
from gpuledger.ledger.accounts import HELD_STATES, States
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.ledger.test_laws import histories
from tests.support.rig import START, Rig


def ledgers_own(directory, table, names):
    with closing(sqlite3.connect(directory / "ledger.db")) as db:
        sums = db.execute(f"SELECT {', '.join(f'ifnull(sum({name}), 0)' for name in names)} FROM {table}").fetchone()
    return Counter(dict(zip(names, sums, strict=True)))


def test_the_hub_has_the_ledgers_totals(site):
    site.now, truth = START + 86400, {"gpus": Counter(), "holdings": Counter()}

    @settings(max_examples=15)
    @given(histories, st.randoms(use_true_random=True))
    def play(history, draw):
        rig = Rig(directory := site.new_directory(), interval=300, dormant_after=5, node=directory.name)
        node = SimpleNamespace(target=Target(directory.name))
        site.cursors = nodes.set_targets(site.database, directory.name, [node.target], 1)

        def pull():
            with closing(sqlite3.connect(directory / "ledger.db")) as db:
                while True:
                    page = pages.read(db, site.cursors[node.target], draw.choice([1, 500]))
                    own = [card._replace(uuid=f"{card.uuid} of {directory.name}") for card in page.cards]
                    site.take(node, page._replace(cards=own))
                    if not page.more:
                        return

        for event, seconds, found, seen in history:
            if event in ("clock back", "clock ahead"):
                rig.set_clock(3600 if event == "clock ahead" else -3600)
            elif event:
                rig.reboot(0) if event == "reboot" else rig.restart()
            rig.step(filter(None, found), seen, 7 * seconds)
            if draw.random() < 0.6:
                pull()
        rig.store.close()
        pull()
        truth["gpus"] += ledgers_own(directory, "gpus", States._fields)
        truth["holdings"] += ledgers_own(directory, "holdings", HELD_STATES)
        assert (site.states(), +site.sums(schema.holdings, *HELD_STATES)) == (truth["gpus"], truth["holdings"])

    play()
    assert truth["holdings"]
