"""`policy replay`, from ledgers and from a hub."""

import time

from gpuledger import api
from gpuledger.analysis.policy.past_runs import PastRun
from gpuledger.devices.records import Activity, Process
from gpuledger.hub.database import Database
from gpuledger.inputs.times import Clock
from pytest import approx

from tests.support import uio
from tests.support.daemon import answer, gpuledger, refusal
from tests.support.hub import EVER, Site
from tests.support.policy import set_busy
from tests.support.rig import START, Rig
from tests.support.slurm import ScriptedSlurm


def steps(found):
    return [(row["job"], row["action"]) for row in found["rows"] if row["action"] != "last_warning"]


def test_it_agrees_with_what_the_hub_observed_and_names_who_went_back_to_work(policed):
    policed.configure("breaker_jobs: 0", usual="mode: observe, warn_after: 30m, cancel_after: 1h")
    node, other = policed.add("gpu1", gpus=8), policed.add("gpu2")
    for index, name in enumerate(("idle", "pauses", "short pause", "busy", "encodes")):
        policed.slurm.begin(name, "alice", (node, index), busy=1)
    policed.slurm.begin("forged", "alice", (node, 5), in_the_books={"source": "environment"})
    policed.slurm.begin("blind", "alice", (other, 0))
    policed.go(10)
    encoding = {"": Activity(0.0, (Process(104),), engine_busy=0.3)}
    node.changed_readings[node.cards[4].uuid] = lambda reading: reading._replace(activity=encoding)
    for name in ("idle", "pauses", "short pause"):
        set_busy(policed, name, 0)
    policed.go(40)
    set_busy(policed, "short pause", 1)
    other.kill()
    policed.go()
    other.start()
    policed.go(39)
    set_busy(policed, "pauses", 1)
    policed.go(10)

    def replay(books):
        return books.policy_replay(since=START, until=policed.now, compare=["45m/90m"])

    found = replay(api.Connection(lambda: policed.history, policed.settings))
    from_ledgers = replay(api.connect(state_dir=[node.directory, other.directory], site=policed.settings))
    assert [row | {"evidence": None} for row in from_ledgers["rows"]] == [
        row | {"evidence": None} for row in found["rows"]
    ]
    observed = {(e.job, e.action): e.at for e in policed.record().entries if e.action in ("warn", "cancel")}
    assert set(steps(found)) == observed.keys() and {job for job, action in observed if action == "cancel"} == {
        "idle",
        "pauses",
    }
    for row in (row for row in found["rows"] if row["action"] != "last_warning"):
        assert Clock.in_zone("UTC").moment(row["at"], "at") == approx(observed[row["job"], row["action"]], abs=420)
    ended = {row["job"]: row for row in found["rows"] if row["action"] == "cancel"}
    assert (ended["idle"]["went_back_to_work"], ended["pauses"]["went_back_to_work"]) == (False, True)
    own, longer = found["thresholds"]
    assert (own["warned"], own["cancelled"], own["went_back_to_work"]) == (4, 2, 1)
    assert own["won_hours"] == approx(0.5, abs=0.1) and own["later_busy_hours"] == approx(10 / 60)
    assert (longer["warned"], longer["cancelled"], longer["went_back_to_work"]) == (3, 0, 0)


def test_the_cap_the_breaker_the_queue_and_the_commands_output(database, url, hubs, tmp_path):
    site = Site(database, tmp_path, start=(int(time.time()) - 4 * 3600) // 300 * 300)
    node, slurm = site.add("gpu1", gpus=8), ScriptedSlurm(site)
    for index in range(6):
        slurm.run(index + 1, "=alice", node, index, in_the_books={"busy": 0})
    site.wait(150)
    slurm.submit(9, "bob")
    site.wait(50)
    slurm.start(9, node, 7)
    site.wait(5)
    slurm.read()
    (policy := tmp_path / "site.yml").write_text("policy: {max_cancellations_per_hour: 4, only_while_jobs_wait: true}")
    source = *hubs(url, [], "--no-slurm").start().source, "--site", policy
    found = answer("policy", "replay", *source)
    assert [(row["cancel_after_seconds"], row["cancelled"]) for row in found["thresholds"]] == [
        (3600, 4),
        (7200, 4),
        (14400, 0),
    ]
    assert steps(found)[0] == ("", "breaker") and found["thresholds"][1]["breaker_trips"] == 1
    assert [row["won_hours"] for row in found["rows"] if row["action"] == "cancel"] == [approx(45 / 60, abs=0.1)] * 4
    assert "Went back to work" in gpuledger("policy", "replay", *source).stdout
    assert ",'=alice,warn," in gpuledger("policy", "replay", "--format", "csv", *source).stdout
    assert "such as 30m/1h" in refusal("policy", "replay", "--compare", "soon", *source, status=2)
    without_queue = answer("policy", "replay", "--state-dir", node.directory, "--site", policy)
    assert not without_queue["thresholds"][1]["cancelled"] and "has no queue" in without_queue["notes"][-1]


def test_a_command_that_needs_a_hub_says_so(tmp_path):
    (site := tmp_path / "site.yml").write_text("")
    for command in (["policy", "log"], ["policy", "pause"], ["keep", "1"]):
        assert "give --hub" in refusal(*command, "--site", site, status=2)


def test_the_oslo_trace(data, tmp_path):
    """docs/policy-replay.md has these figures."""
    rig = Rig(tmp_path, uio.STEP, uio.START, node="ml8")
    list(uio.replay(rig, data))
    rig.store.close()
    flags = "--state-dir", tmp_path, "--since", "2023-06-22", "--until", "2023-06-28", "--timezone", "UTC"
    print(gpuledger("policy", "replay", *flags, "--compare", "10m/20m", "30m/1h", "2h/4h").stdout)
    found = answer("policy", "replay", *flags, "--compare", "10m/20m", "30m/1h", "2h/4h")
    (never_used,) = (row for row in found["rows"] if (row["job"], row["action"]) == ("2447150", "cancel"))
    assert never_used["won_hours"] == approx(248 / 12 - 2) and not never_used["went_back_to_work"]
    figures = [(row["warned"], row["cancelled"], row["went_back_to_work"]) for row in found["thresholds"]]
    assert figures == [(8, 5, 3), (5, 4, 2), (4, 4, 2), (4, 1, 0)]
    assert [row["won_hours"] for row in found["thresholds"]] == approx([23.25, 21.92, 19.92, 16.67], abs=0.005)


def test_a_step_that_prometheus_left_out_is_no_gap(tmp_path):
    site = Site(Database.open(str(tmp_path)), tmp_path)
    site.add("gpu1").run(1, "alice", 0, busy=0)
    site.wait(60)
    site.pull()
    stretches = [use._replace(until=use.until - 44) for use in site.history.stretches(["1"], EVER)]
    job = PastRun(stretches, [], 1800).at(START + 3000, 60, 7200)
    assert (job.doubt, job.quiet, job.measured_for) == ("", 3000, 3000)
