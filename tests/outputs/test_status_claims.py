"""The status page, `top` and Ganglia claim only what was measured, and agree with /metrics."""

import html
import re
import time
from types import SimpleNamespace

import pytest
from gpuledger.analysis import status
from gpuledger.devices.records import Activity, Card, DeviceSample, Instance, Process, Reading, Xid
from gpuledger.devices.sensors import Sensor
from gpuledger.history import exporter
from gpuledger.jobs.records import BLIND_SPOTS
from gpuledger.outputs import status_page
from gpuledger.outputs.ganglia.metrics import metrics
from gpuledger.outputs.snapshot import CollectorStatus
from gpuledger.outputs.status_notices import timestamp

from tests.support.daemon import answer
from tests.support.rig import A, B, Rig, census, job

GIB = 1 << 30
SPLIT = Card("GPU-M", 0, 0, "A100", slices=7, instances=(Instance("7", 1, "1g.10gb"), Instance("10", 2, "2g.20gb")))
ALICE = job(11, "alice", A)


def reading(card, busy, *uses, **more):
    """`uses` are those of the pids 1, 2 and so on."""
    processes = tuple(Process(pid, GIB, use=use) for pid, use in enumerate(uses, 1))
    return Reading(card, {"": Activity(busy, processes)}, {(Sensor.UTILIZATION,): busy}, **more)


def of_instance(busy, *pids):
    activity = {"7": Activity(busy, tuple(Process(pid, GIB) for pid in pids)), "10": Activity(busy and 0, ())}
    return Reading(SPLIT, activity, {} if busy is None else {(Sensor.INSTANCE_UTILIZATION, "7"): busy})


def texts(snapshot, element):
    """Of each element that opens so."""
    found = re.findall(rf"<{element}>(.*?)</{element.split()[0]}>", status_page.render(snapshot), re.S)
    return [" ".join(html.unescape(re.sub(r"<[^>]*>", " ", each)).split()) for each in found]


def holders(rig):
    return texts(rig.snapshot, 'li class="holder"')


def top(rig):
    client = SimpleNamespace(name="http://node:1", get=lambda path: rig.scrape())
    return status.document(exporter.seats(client), None)


def columns(document, *keys):
    return [tuple(row[key] for key in keys) for row in document["rows"]]


def ganglia(snapshot):
    sent = [(metric.name, metric.value) for metric in metrics(snapshot.current())]
    assert len(sent) == len(dict(sent)), "a name is sent twice"
    return dict(sent)


@pytest.fixture
def rig(tmp_path):
    return Rig(tmp_path)


def test_work_on_an_instance_with_no_utilization_is_no_reading(rig):
    alice = job(11, "alice", (SPLIT.uuid, "7"))
    rig.run(90, [of_instance(None)], census(alice))
    assert holders(rig) == ["alice job 11 no process now · held 1 min no work for 1 min"]
    assert columns(top(rig), "state", "idle_seconds") == [("idle", 90), ("free", 0)]
    assert ganglia(rig.snapshot)["gpu_use_num"] == 0

    rig.run(30, [of_instance(None, 1)], census(alice, pids={1: alice}))
    assert holders(rig) == ["alice job 11 no reading · 1.0 GiB · held 2 min"]
    assert columns(top(rig), "state", "efficiency", "quiet_seconds")[0] == ("unmeasured", None, None)
    assert top(rig)["users"][0]["idle_gpus"] == 0
    assert ganglia(rig.snapshot)["gpu_use_num"] == 1

    rig.run(2, [of_instance(None)], census(alice))
    assert "%" not in holders(rig)[0]
    assert columns(top(rig), "state", "efficiency")[0] == ("idle", None)


def test_a_measured_instance_has_its_own_share_and_spare_slices_are_named(rig):
    alice = job(11, "alice", (SPLIT.uuid, "7"))
    rig.run(5, [of_instance(0.8, 1)], census(alice, pids={1: alice}))
    assert "80% busy now" in holders(rig)[0]
    (card,) = texts(rig.snapshot, "section")
    assert re.search(r"instance 7 busy 1g.10gb · 80% busy .* instance 10 free 2g.20gb · 0% busy MIG .*: 4 of 7", card)


def test_a_card_in_mig_mode_with_no_instance_is_free(rig):
    rig.run(2, [Reading(SPLIT._replace(instances=()), {}, {})], census())
    assert re.fullmatch("GPU 0 A100 free .* slices in no instance: 7 of 7", texts(rig.snapshot, "section")[0])


def test_sharers_show_their_use_now_and_a_labelled_lifetime(rig):
    bob = job(12, "bob", A)
    both = census(ALICE, bob, pids={1: ALICE, 2: bob})
    rig.run(9, [reading(A, 1.0, 0.5, 0.5)], both)
    scrape = rig.run(1, [reading(A, 0.7, 0.6, 0.1)], both)
    assert scrape.value("gpu_utilization_ratio") == 0.7 and texts(rig.snapshot, 'p class="facts"') == ["70% busy"]
    assert holders(rig) == [
        "alice job 11 60% busy now · 1.0 GiB · held 10 s · lifetime efficiency 97%",
        "bob job 12 10% busy now · 1.0 GiB · held 10 s · lifetime efficiency 97%",
    ]
    rig.run(1, [reading(A, 0.6, 0.6, 0)], both)
    assert "0% busy now" in holders(rig)[1]
    assert columns(top(rig), "user", "state") == [("alice", "busy"), ("bob", "idle")]


def test_a_lifetime_figure_names_its_gap(rig):
    seen = census(ALICE, pids={1: ALICE})
    rig.run(5, [reading(A, 0.9, None)], seen)
    rig.run(10, DeviceSample(unreadable=(0,)), seen)
    rig.run(5, [reading(A, 0.9, None)], seen)
    assert holders(rig)[0].endswith("lifetime efficiency 90% · 50% of its time unmeasured")


def test_work_on_another_engine_is_shown_beside_the_kernels(rig):
    rig.run(1, [Reading(A, {"": Activity(0.0, (), engine_busy=0.95)}, {})], census())
    assert texts(rig.snapshot, 'p class="facts"') == ["95% busy (kernels 0%)"]


@pytest.mark.parametrize("busy", [0.9, 0.0])
def test_nothing_is_claimed_of_a_lost_card(tmp_path, busy):
    rig, seen = Rig(tmp_path, start=time.time() - 71), census(ALICE, pids={1: ALICE})
    rig.run(70, [reading(A, busy, None), reading(B, 0)], seen)
    rig.run(1, DeviceSample((reading(B, 0),), (0,)), seen)
    assert holders(rig) == ["alice job 11 no reading · held 1 min"]
    for document in (top(rig), answer("top", "--state-dir", tmp_path)):
        assert columns(document, "state", "idle_seconds") == [("unmeasured", 0), ("free", 0)]


def test_quiet_time_that_stands_still_is_not_shown(rig):
    rig.run(70, [reading(A, 0)], census(ALICE))
    assert texts(rig.snapshot, "mark") == ["no work for 1 min"]
    rig.run(5, [reading(A, 0)], census(ALICE._replace(suspended=True)))
    assert texts(rig.snapshot, "mark") == ["suspended"]


def test_an_xid_is_dated_and_is_past_once_the_card_is_sound(rig):
    def faults():
        return texts(rig.snapshot, 'p class="fault"')

    rig.run(1, [reading(A, 0)], census())
    at = timestamp(rig.step(DeviceSample(unreadable=(0,), xids=(Xid(A.uuid, 79),)), census()).wall)
    assert faults() == [f"Xid 79 (fell off the bus) at {at}, 0 s ago"]
    rig.reboot(600)
    rig.run(1, [reading(A, 0)], census())
    assert faults() == [f"In the past: Xid 79 (fell off the bus) at {at}, 10 min ago"]
    released = rig.step(DeviceSample(error="released"), census())._replace(released=True)
    assert not texts(released, "mark")
    rig.step(DeviceSample((reading(A, 0, faulty=True),), xids=(Xid(A.uuid, 48),)), census())
    assert [text.partition(" (")[0] for text in faults()] == ["faulty: memory errors", "Xid 48", "In the past: Xid 79"]


def test_a_missing_card_does_not_speak_for_the_one_that_took_its_index(rig):
    rig.run(1, [reading(A, 0), reading(B, 0)], census())
    rig.reboot(60)
    moved = B._replace(gpu=0)
    alice = job(11, "alice", moved)
    rig.run(2, [reading(moved, 0.5, None)], census(alice, pids={1: alice}))
    assert texts(rig.snapshot, "h2") == ["GPU 0 A100 busy", "Missing card A100 unknown"]
    sent = ganglia(rig.snapshot)
    assert (sent["gpu_num"], sent["gpu0_uuid"], sent["gpu0_user"]) == (1, B.uuid, "alice")
    assert columns(top(rig), "device", "uuid") == [("0", B.uuid), ("missing", A.uuid)]
    rig.step(DeviceSample(error="released"), census(alice))
    assert texts(rig.snapshot, "h2") == ["GPU 0 A100 unmeasured", "Missing card A100 unknown"]


def test_a_card_that_is_listed_but_unreadable_is_not_missing(rig):
    rig.run(1, [reading(A, 0), reading(B, 0)], census())
    rig.reboot(60)
    rig.run(1, DeviceSample((reading(A, 0),), (1, 2)), census())
    assert texts(rig.snapshot, "h2") == ["GPU 0 A100 free", "GPU 1 A100 unknown", "GPU 2 unknown"]
    assert "0 of 3 GPUs held, 2 with holder unknown" in texts(rig.snapshot, "header")[0]
    assert columns(top(rig), "device", "state") == [("0", "free"), ("1", "unknown"), ("2", "unknown")]
    assert [ganglia(rig.snapshot)[name] for name in ("gpu_num", "gpu2_job")] == [3, "unknown"]


@pytest.mark.parametrize("seconds", [5, 70])
def test_holders_are_unknown_while_the_jobs_cannot_be_read(rig, seconds):
    readings = [reading(A, 0.9, None), reading(B, 0)]
    rig.run(5, readings, census(ALICE, pids={1: ALICE}))
    rig.run(seconds, readings, None)
    rig.snapshot = rig.snapshot._replace(collectors={"jobs": CollectorStatus("no answer")})
    cards = texts(rig.snapshot, "section")
    assert all("Holder unknown: the jobs cannot be read" in card and "nobody" not in card for card in cards)
    assert ("Last known: alice job 11" in cards[0]) == (seconds < 60)
    assert "2 GPUs, holder unknown" in texts(rig.snapshot, "header")[0]
    assert columns(top(rig), "state") == [("unmeasured" if seconds < 60 else "unknown",), ("unknown",)]
    assert top(rig)["holder_unknown_on"] == ["node"]
    assert [ganglia(rig.snapshot)[name] for name in ("gpu0_user", "gpu1_job", "gpu_use_num")] == ["unknown"] * 2 + [1]


def test_an_untraced_process_or_a_job_with_no_user_is_not_nobody(rig):
    rig.run(2, [reading(A, 0.9, None), reading(B, 0)], census()._replace(unnamed=frozenset({(B.uuid, "")})))
    untraced, unnamed = texts(rig.snapshot, "section")
    assert "stray" in untraced and "Holder unknown: a process on it cannot be traced" in untraced
    assert "A100 unknown" in unnamed and "Holder unknown: it is granted to a job" in unnamed
    assert columns(top(rig), "state")[0] == ("unknown",)


def test_a_stalled_daemon_says_so_once_and_claims_nothing(rig):
    rig.run(10, [reading(A, 0.9, None), reading(B, 0)], census(ALICE, pids={1: ALICE}))
    collectors = dict.fromkeys(("devices", "jobs", "store"), CollectorStatus())
    stalled = rig.snapshot._replace(expires=0, collectors=collectors, blind_spots=("scheduler",))
    assert texts(stalled, 'p class="notice"') == [
        f"The daemon has stalled. Nothing has been read since {timestamp(stalled.wall)}."
    ]
    assert not re.search(r"%|\bnow\b|nobody|GiB", " ".join(texts(stalled, "section")))
    sent = ganglia(stalled)
    assert (sent["gpu_unknown"], sent["gpu0_job"]) == (2, "unknown") and "gpu_use_num" not in sent


def test_each_notice_is_a_sentence_and_stands_once(rig):
    waiting = dict.fromkeys(("devices", "jobs"), CollectorStatus("no answer from <b>"))
    snapshot = rig.step([], None)._replace(collectors=waiting, blind_spots=tuple(BLIND_SPOTS))
    first, *spots = texts(snapshot, 'p class="notice"')
    assert first == "Devices and jobs: no answer from <b>."
    assert len(spots) == len(BLIND_SPOTS) and all(text[0].isupper() and text.endswith(".") for text in spots)
    assert "No GPU has been read" in texts(snapshot, "header")[0]


def test_an_array_task_has_one_name_and_it_is_not_taken_from_the_key(rig):
    task, pod = job(503, "alice", A, array_id="500_3"), job("secret/pod", "bob", scheduler="kubernetes")
    rig.run(2, [reading(A, 0.5, 0.25, 0.25)], census(task, pod, pids={1: task, 2: pod}))
    jobs = rig.snapshot.accounts.jobs
    for key, account in jobs.items():
        jobs[key] = account._replace(job=account.job._replace(id=account.job.id.replace("secret", "masked")))
    own, guest = holders(rig)
    assert own.startswith("alice job 500_3 ")
    assert guest.startswith("bob pod masked/pod ") and guest.endswith("on a GPU granted to job 500_3")
    assert ganglia(rig.snapshot)["gpu0_job"] == "500_3,masked/pod"


def test_a_requeued_jobs_earlier_run_is_not_its_use_now(tmp_path):
    rig, seen = Rig(tmp_path, keep_finished_jobs=1), census(ALICE, pids={1: ALICE})
    rig.run(20, [reading(A, 1.0, None)], seen)
    rig.run(5, [reading(A, 0)], census())
    rig.run(1, [reading(A, 0.1, None)], seen)
    assert re.search("no reading|10% busy now", holders(rig)[0])
    rig.run(1, [reading(A, 0.1, None)], seen)
    assert "10% busy now" in holders(rig)[0]
