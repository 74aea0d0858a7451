import pytest
from gpuledger.daemon.backlog import Backlog
from gpuledger.daemon.lookout import Look
from gpuledger.devices.readings import Survey
from gpuledger.history.ledger_file import LedgerFile
from gpuledger.history.records import Period
from gpuledger.ledger.accounts import SECOND

from tests.support.rig import START, A, Rig, census, job, reading
from tests.support.scrape import Growth

SEEN = census(job(1, "alice", A))


def feed(rig, backlog, pauses, is_news=False):
    for pause in pauses:
        rig.wait(pause)
        backlog.add(Look(rig.now, Survey((reading(A, 0.25),)), SEEN, {}, False, is_news))


@pytest.mark.parametrize(
    ("interval", "is_news", "booked"),
    [(1, False, [5, 10]), (1, True, list(range(1, 11))), (15, False, list(range(15, 151, 15)))],
)
def test_quiet_intervals_are_published_together_and_only_once_committed(tmp_path, interval, is_news, booked):
    rig, published = Rig(tmp_path, interval), []
    rig.run(0, [reading(A, 0.25)], SEEN)
    feed(rig, Backlog(rig.keeper, interval, published.append), [interval] * 10, is_news)
    assert [sum(snapshot.accounts.gpus[A.uuid].states) / SECOND for snapshot in published] == booked
    rig.restart()
    assert rig.keeper.books.accounts.gpus[A.uuid].states == published[-1].accounts.gpus[A.uuid].states
    assert published[-1].accounts.gpus[A.uuid].states.busy == booked[-1] * SECOND / 4


def test_a_pause_among_quiet_intervals_is_not_smeared_over_the_time_before(tmp_path):
    rig = Rig(tmp_path)
    rig.run(0, [reading(A, 0.25)], SEEN)
    feed(rig, Backlog(rig.keeper, 1, lambda snapshot: None), [1, 1, 100, 1, 1])
    (before,) = LedgerFile(str(tmp_path / "ledger.db")).capacity(Period(START, START + 2), 1).steps
    assert (before["busy"], before["unmeasured"]) == (0.5, 0)


def test_a_scrape_gets_the_last_interval_without_waiting_for_the_others(serve):
    daemon = serve()
    scrapes, steps = [daemon.watch().after], []

    def has_seen_a_run_of_single_intervals(scrape):
        if seconds := Growth(scrapes[-1], scrape).seconds:
            steps.append(seconds)
        scrapes.append(scrape)
        return len(steps) >= 3 and max(steps[-3:]) < 0.5

    daemon.when(has_seen_a_run_of_single_intervals)
