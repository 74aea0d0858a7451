"""No working job looks idle, and no idle one looks at work."""

import pytest
from gpuledger import api
from gpuledger.devices.records import Activity, Instance, Process, Reading
from gpuledger.jobs.records import Job, RunningJob

from tests.support.rig import START, A, B, Rig, census, job, reading, states

MIG = A._replace(slices=7, instances=(Instance("1", 7),))
XORG = 50


def of_uid(running, uid):
    return running._replace(job=running.job._replace(uid=uid))


def outside(job_id, user, uid):
    return RunningJob(Job(job_id, uid, user))


ALICE, BOB = of_uid(job(11, "alice", A), 2001), of_uid(job(22, "bob", A), 2002)


def summary(directory, job_id=11):
    document = api.connect(state_dir=directory).job(job_id, since=START - 1, until=START + 86400)
    return document["gpus_used"], {finding["kind"] for finding in document["findings"]}


def quiet_and_dormant(scrape, job_id=11):
    return scrape.value("job_quiet_seconds", jobid=job_id), scrape.value("job_dormant_seconds_total", jobid=job_id)


def instance(*pids):
    return [Reading(MIG, {"1": Activity(None, tuple(map(Process, pids)))}, {})]


def test_pauses_between_unmeasured_programs_do_not_add_up(tmp_path):
    rig, alice = Rig(tmp_path, dormant_after=6), job(11, "alice", (A.uuid, "1"))
    for pid in range(100, 110):
        rig.run(2, instance(pid), census(alice, pids={pid: alice}))
        scrape = rig.run(3, instance(), census(alice))
    assert quiet_and_dormant(scrape) == (2, 0)
    assert summary(tmp_path) == (1, {"unmeasured"})


def test_unmeasured_work_ends_the_quiet_time_of_a_slow_start():
    rig, alice = Rig(dormant_after=6), job(11, "alice", (A.uuid, "1"))
    assert quiet_and_dormant(rig.run(10, instance(), census(alice))) == (10, 4)
    assert quiet_and_dormant(rig.run(1, instance(100), census(alice, pids={100: alice}))) == (0, 4)


def test_a_restart_or_one_missing_figure_excuses_no_hoarder(tmp_path):
    rig, alice = Rig(tmp_path, dormant_after=6), job(11, "alice", (A.uuid, "1"))
    seen, measured = census(alice, pids={100: alice}), [Reading(MIG, {"1": Activity(0.0, (Process(100),))}, {})]
    for _ in range(2):
        rig.run(0, instance(100), seen)
        rig.run(10, measured, seen)
        rig.run(1, instance(100), seen)
        rig.restart()
    assert quiet_and_dormant(rig.run(1, measured, seen)) == (21, 15)
    assert summary(tmp_path) == (0, {"never_used"})


def test_short_blind_spells_excuse_a_job_only_once_they_add_up():
    rig = Rig(dormant_after=10)
    for _ in range(2):
        rig.run(3, [reading(A, 0)], census(ALICE))
        rig.run(4, [], census(ALICE))
    assert quiet_and_dormant(rig.run(1, [reading(A, 0)], census(ALICE))) == (7, 0)
    rig.run(4, [], census(ALICE))
    assert quiet_and_dormant(rig.run(1, [reading(A, 0)], census(ALICE))) == (1, 0)


@pytest.mark.parametrize("name", ["podman-0123456789ab", "docker-0123456789ab", "pid-200-7"])
def test_a_users_own_work_outside_the_scheduler_is_the_jobs(tmp_path, name):
    work, rig = outside(name, "alice", 2001), Rig(tmp_path, dormant_after=5)
    seen = census(ALICE, work, pids={200: work})
    scrape = rig.run(20, [reading(A, 0.9, Process(200, 1 << 30))], seen)
    assert states(scrape, "user_gpu", account="lab") == states(scrape, "gpu") == {"busy": 18, "idle": 2}
    assert scrape.holdings() == {("11", "alice", "0", "device-filter")}
    assert scrape.labels("job_info", "jobid") == {("11",)}
    assert (quiet_and_dormant(scrape), scrape.value("job_memory_used_bytes")) == ((0, 0), 1 << 30)
    assert summary(tmp_path) == (1, set())
    assert rig.run(2, [], seen).holdings() == scrape.holdings()


@pytest.mark.parametrize(
    "holders",
    [[ALICE._replace(source="environment")], [ALICE, BOB], [ALICE._replace(granted=frozenset([(B.uuid, "")]))]],
    ids=["forgeable", "shared", "another card"],
)
def test_it_is_not_the_jobs_on_less_proof(holders):
    work = outside("podman-0123456789ab", "alice", 2001)
    scrape = Rig().run(10, [reading(A, 0.9, 200), reading(B, 0)], census(*holders, work, pids={200: work}))
    assert scrape.total("user_gpu_seconds_total", account="lab", state="busy") == 0
    assert scrape.total("job_gpu_seconds_total", jobid=work.job.id, state="busy") == 9


@pytest.mark.parametrize(
    ("user", "uid"), [("root", 0), ("nobody", 65534), ("ubuntu", 1000), ("165536", 165536), ("postgres", 999)]
)
def test_nobodys_container_moves_no_charge_but_speaks_for_the_job(tmp_path, user, uid):
    work, rig = outside("docker-0123456789ab", user, uid), Rig(tmp_path, dormant_after=5)
    seen = census(ALICE, work, pids={200: work})
    scrape = rig.run(20, [reading(A, 0.9, 200)], seen)
    assert scrape.value("job_other_work_timestamp_seconds", jobid=11, user="alice", gpu=0, uuid=A.uuid) == rig.now.wall
    assert states(scrape, "user_gpu", user=user) == {"busy": 18}
    assert states(scrape, "user_gpu", user="alice") == {"idle": 2}
    assert quiet_and_dormant(scrape) == (0, 0)
    assert summary(tmp_path) == (1, {"unattributed_work"})
    assert quiet_and_dormant(rig.run(8, [reading(A, 0, 200)], seen)) == (8, 3)


@pytest.mark.parametrize(
    "other", [outside("podman-0123456789ab", "bob", 2002), of_uid(job(12, "alice"), 2001)], ids=["bob", "own other job"]
)
def test_work_that_is_known_to_be_anothers_does_not(tmp_path, other):
    scrape = Rig(tmp_path, dormant_after=5).run(20, [reading(A, 0.5, 200)], census(ALICE, other, pids={200: other}))
    assert quiet_and_dormant(scrape) == (20, 7.5)
    assert summary(tmp_path) == (0, {"never_used"})


@pytest.mark.parametrize(
    ("own", "bobs_use", "alices_busy"),
    [
        (Process(100, compute=False), None, 9),
        (Process(100), 0.01, 17.8),
        (Process(999, use=0.9), 0.0, 18),
        (Process(XORG, use=0.9), 0.0, 18),
        (Process(999), None, 0),
    ],
    ids=["rendering", "no figure", "not found", "MPS", "not found and no figure"],
)
def test_a_trespassers_process_does_not_hide_the_jobs_work(own, bobs_use, alices_busy):
    bob = outside("pid-200-7", "bob", 2002)
    seen = census(ALICE, bob, pids={100: ALICE, 200: bob, XORG: None})
    scrape = Rig(dormant_after=5).run(20, [reading(A, 0.9, own, Process(200, use=bobs_use))], seen)
    assert quiet_and_dormant(scrape) == (0, 0)
    assert scrape.value("job_gpu_seconds_total", jobid=11, state="busy") == pytest.approx(alices_busy)


@pytest.mark.parametrize("owner", [ALICE, outside("pid-100-7", "alice", 2001)], ids=["job", "no scheduler"])
def test_work_counts_on_any_engine(owner):
    encoding = Reading(A, {"": Activity(0.0, (Process(100),), engine_busy=0.95)}, {})
    scrape = Rig(dormant_after=5).run(20, [encoding], census(owner, pids={100: owner}))
    assert states(scrape, "user_gpu") == {"busy": 19, "idle": 1}
    assert quiet_and_dormant(scrape, owner.job.id) == (0, 0)


@pytest.mark.parametrize("use", [0.8, None])
def test_a_user_who_renders_pays_for_the_work_and_lets_go_after_it(use):
    rig, work = Rig(), outside("pid-100-7", "bob", 2002)
    seen = census(work, pids={100: work})
    scrape = rig.run(10, [reading(A, 0.8, Process(100, compute=False, use=use))], seen)
    assert (states(scrape, "user_gpu"), states(scrape, "gpu")) == ({"busy": 8}, {"busy": 8, "free": 2})
    assert not rig.run(70, [reading(A, 0, Process(100, compute=False))], seen).holdings()


def with_xorg(busy, use, *others):
    return [reading(A, busy, Process(XORG, compute=False, use=use), *others)]


@pytest.mark.parametrize(
    ("cards", "is_quiet"),
    [
        (with_xorg(0.01, None), True),
        (with_xorg(0.01, 0.0), True),
        (with_xorg(0.3, 0.29), True),
        (with_xorg(0.01, 0.01, Process(100, use=0.0)), True),
        (with_xorg(0.01, None, Process(100)), False),
        (with_xorg(0.02, 0.01, Process(100, use=0.01)), False),
        (with_xorg(0.02, 0.01, Process(100, compute=False, use=0.01)), False),
        (with_xorg(0.3, 0.01), False),
        (with_xorg(0.3, None), False),
        ([reading(A, 0.01)], False),
        ([reading(A, 0.01, XORG)], False),
    ],
)
def test_a_display_servers_work_is_no_jobs_where_it_explains_all(cards, is_quiet):
    scrape = Rig(dormant_after=5).run(20, cards, census(ALICE, pids={XORG: None, 100: ALICE}))
    assert quiet_and_dormant(scrape) == ((20, 15) if is_quiet else (0, 0))
    assert scrape.total("user_gpu_seconds_total") == pytest.approx(20)


@pytest.mark.parametrize("owner", [ALICE, outside("pid-100-7", "alice", 2001)])
@pytest.mark.parametrize("still_listed", [(), (101,), (100, 101)])
def test_the_last_interval_is_the_jobs_though_the_driver_still_lists_its_processes(owner, still_listed):
    rig = Rig()
    rig.run(5, [reading(A, 1, 100, 101)], census(owner, pids={100: owner, 101: owner}))
    scrape = rig.run(1, [reading(A, 0.75, *still_listed)], census())
    assert states(scrape, "user_gpu", user="alice") == {"busy": 5.75}
    assert states(scrape, "gpu") == {"busy": 5.75, "free": 0.25}
