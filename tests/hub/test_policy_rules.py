"""Which rule applies to whom, and what a keep may do."""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from gpuledger.analysis.policy import record
from gpuledger.common.errors import Problem
from gpuledger.devices.records import Activity, Process
from gpuledger.hub import erasure, schema
from gpuledger.hub.policy.enforcer import Enforcer
from gpuledger.hub.policy.keeping import NotKept
from gpuledger.hub.policy.record import enforcers_trouble
from gpuledger.ledger.accounts import SECOND

from tests.support.hub import EVER
from tests.support.policy import set_busy


@pytest.fixture
def url(tmp_path):
    """tests/hub/test_policy_guards.py runs on both databases."""
    return f"sqlite:///{tmp_path}/hub.db"


@pytest.fixture
def node(policed):
    return policed.add("gpu1", gpus=8)


def minutes_of(site, action):
    """By job, the minute in which that was first done."""
    found = reversed(site.record(action=action).entries)
    return {entry.job: round((entry.at - 1_700_000_100) / 60) for entry in found}


def test_overrides_and_exemptions(policed, node):
    policed.reads_slurm = True
    policed.configure(
        "breaker_jobs: 0, overrides: [{partition: 'deb*', warn_after: 2m, cancel_after: 4m}, {qos: long, mode: warn}, "
        "{account: physics, cancel_after: 20m}, {account: physics, user: bob, mode: 'off'}], "
        "exemptions: [{user: carol, until: '2023-11-14 22:30'}, {job: 70, reason: a demonstration}]",
        "exempt_partitions: [course]",
    )
    jobs = {
        1: {},
        2: {"partition": "debug"},
        3: {"qos": "long"},
        4: {"account": "physics"},
        5: {"account": "physics", "user": "bob"},
        6: {"user": "carol"},
        71: {"array_id": "70_1"},
        8: {"partition": "course"},
    }
    for index, (jobid, about) in enumerate(jobs.items()):
        policed.slurm.begin(jobid, about.pop("user", "alice"), (node, index), **about)
    policed.go(25)
    assert minutes_of(policed, "warn") == {"1": 5, "2": 2, "3": 5, "4": 5, "6": 15}
    assert minutes_of(policed, "cancel") == {"1": 11, "2": 5, "4": 21, "6": 21}


def test_what_slurm_says_at_the_end_counts_over_what_the_job_claimed(policed, node):
    policed.configure("exemptions: [{qos: vip}]")
    policed.slurm.begin(1, "alice", (node, 0), qos="vip")
    policed.go(20)
    assert not policed.slurm.orders and policed.actions(1) == ["warn", "last_warning", "clear"]


def hang(node, index):
    node.cards[index] = node.cards[index]._replace(power_limit_watts=400)
    spinning = {"": Activity(1.0, (Process(100 + index),), memory_active=0.0)}
    node.changed_readings[node.cards[index].uuid] = lambda r: r._replace(activity=spinning, power_watts=80)


@pytest.mark.parametrize("mode", ["", "mode: cancel, "])
def test_three_more_rules_only_warn_unless_the_site_says_otherwise(policed, node, mode):
    long = f"{mode}warn_after: 35m, cancel_after: 45m"
    usual = "mode: cancel, warn_after: 12m, cancel_after: 24m"
    policed.configure(f"unused_gpus: {{{long}}}, stuck: {{{long}}}, low_use: {{{long}, share: 5%}}", usual=usual)
    policed.slurm.begin("unused", "alice", (node, 0, 1))
    set_busy(policed, "unused", 1, node.cards[0])
    hang(node, 2)
    for name, index in (("stuck", 2), ("token", 3), ("bursts", 4), ("steady", 5)):
        policed.slurm.begin(name, "bob", (node, index), busy=0.07)
    for minute in range(60):
        for name, share in (("token", 0.02), ("bursts", 1)):
            set_busy(policed, name, share * (minute % 10 == 0))
        policed.go()
    rules = {entry.job: entry.rule for entry in policed.record(action="warn").entries}
    assert rules == {"unused": "unused_gpus", "stuck": "stuck", "token": "low_use"}
    assert {name for _, name in policed.slurm.orders} == (set(rules) if mode else set())
    assert "has done no work on 1 of 2 GPUs for 35 min (gpu1 GPU 1)" in policed.texts("alice")[0]
    assert ("only a warning" in policed.texts("alice")[0]) == (not mode)


def test_a_job_of_low_use_that_takes_up_its_work_just_in_time_survives(policed, node):
    policed.configure("idle: 'off', low_use: {mode: cancel, share: 20%, warn_after: 20m, cancel_after: 25m}")
    policed.slurm.begin(1, "alice", (node, 0), busy=0.01)
    policed.go(23)
    set_busy(policed, 1, 1)
    policed.go(15)
    assert not policed.slurm.orders and policed.actions(1)[-1] == "clear"


def test_a_job_that_falls_silent_gets_one_mail_and_not_one_for_each_rule(policed, node):
    policed.configure("low_use: {share: 50%}", usual="mode: warn, warn_after: 10m")
    policed.slurm.begin(1, "alice", (node, 0, 1), busy=1)
    policed.go(20)
    set_busy(policed, 1, 0)
    policed.go(40)
    assert policed.subjects("alice") == ["Your job 1 is idle"]


def test_only_while_jobs_wait_for_that_kind_of_gpu(policed, node):
    policed.configure("only_while_jobs_wait: true")
    policed.reads_slurm = True
    policed.slurm.begin(1, "alice", (node, 0))
    policed.slurm.submit(2, "bob", partition="elsewhere")
    policed.slurm.submit(3, "bob", gpu_type="h100")
    policed.slurm.submit(4, "bob", reason="QOSMaxGRESPerUser")
    policed.go(30)
    assert not policed.slurm.orders and policed.reasons(1) == ["no job waits for its GPUs"]
    assert "or later if no other job waits" in policed.texts("alice")[0]
    policed.slurm.submit(5, "bob")
    policed.go(3)
    assert policed.actions(1) == ["warn", "hold", "last_warning", "cancel"]


def test_a_queue_that_is_not_known_is_no_queue(policed, node):
    policed.configure("only_while_jobs_wait: true")
    policed.slurm.begin(1, "alice", (node, 0))
    policed.go(15)
    assert not policed.slurm.orders and policed.reasons(1) == ["the hub does not know whether jobs wait"]


def test_interactive_jobs_get_more_patience_whoever_finds_out(policed, node):
    policed.configure("interactive_extra: 10m")
    policed.reads_slurm = True
    policed.slurm.begin(1, "alice", (node, 0), is_interactive=True)
    policed.slurm.begin(2, "alice", (node, 1), in_the_books={"app": "ipykernel_launcher"})
    policed.slurm.begin(3, "alice", (node, 2))
    policed.slurm.interactive.add("3")
    policed.go(27)
    assert min(minutes_of(policed, "cancel").values()) >= 20 and len(policed.slurm.orders) == 3


def test_requeue_in_place_of_cancel_and_a_new_warning_where_slurm_cannot(policed, node):
    policed.configure("action: requeue")
    policed.slurm.begin(1, "alice", (node, 0))
    policed.slurm.begin(2, "bob", (node, 1))
    policed.slurm.alter(2, can_requeue=False)
    policed.go(20)
    assert policed.slurm.orders == [("requeue", "1"), ("cancel", "2")]
    assert "will be requeued" in policed.subjects("alice")[0] and "will be cancelled" in policed.subjects("bob")[2]
    policed.slurm.begin(1, "alice", (node, 0))
    policed.go(12)
    assert policed.actions(1) == ["warn", "last_warning", "requeue"] * 2


def test_observe_records_what_it_would_do_and_its_warnings_never_count(policed, node):
    policed.configure(usual="mode: observe, warn_after: 5m, cancel_after: 10m")
    policed.slurm.begin(1, "alice", (node, 0))
    policed.go(15)
    found = policed.record()
    assert [(e.action, e.result) for e in found.entries] == [
        (a, "observed") for a in ("warn", "last_warning", "cancel")
    ]
    assert not (found.pending or policed.mailbox.received or policed.slurm.orders)
    assert record.of_report(policed.history, EVER, {}) is None
    policed.configure()
    policed.go(6)
    assert not policed.slurm.orders
    policed.go(2)
    assert policed.slurm.orders and len(policed.subjects("alice")) >= 2


def test_a_warning_that_threatened_nothing_does_not_count_once_the_site_cancels(policed, node):
    policed.configure(usual="mode: warn, warn_after: 5m, overrides: {user: alice, mode: cancel}")
    policed.slurm.begin(1, "alice", (node, 0))
    policed.go(150)
    policed.configure()
    policed.go(6)
    assert not policed.slurm.orders and len(policed.subjects("alice")) == 3


def test_a_keep_defers_it_within_the_sites_limits(policed, node):
    policed.configure("keep_at_once: 20m, keep_in_all: 30m")
    policed.slurm.begin(1, "alice", (node, 0))
    policed.go(9)
    with pytest.raises(Problem, match="no running job '1' of yours"):
        policed.keep(1, 5, by="bob")
    with pytest.raises(NotKept, match="at most 20 min at once"):
        policed.keep(1, 21)
    policed.keep(1, 20)
    policed.keep(1, 20)  # which adds nothing
    policed.go(15)
    with pytest.raises(NotKept, match="30 min in all: ask for at most 15 min"):
        policed.keep(1, 20)
    policed.keep(1, 15)
    policed.go(20)
    assert minutes_of(policed, "cancel") == {"1": 40} and policed.actions(1)[-2:] == ["last_warning", "cancel"]


def test_an_admin_may_keep_a_whole_array_before_any_warning_and_past_the_limits(policed, node):
    policed.configure("keep_at_once: 0s")
    for index in (1, 2):
        policed.slurm.begin(index, "alice", (node, index), array_id=f"2_{index}")
    policed.go()
    with pytest.raises(NotKept, match="only an admin"):
        policed.keep("2_1", 1)
    assert [case.job for case in policed.keep(2, 30, "root", True)] == ["2_1", "2_2"]
    policed.go(29)
    assert not policed.mailbox.received
    policed.go(8)
    assert policed.slurm.orders == [("cancel", "2_1"), ("cancel", "2_2")]


def test_other_schedulers_get_warnings_and_the_sites_command_with_no_shell(policed, node, tmp_path):
    lab = {"scheduler": "none", "source": "process", "account": "", "partition": ""}
    node.run("pid-77-5-abc", "alice", 0, busy=0, **lab)
    node.run("-rf", "bob", 1, busy=0, scheduler="pbs")
    node.run("7; reboot", "bob", 2, busy=0, scheduler="pbs")
    node.run("8[1].server", "bob", 3, busy=0, scheduler="pbs")
    policed.go(15)
    assert "only a warning" in policed.texts("alice")[0] and not policed.record(action="command").entries
    script = f"import sys; print(sys.argv[1:], file=open({str(tmp_path / 'ran')!r}, 'a'))"
    policed.configure(f"command: {json.dumps([sys.executable, '-c', script, '{job}', 'on {node}', '{pid}', '$HOME'])}")
    policed.go(15)
    assert sorted((tmp_path / "ran").read_text().splitlines()) == [
        "['8[1].server', 'on gpu1', '', '$HOME']",
        "['pid-77-5-abc', 'on gpu1', '77', '$HOME']",
    ]
    assert policed.reasons("-rf") == ["its job '-rf' is not safe as an argument"]
    assert policed.subjects("alice")[-1] == "Your job pid-77-5-abc was ended: it was idle" and not policed.slurm.orders


def test_the_webhook_gets_each_step_once_after_an_outage_and_a_name_calls_nobody(policed, node):
    posted, status = [], [503]

    class Chat(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            posted.extend([body] * (status[0] == 200))
            self.send_response_only(status[0])
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Chat) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        policed.configure(f"webhook: 'http://127.0.0.1:{server.server_port}/'")
        policed.slurm.begin("<!channel>@all", "alice", (node, 0))
        policed.go(9)
        status[0] = 200
        policed.go(4)
        server.shutdown()
    assert [body["action"] for body in posted] == ["warn", "last_warning", "cancel"]
    assert posted[0]["job"] == "<!channel>@all" and not any(word in posted[0]["text"] for word in ("<", "@all"))


def test_reports_show_repeat_offenders_and_the_hours_won_until_a_user_is_erased(policed, node):
    policed.configure("breaker_jobs: 0")
    for jobid, user, *indices in ((1, "alice", 0, 1), (2, "alice", 2), (3, "alice", 3), (4, "bob", 4)):
        policed.slurm.begin(jobid, user, (node, *indices))
    policed.slurm.alter(2, end=None)
    policed.go(6)
    set_busy(policed, 3, 1)
    policed.go(7)
    assert record.of_report(policed.history, EVER, {}) == {
        "warned": 4,
        "ended": 3,
        "ended_without_limit": 1,
        "won_hours_at_most": pytest.approx(3 * 49 / 60, abs=0.01),
        "repeat_offenders": [{"user": "alice", "warned": 3, "ended": 2}],
    }
    assert record.of_report(policed.history, EVER, {"user": ["bob"]})["ended"] == 1
    assert record.of_report(policed.history, EVER, {"node": ["gpu1"]}) is None
    erasure.erase_user(policed.database, "bob", round(policed.now * SECOND))
    assert {entry.user for entry in policed.record().entries} == {"alice"}
    policed.slurm.finish(3)
    policed.go(2)
    policed.now += 86400
    policed.go(2)
    assert policed.rows(schema.policy_cases) == policed.rows(schema.outbox) == 0


def test_an_override_beats_a_rules_own_times(policed, node):
    policed.configure("idle: {cancel_after: 8m}, overrides: [{user: alice, warn_after: 12h, cancel_after: 24h}]")
    policed.slurm.begin(1, "alice", (node, 0))
    policed.slurm.begin(2, "bob", (node, 1))
    policed.go(15)
    assert minutes_of(policed, "cancel") == {"2": 9} and not policed.subjects("alice")


def test_a_slower_rule_does_not_shield_a_job_that_falls_silent(policed, node):
    policed.configure("low_use: {mode: cancel, share: 20%, cancel_after: 90m}")
    policed.slurm.begin(1, "alice", (node, 0), busy=0.01)
    policed.go(6)
    set_busy(policed, 1, 0)
    policed.go(12)
    assert [entry.rule for entry in policed.record(action="warn").entries] == ["low_use", "idle"]
    assert minutes_of(policed, "cancel") == {"1": 17}


def test_a_queue_that_comes_and_goes_brings_one_last_warning(policed, node):
    policed.configure("only_while_jobs_wait: true", usual="mode: cancel, warn_after: 10m, cancel_after: 40m")
    policed.reads_slurm = True
    policed.slurm.begin(1, "alice", (node, 0))
    policed.go(45)
    for jobid in (2, 3):
        policed.slurm.submit(jobid, "bob")
        policed.go(2)
        policed.slurm.change(jobid, end=policed.slurm.now, state="CANCELLED")
        policed.go(20)
    assert [action for action in policed.actions(1) if action != "hold"] == ["warn", "last_warning", "cancel"]


def test_the_status_names_what_keeps_the_policy_from_working(policed, node):
    policed.mailbox.replies["bob@example.org"] = "550 No such user"
    policed.enforcer = Enforcer(policed.database, policed.settings, "", None, clock=policed.clock)
    for index, user in enumerate(("alice", "bob", "root")):
        policed.slurm.begin(index, user, (node, index))
    policed.go(15)
    with policed.database.reading() as db:
        assert "1 overdue job" in enforcers_trouble(db, "cancel", policed.clock)
    trouble = policed.record().trouble
    assert "for 1 job, the mail server has not" in trouble and "for 1 job, its owner has no address" in trouble


def test_the_admins_hear_of_a_job_that_outlives_a_command_which_reported_success(policed, node):
    policed.configure("command: ['true']")
    node.run("8", "bob", 0, busy=0, scheduler="pbs")
    policed.go(40)
    assert policed.actions(8) == ["warn", "last_warning", "command", "hold"]
    assert policed.subjects("admin") == ["[gpuledger] Job 8 may still run, though it was to be ended"]
