"""Simulated nodes with real ledgers, and a hub's database that pulls from them in this process."""

import json
import shutil
import sqlite3
from collections import Counter, defaultdict
from contextlib import closing
from itertools import count
from typing import NamedTuple

from gpuledger.daemon.pipeline import Pipeline
from gpuledger.devices.records import Card, DeviceSample
from gpuledger.feed import pages
from gpuledger.hub import importer, maintenance, nodes, schema
from gpuledger.hub.history import HubHistory
from gpuledger.hub.ingest import validation
from gpuledger.hub.ingest.pages import store_pulled
from gpuledger.hub.targets import Target
from gpuledger.inputs.times import Period
from gpuledger.jobs.records import HostUsage
from gpuledger.ledger import migrations
from gpuledger.ledger.accounts import SECOND, GpuAccount, Holding, Moment, States
from gpuledger.ledger.store import Store
from gpuledger.outputs.feed_route import with_the_present
from gpuledger.settings.config import Config
from gpuledger.settings.site import SiteSettings
from sqlalchemy import func, select

from tests.support.rig import START, census, job, key, reading

STEP = 60
EVER = Period(START - 86400, START + 400 * 86400)


class Booked(NamedTuple):
    """What one card gained in one interval, as the ledger's arithmetic gave it, before any file or feed."""

    uuid: str
    first_seen: int
    total: int
    since: int
    until: int
    states: States
    charges: tuple
    """Each a user, and the three held states."""


class _RecordingStore(Store):
    def __init__(self, node):
        super().__init__(str(node.directory), Config(), node.name)
        self._node = node

    def load(self):
        saved = super().load()
        self._known = {account.serial: account for kind in saved.accounts for account in kind.values()}
        return saved

    def recall(self, key, now):
        if saved := super().recall(key, now):
            self._known |= {account.serial: account for account in (saved.account, *saved.holdings.values())}
        return saved

    def add(self, changes):
        before, self._known = self._known, self._known | changes.accounts
        charges = {}
        for new in (account for account in changes.accounts.values() if isinstance(account, Holding)):
            gain = new.run_usage.since(before[new.serial].run_usage) if new.serial in before else new.run_usage
            charges.setdefault(new.gpu_serial, []).append((self._known[new.job_serial].job.user, gain[:3]))
        for new in (account for account in changes.accounts.values() if isinstance(account, GpuAccount)):
            gain = new.states.since(before[new.serial].states if new.serial in before else States())
            until, account = round(new.until * SECOND), (new.card.uuid, round(new.first_seen * SECOND), sum(new.states))
            if any(gain):
                own = tuple(sorted(charges.get(new.serial, ())))
                self._node.booked.append(Booked(*account, until - sum(gain), until, gain, own))
        super().add(changes)


class Backup(NamedTuple):
    path: object
    booked: list


class SimulatedNode:
    def __init__(self, site, name, gpus=2):
        self.site, self.name, self.target = site, name, Target(f"{name}:19400")
        self.directory = site.new_directory()
        self.cards = [Card(f"GPU-{name}-{index}", index, index, "A100") for index in range(gpus)]
        self.jobs, self.busy = {}, {}
        """By UUID."""
        self.xids, self.changed_readings = [], {}
        """Those of the next interval; and by UUID, a function that returns another reading, or None for none."""
        self.boot, self.booked, self.store = f"boot {site.now}", [], None

    def start(self):
        self.kill()
        self.store = _RecordingStore(self)
        self._pipeline = Pipeline(self.name, Config(), STEP, self.store)
        self.step()
        return self

    def kill(self):
        if self.store:
            self.store._file.close()
        self.store = None

    def reboot(self):
        self.kill()
        self.boot, self.jobs = f"boot {next(self.site.numbers)}", {}

    def run(self, jobid, user, *indices, busy=1.0, **about):
        started = job(jobid, user, *(self.cards[index] for index in indices), **about)
        for index in indices:
            self.jobs[self.cards[index].uuid], self.busy[self.cards[index].uuid] = started, busy

    def end(self, *indices):
        ended = [self.jobs.get(self.cards[index].uuid) for index in indices]
        self.jobs = {uuid: running for uuid, running in self.jobs.items() if running not in ended}

    def step(self):
        own = {100 + card.gpu: self.jobs[card.uuid] for card in self.cards if card.uuid in self.jobs}
        readings = [
            reading(card, self.busy[card.uuid], 100 + card.gpu, watts=250)
            if card.uuid in self.jobs
            else reading(card, 0)
            for card in self.cards
        ]
        readings = [self.changed_readings.get(each.card.uuid, lambda same: same)(each) for each in readings]
        sample, self.xids = DeviceSample(tuple(filter(None, readings)), xids=tuple(self.xids)), []
        hosts = {key(each): HostUsage(cpu=round((self.site.now - START) * SECOND), cores=4) for each in own.values()}
        now = Moment(self.boot, round((self.site.now - START + 1) * SECOND), self.site.now + self.site.clock_error)
        self.snapshot = self._pipeline.enter(now, sample, census(*own.values(), pids=own), {}, hosts)

    def back_up(self):
        path = self.site.new_directory() / "ledger.db"
        with closing(sqlite3.connect(self.directory / "ledger.db")) as db, closing(sqlite3.connect(path)) as copy:
            db.backup(copy)
        return Backup(path, list(self.booked))

    def restore(self, backup, keep_mark=False):
        """With no backup the ledger is lost. The file `published` outlives a power cut only sometimes."""
        self.kill()
        old, self.directory = self.directory, self.site.new_directory()
        self.booked = list(backup.booked) if backup else []
        if backup:
            shutil.copy(backup.path, self.directory)
        if keep_mark and (old / "published").exists():
            shutil.copy2(old / "published", self.directory)

    def page(self, cursor="", size=500):
        with closing(sqlite3.connect(self.directory / "ledger.db")) as db:
            page = pages.read(db, cursor, size)
        here = {card.uuid for card in self.cards}
        return page._replace(cards=[c._replace(is_present=c.uuid in here and not c.is_retired) for c in page.cards])

    def page_now(self, cursor):
        """As the daemon serves it."""
        return with_the_present(self.page(cursor), self.snapshot)


def in_format_1(backup):
    """The same rows, as far as 0.1.0 had their columns."""
    path = backup.path.with_name("format-1.db")
    path.unlink(missing_ok=True)
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        migrations.apply(db, 1)
        columns = [name.split(".") for name in migrations.columns_of(db)]
        db.execute("ATTACH ? AS new", (str(backup.path),))
        for table in {table for table, _ in columns}:
            names = ", ".join(name for own, name in columns if own == table)
            db.execute(f"INSERT INTO main.{table} ({names}) SELECT {names} FROM new.{table}")
        moment, serial, entries = json.loads(db.execute("SELECT record FROM main.live").fetchone()[0])
        lengths = {"gpus": 11, "holdings": 14, "users": 9}
        entries = [[*entry[: lengths[entry[0]]], entry[-1]] for entry in entries if entry[0] in lengths]
        db.execute("UPDATE main.live SET record = ?", (json.dumps([moment, serial, entries]),))
    return backup._replace(path=path)


class Site:
    def __init__(self, database, directory, start=START):
        self.database, self._directory, self.now, self.clock_error = database, directory, start, 0
        self.numbers, self.nodes, self.cursors = count(), [], {}
        self.delivered, self.senders = set(), defaultdict(set)
        """The nodes that have delivered each account."""
        self.history = HubHistory(database)

    def new_directory(self):
        (directory := self._directory / f"state-{next(self.numbers)}").mkdir()
        return directory

    def add(self, name, gpus=2, start=True):
        self.nodes.append(node := SimulatedNode(self, name, gpus))
        self.list_targets()
        return node.start() if start else node

    def list_targets(self):
        self.cursors = nodes.set_targets(self.database, "hub", [node.target for node in self.nodes], 60 * SECOND)

    def wait(self, minutes):
        for _ in range(minutes):
            self.now += STEP
            for node in (node for node in self.nodes if node.store):
                node.step()

    def poll(self, node):
        return nodes.Poll("hub", node.target, round(self.now * SECOND) + next(self.numbers), 60 * SECOND)

    def take(self, node, page):
        store_pulled(self.database, self.poll(node), validation.parsed(json.dumps(page._asdict())))
        self.cursors[node.target] = page.cursor

    def pull(self, *chosen, size=500, most_pages=10**6):
        """Returns the pages."""
        taken = []
        for node in chosen or [node for node in self.nodes if node.store]:
            for _ in range(most_pages):
                self.take(node, page := node.page(self.cursors[node.target], size))
                taken.append(page)
                accounts = {card.id: (card.uuid, card.first_seen) for card in page.cards}
                reached = {accounts[span.card]: span.total for span in page.spans}
                self.delivered |= {each for each in node.booked if each.total <= reached.get(each[:2], 0)}
                for account in accounts.values():
                    self.senders[account].add(node)
                if not page.more:
                    break
        return taken

    def import_(self, backup):
        added = importer.import_ledger(self.database, str(backup.path))[1]
        self.delivered |= set(backup.booked)
        return added

    def maintain(self, days_later=0, **settings):
        now = round((self.now + days_later * 86400) * SECOND)
        list(maintenance.steps(self.database, SiteSettings(**settings), now))

    def sums(self, table, *names, where=True):
        with self.database.reading() as db:
            found = db.execute(select(*(func.sum(table.c[name]) for name in names)).where(where)).one()
        return Counter({name: int(value or 0) for name, value in zip(names, found, strict=True)})

    def rows(self, table):
        with self.database.reading() as db:
            return db.scalar(select(func.count()).select_from(table))

    def states(self):
        """In microseconds, with those that are zero left out."""
        return self.sums(schema.gpu_spans, *States._fields) + self.sums(schema.long_gpu_spans, *States._fields)

    def minutes(self):
        return {state: amount / SECOND / 60 for state, amount in self.states().items()}

    def held_minutes(self, by="user", period=EVER):
        return {name: round(own.held / 60, 6) for name, own in self.history.totals(period).by(by).items()}
