"""The three laws, over any history of jobs, readings, faults, restarts and clock steps."""

import tempfile
from itertools import pairwise

from gpuledger.devices.records import Activity, Card, Instance, Process, Reading
from gpuledger.ledger.accounts import SECOND
from gpuledger.ledger.shares import apportion
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.rig import Rig, census, job

UUIDS = ["GPU-A", "GPU-B"]
LAYOUTS = [(), (Instance("1", 3), Instance("2", 1)), (Instance("1", 7),)]
DEVICES = [(uuid, mig) for uuid in UUIDS for mig in ("", "1", "2")]

ratios = st.none() | st.floats(0, 1)
processes = st.builds(Process, st.integers(1, 6), st.none() | st.integers(0, 1 << 36), st.booleans(), ratios)
activities = st.builds(Activity, ratios, st.none() | st.lists(processes, max_size=4).map(tuple), *[ratios] * 4)


@st.composite
def readings(draw, uuid):
    instances = draw(st.sampled_from(LAYOUTS))
    card = Card(uuid, UUIDS.index(uuid), model="A100", slices=7 if instances else 0, instances=instances)
    activity = {mig: draw(activities) for _, mig in card.devices()}
    watts, counter = draw(st.none() | st.floats(0, 700)), draw(st.none() | st.integers(0, 10**8))
    return Reading(card, activity, {}, watts, counter, draw(st.booleans()))


@st.composite
def censuses(draw):
    jobs = [
        job(
            number,
            f"user{number % 2}",
            *draw(st.sets(st.sampled_from(DEVICES), max_size=3)),
            source=draw(st.sampled_from(["device-filter", "environment"])),
            suspended=draw(st.booleans()),
        )
        for number in sorted(draw(st.sets(st.integers(1, 4))))
    ]
    return census(*jobs, pids=draw(st.dictionaries(st.integers(1, 6), st.sampled_from([None, *jobs]))))


histories = st.lists(
    st.tuples(
        st.sampled_from([None, None, None, "restart", "reboot", "clock back", "clock ahead"]),
        st.integers(0, 40 * SECOND).map(lambda microseconds: microseconds / SECOND),
        st.tuples(*(st.none() | readings(uuid) for uuid in UUIDS)),
        censuses() | st.none(),
    ),
    min_size=2,
    max_size=10,
)


def play(history):
    """Yields each interval's length in microseconds, with the snapshots and scrapes at both of its ends."""
    with tempfile.TemporaryDirectory() as directory:
        rig, ends = Rig(directory, interval=15, dormant_after=5, keep_finished_jobs=3600), []
        for event, seconds, found, seen in history:
            if event == "restart":
                rig.restart()
            elif event == "reboot":
                rig.reboot(0)
            elif event:
                rig.now = rig.now._replace(wall=rig.now.wall + (3600 if event == "clock ahead" else -3600))
            ends.append((round(seconds * SECOND), rig.step(filter(None, found), seen, seconds), rig.scrape()))
    for (_, before, earlier), (elapsed, after, later) in pairwise(ends):
        yield elapsed, before.accounts, after.accounts, earlier, later


@settings(max_examples=80)
@given(histories)
def test_a_gpus_states_grow_by_the_time_elapsed(history):
    for elapsed, before, after, _, _ in play(history):
        for uuid in before.gpus.keys() & after.gpus.keys():
            assert sum(after.gpus[uuid].states) - sum(before.gpus[uuid].states) == elapsed


@settings(max_examples=80)
@given(histories)
def test_users_and_jobs_grow_by_as_much_as_the_gpus(history):
    for _, before, after, _, _ in play(history):
        for state in range(3):
            gpus = sum(
                gpu.states[state] - (before.gpus[uuid].states[state] if uuid in before.gpus else 0)
                for uuid, gpu in after.gpus.items()
            )
            for old, new in ((before.users, after.users), (before.holdings, after.holdings)):
                assert gpus == sum(a.usage[state] - (old[k].usage[state] if k in old else 0) for k, a in new.items())
        assert all(holding.usage.dormant <= holding.usage.idle for holding in after.holdings.values())


@settings(max_examples=80)
@given(histories)
def test_no_counter_goes_down(history):
    for _, _, _, earlier, later in play(history):
        now = later.counters()
        assert all(now[series] >= value for series, value in earlier.counters().items() if series in now)


@given(st.integers(0, 10**13), st.lists(st.floats(0, 1e6), min_size=1, max_size=20).filter(any))
def test_apportioning_loses_nothing_and_gives_nothing_for_no_weight(total, weights):
    parts = apportion(total, weights)
    assert sum(parts) == total
    assert all(part >= 0 and (weight or not part) for part, weight in zip(parts, weights, strict=True))
