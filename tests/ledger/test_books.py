from gpuledger.devices.records import Activity, Instance, Process, Reading
from pytest import approx

from tests.support.rig import A, B, Rig, census, job, reading, states

ALICE, BOB = job(11, "alice", A), job(22, "bob", A)
WORKING = census(ALICE, pids={100: ALICE})


def test_each_of_the_six_states():
    rig = Rig()
    rig.run(10, [reading(A, 0.75, 100), reading(B, 0.25)], WORKING)
    scrape = rig.run(4, [], WORKING)
    assert states(scrape, "gpu", gpu=0) == {"busy": 7.5, "idle": 2.5, "unmeasured": 4}
    assert states(scrape, "gpu", gpu=1) == {"stray": 2.5, "free": 7.5, "unknown": 4}
    assert states(scrape, "user_gpu", user="alice") == states(scrape, "job_gpu") == states(scrape, "gpu", gpu=0)


def test_a_grant_with_no_process_is_held_and_idle():
    scrape = Rig().run(60, [reading(A, 0), reading(B, 0)], census(job(11, "alice", A, B)))
    assert states(scrape, "user_gpu") == {"idle": 120}


def test_sharers_split_busy_by_use_and_energy_by_seconds():
    shared = reading(A, 0.8, Process(100, use=0.6), Process(200, use=0.2), watts=200)
    scrape = Rig().run(10, [shared], census(ALICE, BOB, pids={100: ALICE, 200: BOB}))
    assert states(scrape, "user_gpu", user="alice") == {"busy": 6, "idle": 1}
    assert states(scrape, "user_gpu", user="bob") == {"busy": 2, "idle": 1}
    assert scrape.value("user_energy_joules_total", user="alice") == approx(1400)
    assert scrape.total("user_energy_joules_total") == approx(scrape.value("gpu_energy_joules_total")) == 2000


def test_without_figures_sharers_split_equally():
    scrape = Rig().run(10, [reading(A, 0.8, 100, 200)], census(ALICE, BOB, pids={100: ALICE, 200: BOB}))
    assert states(scrape, "user_gpu", user="alice") == states(scrape, "user_gpu", user="bob") == {"busy": 4, "idle": 1}


def test_a_trespasser_pays_for_its_kernels_and_the_owner_for_the_rest():
    bob = job(22, "bob")
    scrape = Rig().run(10, [reading(A, 0.3, 200)], census(ALICE, bob, pids={200: bob}))
    assert states(scrape, "user_gpu", user="alice") == {"idle": 7}
    assert states(scrape, "user_gpu", user="bob") == {"busy": 3}
    assert scrape.labels("job_gpu_trespass_info", "user", "owner", "owner_jobid") == {("bob", "alice", "11")}


def test_a_forged_grant_takes_nothing_from_the_real_holder():
    scrape = Rig().run(10, [reading(A, 0)], census(ALICE, job(22, "bob", A, source="environment")))
    assert scrape.holdings() == {("11", "alice", "0", "device-filter")}
    assert states(scrape, "user_gpu", user="alice") == {"idle": 10}


def test_a_graphics_process_holds_nothing():
    bob = job(22, "bob")
    scrape = Rig().run(10, [reading(A, 0.1, Process(200, compute=False))], census(bob, pids={200: bob}))
    assert states(scrape, "gpu") == {"stray": 1, "free": 9}


def test_mig_instances_count_as_their_slices():
    card = A._replace(slices=7, instances=(Instance("1", 3), Instance("7", 1)))
    alice, bob = job(11, "alice", (A.uuid, "1")), job(22, "bob", (A.uuid, "7"))
    mig = Reading(card, {"1": Activity(None, (Process(100),)), "7": Activity(None, ())}, {}, 210)
    scrape = Rig().run(70, [mig], census(alice, bob, pids={100: alice}))
    assert states(scrape, "job_gpu", mig=1) == {"unmeasured": 30}
    assert states(scrape, "job_gpu", mig=7) == {"idle": 10}
    assert states(scrape, "gpu") == {"unmeasured": 30, "idle": 10, "free": 30}
    assert scrape.value("user_energy_joules_total", user="alice") == approx(210 * 30, rel=1e-4)


def test_dormancy_begins_after_the_grace_and_ends_with_one_kernel():
    rig = Rig(dormant_after=60)
    assert rig.run(100, [reading(A, 0.15, 100)], WORKING).value("user_dormant_seconds_total") == 0
    assert rig.run(100, [reading(A, 0, 100)], WORKING).value("user_dormant_seconds_total") == 40
    rig.run(1, [reading(A, 0.01, 100)], WORKING)
    scrape = rig.run(50, [reading(A, 0, 100)], WORKING)
    assert (scrape.value("user_dormant_seconds_total"), scrape.value("job_quiet_seconds")) == (40, 50)


def test_time_suspended_or_on_a_faulty_card_is_never_dormant():
    rig = Rig(dormant_after=5)
    rig.run(20, [reading(A, 0)], census(ALICE._replace(suspended=True)))
    scrape = rig.run(20, [reading(A, 0, faulty=True)], census(ALICE))
    assert states(scrape, "user_gpu") == {"idle": 40}
    assert scrape.value("user_dormant_seconds_total") == 0


def test_downtime_is_unmeasured_for_who_stayed_and_unknown_otherwise(tmp_path):
    rig, cards = Rig(tmp_path), [reading(A, 1), reading(B, 1)]
    rig.run(10, cards, census(ALICE, job(22, "bob", B)))
    rig.wait(100)
    rig.restart()
    scrape = rig.run(5, cards, census(ALICE, job(33, "carol", B)))
    assert states(scrape, "job_gpu", jobid=11) == {"busy": 15, "unmeasured": 100}
    assert states(scrape, "job_gpu", jobid=22) == {"busy": 10}
    assert states(scrape, "job_gpu", jobid=33) == {"busy": 5}
    assert states(scrape, "gpu", gpu=1) == {"busy": 15, "unknown": 100}


def test_a_reboot_goes_by_the_wall_clock_and_never_backwards(tmp_path):
    rig = Rig(tmp_path)
    rig.run(10, [reading(A, 0)], census(ALICE))
    rig.reboot(200)
    rig.run(1, [reading(A, 0)], census(ALICE))
    rig.reboot(-5000)
    assert states(rig.run(1, [reading(A, 0)], census()), "gpu") == {"idle": 11, "unknown": 200, "free": 1}


def test_a_card_keeps_its_index_until_the_next_boot(tmp_path):
    rig, moved = Rig(tmp_path), [reading(B._replace(gpu=0), 0)]
    rig.run(1, [reading(A, 0), reading(B, 0)], census())
    rig.restart()
    assert rig.run(1, moved, census()).labels("gpu_up", "gpu", "uuid") == {("0", "GPU-A"), ("1", "GPU-B")}
    rig.reboot(60)
    assert rig.run(1, moved, census()).labels("gpu_up", "gpu", uuid="GPU-B") == {("0",)}


def test_a_requeued_job_continues_its_counters_even_after_it_was_dropped(tmp_path):
    rig, cards = Rig(tmp_path, keep_finished_jobs=30), [reading(A, 1)]
    rig.run(10, cards, census(ALICE))
    assert rig.run(20, cards, census()).value("job_end_timestamp_seconds") is not None
    assert not rig.run(20, cards, census()).select("job_info")
    scrape = rig.run(10, cards, census(ALICE))
    assert states(scrape, "job_gpu") == {"busy": 20}
    assert scrape.value("job_end_timestamp_seconds") is None


def test_an_environment_cannot_change_a_confirmed_account():
    rig = Rig()
    rig.run(1, [reading(A, 1)], census(ALICE))
    scrape = rig.run(1, [reading(A, 1)], census(job(11, "alice", A, account="other", account_source="environment")))
    assert scrape.labels("user_gpu_seconds_total", "account") == {("lab",)}


def test_a_users_series_stay_for_a_day():
    rig = Rig(interval=600)
    rig.run(600, [reading(A, 1)], census(ALICE))
    assert rig.run(24 * 3600, [reading(A, 0)], census()).select("user_gpu_seconds_total")
    assert not rig.run(2 * 3600, [reading(A, 0)], census()).select("user_gpu_seconds_total")


def test_a_site_can_keep_past_users_for_less_and_a_restart_does_not_bring_them_back(tmp_path):
    rig = Rig(tmp_path, interval=600, keep_past_users=7200)
    rig.run(600, [reading(A, 1)], census(ALICE))
    assert rig.run(6000, [reading(A, 0)], census()).select("user_gpu_seconds_total")
    assert not rig.run(1800, [reading(A, 0)], census()).select("user_gpu_seconds_total")
    rig.restart()
    back = rig.run(1200, [reading(A, 1)], census(job(12, "alice", A)))
    assert back.total("user_gpu_seconds_total") == back.total("job_gpu_seconds_total", jobid=12) > 0


def test_past_users_that_are_kept_for_longer_outlast_a_restart(tmp_path):
    rig = Rig(tmp_path, interval=3600, keep_past_users=7 * 86400)
    rig.run(7200, [reading(A, 1)], census(ALICE))
    held = rig.run(3 * 86400, [reading(A, 0)], census()).total("user_gpu_seconds_total")
    rig.restart()
    assert rig.run(3600, [reading(A, 0)], census()).total("user_gpu_seconds_total") == held > 0


def test_finished_jobs_leave_no_series_behind():
    def series_after(jobs):
        rig = Rig(keep_finished_jobs=10)
        for number in range(jobs):
            owner = job(number, "alice", A)
            rig.step([reading(A, 1, number + 1)], census(owner, pids={number + 1: owner}))
        return len(rig.run(15, [reading(A, 0)], census()).samples)

    assert series_after(1000) == series_after(1)


def test_self_declared_accounts_are_capped():
    rig = Rig()
    for number in range(50):
        rig.step([reading(A, 0)], census(job(number, "bob", A, account=f"a{number}", account_source="environment")))
    assert len(rig.scrape().select("user_first_seen_timestamp_seconds")) == 9


def test_energy_survives_a_driver_reload_and_an_absurd_counter():
    rig = Rig()
    for counter in (5_000_000, 5_200_000, 30, 200_030, 10**17, 10**17 + 200_000):
        rig.step([reading(A, 0, watts=200, energy_millijoules=counter)], census())
    assert rig.scrape().value("gpu_energy_joules_total") == 1000
    assert rig.scrape().value("dropped_readings_total", reading="energy") == 1


def test_power_stands_in_for_a_missing_counter_and_with_neither_there_is_no_series():
    assert Rig().run(60, [reading(A, 0, watts=200)], census(ALICE)).value("job_energy_joules_total") == 12_000
    assert "energy" not in Rig().run(60, [reading(A, 0)], census(ALICE)).text


def test_holders_stand_for_a_while_when_the_jobs_cannot_be_read():
    rig = Rig()
    rig.run(10, [reading(A, 1, 100)], WORKING)
    assert states(rig.run(100, [reading(A, 1, 100)], None), "gpu") == {"busy": 10, "unmeasured": 60, "unknown": 40}
