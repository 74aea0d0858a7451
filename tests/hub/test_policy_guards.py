"""A job is cancelled only when all of the conditions hold. It is warned after 5 minutes, and ends after 10."""

import shutil
import subprocess
from contextlib import closing

import pytest
from gpuledger.devices.records import Activity, Process, Xid
from gpuledger.history.policy_records import PAUSE, Entry
from gpuledger.hub import backup, erasure
from gpuledger.hub.database import Database
from gpuledger.hub.policy import state
from gpuledger.hub.policy.keeping import NotKept
from gpuledger.hub.policy.rounds import Rounds
from gpuledger.ledger.accounts import SECOND

from scripts import tools
from tests.support.policy import Killed, set_busy, set_suspended


@pytest.fixture
def node(policed):
    return policed.add("gpu1", gpus=8)


@pytest.fixture
def idle(policed, node):
    """Job 1, which is one poll from its end."""
    policed.slurm.begin(1, "alice", (node, 0))
    policed.go(9)
    assert policed.actions(1) == ["warn", "last_warning"]
    return policed


def cancelled_after(site, most=40):
    for minutes in range(1, most + 1):
        site.go()
        if site.slurm.orders:
            return minutes
    return None


def test_an_idle_job_is_warned_twice_and_then_cancelled(idle):
    assert cancelled_after(idle) == 2
    idle.go()
    assert idle.slurm.orders == [("cancel", "1")]
    assert idle.subjects("alice") == [
        "Your job 1 is idle, and will be cancelled at 2023-11-14 22:25 UTC",
        "Last warning: your job 1 is idle, and will be cancelled at 2023-11-14 22:25 UTC",
        "Your job 1 was cancelled: it was idle",
    ]
    first, _, last = idle.texts("alice")
    assert "has done no work on its GPU for 5 min" in first and "gpuledger keep 1 --for 2h" in first
    assert "You were warned at 2023-11-14 22:20 UTC" in last
    entry = idle.record(action="cancel").entries[0]
    assert (entry.result, entry.won) == ("done", 3600 - 11 * 60 - 1)
    assert [(gpu["uuid"], gpu["quiet_seconds"]) for gpu in entry.evidence["gpus"]] == [("GPU-gpu1-0", 660)]
    assert idle.slurm.notes == {"1": "gpuledger cancelled this job: it has done no work on its GPU for 11 min"}


@pytest.mark.parametrize("reply", ["550 No such user", "451 Try later", None])
def test_no_job_ends_until_the_mail_server_accepts_a_warning_and_its_notice_passes(policed, node, reply):
    policed.mailbox.replies["alice@example.org"] = reply
    policed.slurm.begin(1, "alice", (node, 0))
    assert cancelled_after(policed, 30) is None
    assert policed.actions(1) == ["hold"] and "mail" in policed.reasons(1)[0]
    policed.mailbox.replies.clear()
    cancelled_after(policed)
    warned, ended = (policed.record(action=action).entries[0].at for action in ("warn", "cancel"))
    assert 300 <= ended - warned <= 420


def test_an_owner_with_no_address_is_never_cancelled(policed, node):
    policed.slurm.begin(1, "root", (node, 0))
    assert cancelled_after(policed, 15) is None
    assert policed.reasons(1) == ["its owner has no address in site.yml"]


@pytest.mark.parametrize(("before", "minutes_left"), [(2, 7), (6, 3), (9, 3)])
def test_after_an_outage_of_the_hub_the_owner_still_gets_notice(policed, node, before, minutes_left):
    policed.slurm.begin(1, "alice", (node, 0))
    policed.go(before)
    policed.has_hub = False
    assert cancelled_after(policed, 30) is None
    policed.has_hub = True
    policed.restart_hub()
    assert cancelled_after(policed) == minutes_left
    assert policed.actions(1)[-2:] == ["last_warning", "cancel"]


def test_work_clears_everything_also_if_the_hub_was_away(idle):
    idle.has_hub = False
    set_busy(idle, 1, 0.01)
    idle.go()
    set_busy(idle, 1, 0)
    idle.go(30)
    idle.has_hub = True
    assert cancelled_after(idle) == 8
    assert idle.actions(1) == ["warn", "last_warning", "clear", "warn", "last_warning", "cancel"]


def test_work_in_the_last_minute_saves_it(idle):
    idle.has_enforcer = False
    idle.go(2)
    set_busy(idle, 1, 0.01)
    idle.wait(1)
    idle.poll_all()
    idle.enforce()  # before the hub has decided again
    assert not idle.slurm.orders


def test_work_on_another_engine_is_work(idle, node):
    encoding = {"": Activity(0.0, (Process(100),), engine_busy=0.3)}
    node.changed_readings[node.cards[0].uuid] = lambda reading: reading._replace(activity=encoding)
    assert cancelled_after(idle, 15) is None


def test_one_silent_node_protects_the_whole_job(policed, node):
    other = policed.add("gpu2")
    policed.slurm.begin(1, "alice", (node, 0), (other, 0))
    policed.go(9)
    policed.unreachable.add(other)
    assert cancelled_after(policed, 5) is None
    assert policed.reasons(1) == ["its node gpu2 has not reported lately"]
    policed.unreachable.clear()
    assert cancelled_after(policed) == 1


@pytest.mark.parametrize("reads_slurm", [False, True])
def test_a_node_that_the_hub_has_never_heard_from_protects_it_too(policed, node, reads_slurm):
    policed.unreachable.add(other := policed.add("gpu2"))
    policed.reads_slurm = reads_slurm
    policed.slurm.begin(1, "alice", (node, 0), (other, 0))
    assert cancelled_after(policed, 15) is None
    assert bool(policed.subjects("alice")) != reads_slurm


def test_stale_evidence_does_not_serve_hub_enforce(idle):
    idle.has_enforcer = False
    idle.go(2)
    idle.has_hub = False
    idle.go(1)
    idle.has_enforcer = True
    assert cancelled_after(idle, 5) is None


def test_an_unverified_node_gets_warnings_that_threaten_nothing(policed, node):
    policed.unverified.add(node)
    policed.slurm.begin(1, "alice", (node, 0))
    assert cancelled_after(policed, 15) is None
    assert policed.subjects("alice") == ["Your job 1 is idle"]
    policed.unverified.clear()
    assert cancelled_after(policed) >= 10  # what came unverified is no measurement


@pytest.mark.parametrize("blind", ["restart", "no utilization"])
def test_the_whole_window_must_have_been_measured(idle, node, blind):
    if blind == "restart":
        node.kill()
        idle.wait(1)
        node.start()
    else:
        node.changed_readings[node.cards[0].uuid] = lambda reading: reading._replace(activity={"": Activity()})
        idle.wait(1)
        node.changed_readings.clear()
    assert cancelled_after(idle) == 10
    assert "its GPUs were not measured for all of the time that the rule asks" in idle.reasons(1)


def test_a_suspended_job_is_left_alone(idle):
    set_suspended(idle, 1, True)
    idle.slurm.alter(1, state="RUNNING")  # so that the hub has to know by itself
    assert cancelled_after(idle, 15) is None
    assert idle.reasons(1) == ["it is suspended"]


@pytest.mark.parametrize("fault", ["xid", "faulty", "lost"])
def test_a_job_on_a_faulty_card_is_left_alone(idle, node, fault):
    uuid = node.cards[0].uuid
    if fault == "xid":
        node.xids.append(Xid(uuid, 48))
    else:
        node.changed_readings[uuid] = lambda reading: reading._replace(faulty=True) if fault == "faulty" else None
    assert cancelled_after(idle, 12) is None
    assert idle.reasons(1)[0] == "one of its GPUs has a fault"


def test_a_grant_from_the_environment_brings_no_mail_and_no_action(policed, node):
    policed.slurm.begin(1, "alice", (node, 0), in_the_books={"source": "environment"})
    assert cancelled_after(policed, 15) is None
    assert policed.reasons(1) == ["its GPUs are known only from its environment"] and not policed.mailbox.received


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"uid": 7}, "in Slurm that ID is another user's"),
        ({"start": 1_700_000_100 + 480}, "Slurm has started it anew"),
        ({"state": "SUSPENDED"}, "Slurm has it as SUSPENDED"),
        ({"nodes": ["gpu1", "gpu9"]}, "Slurm has it on other nodes than those that reported on it"),
        ({"gpus": 2}, "Slurm has given it more GPUs than were measured"),
        ({"is_heterogeneous": True}, "it is a part of a heterogeneous job, whose other parts would end with it"),
    ],
)
def test_slurm_must_confirm_the_same_run(idle, change, reason):
    idle.slurm.alter(1, **change)
    assert cancelled_after(idle, 5) is None
    assert idle.reasons(1) == [reason]


@pytest.mark.parametrize(("flag", "value"), [("is_down", True), ("has_rights", False)])
def test_while_slurm_cannot_be_used_the_job_waits(idle, flag, value):
    setattr(idle.slurm, flag, value)
    idle.enforcer = idle.new_enforcer()
    assert cancelled_after(idle, 4) is None
    with idle.database.reading() as db:
        assert state.of(db).enforce_error
    setattr(idle.slurm, flag, not value)
    assert cancelled_after(idle) == 1


def test_an_order_that_had_no_effect_is_no_cancellation_and_is_not_repeated(idle):
    idle.slurm.obeys = False
    idle.go(30)
    assert len(idle.slurm.orders) == 1 and idle.record(action="cancel").entries[0].result == "failed"
    assert idle.subjects("admin") == ["[gpuledger] Job 1 may still run, though it was to be ended"]
    assert len(idle.subjects("alice")) == 2


@pytest.mark.parametrize(("when", "orders"), [("before_order", 0), ("after_order", 1)])
def test_the_intent_is_recorded_first_and_a_crash_repeats_no_action(idle, when, orders):
    def crash():
        assert [entry.result for entry in idle.record(action="cancel").entries] == ["intended"]
        raise Killed

    idle.slurm.obeys = False
    setattr(idle.slurm, when, crash)
    idle.go(2)
    setattr(idle.slurm, when, bool)
    idle.go(20)
    assert len(idle.slurm.orders) == orders
    assert [entry.result for entry in idle.record(action="cancel").entries] == ["unknown"]
    assert len(idle.subjects("admin")) == 1


def test_a_second_copy_repeats_no_action(idle):
    second, look_up = idle.new_enforcer(), idle.slurm.look_up

    def overtaken(jobid):
        idle.slurm.look_up = look_up
        second.round()
        return look_up(jobid)

    idle.slurm.look_up, idle.slurm.obeys = overtaken, False
    idle.go(4)
    assert len(idle.slurm.orders) == 1


def test_a_second_hub_sends_no_second_mail_and_takes_over_from_a_dead_one(policed, node, tmp_path):
    second = Rounds(policed.database, policed.settings, str(tmp_path / "second"), "second", 30, policed.clock)
    policed.slurm.begin(1, "alice", (node, 0))
    for _ in range(6):
        policed.go()
        list(second.steps())
    policed.rounds = second
    assert cancelled_after(policed) and policed.actions(1) == ["warn", "last_warning", "cancel"]


def test_a_keep_that_comes_while_slurm_is_asked_still_counts(idle):
    look_up = idle.slurm.look_up
    idle.slurm.look_up = lambda jobid: idle.keep(1, 30) and look_up(jobid)
    assert cancelled_after(idle, 10) is None


def test_a_keep_after_the_intent_is_refused(idle):
    def too_late():
        with pytest.raises(NotKept, match="too late"):
            idle.keep(1, 30)

    idle.slurm.before_order = too_late
    assert cancelled_after(idle) == 2


def test_the_breaker_stops_all_before_a_mail_goes_out(policed, node):
    for index in range(8):
        policed.slurm.begin(index, "alice", (node, index), busy=1)
    policed.go(3)
    for index in range(6):
        set_busy(policed, index, 0)
    assert cancelled_after(policed, 20) is None
    assert not policed.subjects("alice")
    reason = "6 of 8 watched jobs look idle or stuck at once"
    assert policed.subjects("admin") == [f"[gpuledger] The policy is paused: {reason}"]
    assert policed.record().paused == reason
    for index in range(1, 6):
        set_busy(policed, index, 1)
    policed.go()
    policed.resume()
    assert cancelled_after(policed) == 7 and policed.slurm.orders == [("cancel", "0")]


def test_the_cap_holds_jobs_back_for_the_hour(policed, node):
    policed.configure("max_cancellations_per_hour: 2, breaker_jobs: 0")
    for index in range(3):
        policed.slurm.begin(index, "alice", (node, index))
    policed.go(70)
    assert len(policed.slurm.orders) == 2 and policed.reasons(2) == ["max_cancellations_per_hour is reached"]
    assert len(policed.subjects("alice")) == 4  # the warnings for all three came together
    policed.go(2)
    assert len(policed.slurm.orders) == 3


def test_a_pause_stops_what_is_already_due(idle):
    idle.has_enforcer = False
    idle.go(2)
    with state.writing(idle.database) as db:
        state.pause(db, idle.settings, Entry(idle.now, PAUSE, by="root"))
    idle.enforce()
    idle.has_enforcer = True
    assert cancelled_after(idle, 20) is None
    idle.resume()
    assert cancelled_after(idle) == 3 and idle.actions(1)[-2:] == ["last_warning", "cancel"]


@pytest.mark.parametrize("way", ["the documented one", "in place"])
def test_a_restored_database_starts_paused(idle, url, tmp_path, request, way):
    copy, database = tmp_path / "copy", idle.database
    if not database.is_sqlite:
        subprocess.run([tools.find("pg_dump"), "--format=custom", f"--file={copy}", url], check=True)
    elif way == "in place":
        database.flush_log()
        shutil.copy(database.name, copy)
    else:
        backup.write(database, str(copy))
    if way == "in place":
        idle.keep(1, 60)  # which the copy lacks
        idle.go()
    database.close()
    if database.is_sqlite:
        shutil.copyfile(copy, database.name)
    else:
        url = url if way == "in place" else request.getfixturevalue("postgresql").new_database()
        subprocess.run([tools.find("pg_restore"), "--clean", "--if-exists", f"--dbname={url}", copy], check=True)
    with closing(Database.open("", url)) as idle.database:
        idle.configure()
        idle.list_targets()
        assert cancelled_after(idle, 5) is None
        assert idle.subjects("admin") == ["[gpuledger] The policy is paused: the database has been restored or moved"]
        idle.resume()
        assert cancelled_after(idle)


def test_a_restart_is_no_restore(idle):
    idle.configure()
    assert cancelled_after(idle) == 2


@pytest.mark.parametrize("reads_slurm", [False, True])
def test_a_keep_holds_for_the_new_run_after_a_node_has_died(policed, node, reads_slurm):
    other, policed.reads_slurm = policed.add("gpu2"), reads_slurm
    policed.slurm.begin(1, "alice", (node, 0))
    policed.go(7)
    node.kill()
    policed.slurm.finish(1, "NODE_FAIL")
    policed.go(2)
    policed.slurm.begin(1, "alice", (other, 0))
    policed.go(2)
    policed.keep(1, 30)
    node.reboot()
    node.start()
    assert 30 < cancelled_after(policed) <= 37


def test_a_keep_ends_with_its_run(idle, node):
    idle.keep(1, 120)
    idle.slurm.finish(1, "REQUEUED")
    idle.go(3)
    idle.slurm.begin(1, "alice", (node, 0))
    assert cancelled_after(idle) == 11


def test_erasing_an_earlier_run_leaves_the_present_ones_keep(idle, node):
    idle.slurm.finish(1, "REQUEUED")
    idle.go(3)
    before = round(idle.now * SECOND)
    idle.slurm.begin(1, "alice", (node, 0))
    idle.go(2)
    idle.keep(1, 60)
    assert erasure.erase_older(idle.database, before)
    assert cancelled_after(idle, 15) is None


def test_the_breaker_counts_only_jobs_that_can_be_warned(policed, node):
    policed.configure("breaker_jobs: 2, exemptions: [{user: bob}]")
    for index in range(8):
        policed.slurm.begin(index, "alice" if index < 4 else "bob", (node, index), busy=float(index > 1))
    policed.go()
    for jobid in (0, 1):
        policed.keep(jobid, 60)
    policed.go(6)
    assert not policed.record().paused
    for jobid in range(8):
        set_busy(policed, jobid, 0)
    policed.go(4)
    assert policed.record().paused == "2 of 2 watched jobs look idle or stuck at once"


def test_a_job_that_is_placed_on_a_card_just_after_its_fault_is_left_alone(policed, node):
    node.xids.append(Xid(node.cards[0].uuid, 119))
    policed.go(3)
    policed.slurm.begin(1, "alice", (node, 0))
    assert cancelled_after(policed, 15) is None and policed.actions(1) == ["faulty_card", "hold"]


def test_a_ledger_that_stands_still_is_no_fresh_report(idle, node):
    idle.has_enforcer = False
    idle.go(2)
    node.step = lambda: None
    idle.go(2)
    idle.has_enforcer = True
    assert cancelled_after(idle, 5) is None


def test_a_hold_that_is_over_is_no_longer_shown(idle, node):
    idle.unreachable.add(node)
    idle.go()
    assert idle.record().pending[0].held
    idle.unreachable.clear()
    idle.has_enforcer = False
    idle.go()
    assert not idle.record().pending[0].held


def test_a_keep_outlasts_the_loss_of_the_nodes_ledger(idle, node):
    idle.keep(1, 60)
    node.restore(None)
    idle.wait(1)
    node.start()
    assert cancelled_after(idle, 30) is None


def test_a_suspension_that_the_hub_was_away_for_is_no_part_of_the_window(idle):
    idle.has_hub = False
    set_suspended(idle, 1, True)
    idle.go(2)
    set_suspended(idle, 1, False)
    idle.has_hub = True
    assert cancelled_after(idle) == 10
