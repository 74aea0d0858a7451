"""The daemon on AMD cards. The numbered cases are faults that were reported against other monitors."""

import json
import shutil

import pytest
from pytest import approx

from tests.support import replay
from tests.support.amd import CPX_BYTES, MI250, MI300X, RADEON
from tests.support.node import ALICE, BOB
from tests.support.rig import Rig, census, job, states

A, B = str(ALICE), str(BOB)


def test_the_two_dies_of_an_mi250_share_one_sensor(amd, survey):
    first, second, *others = (amd.add_card(bus, MI250) for bus in (0x29, 0x2C, 0x2F, 0x32))
    for card, watts in zip(amd.cards, (500, 0, 91, 0), strict=True):
        card.watts = watts
        card.write("hwmon/hwmon3/power1_cap", 560_000_000 if watts else 0)
    rig, jobs = Rig(), census(job(1, "alice", (first.uuid, "")), job(2, "bob", (second.uuid, "")))
    for seconds in (0, *[1] * 10):
        rig.step(survey(), jobs, seconds)
    scrape = rig.scrape()
    assert [scrape.value("job_energy_joules_total", jobid=number) for number in (1, 2)] == [2500, 2500]
    assert scrape.value("gpu_energy_joules_total", uuid=others[1].uuid) == approx(455, abs=0.01)
    assert (scrape.total("gpu_power_watts"), scrape.total("gpu_power_limit_watts")) == (591, 1120)


@pytest.mark.parametrize(("model", "is_judged"), [(MI300X, True), (MI250, False)])
def test_a_job_is_judged_stuck_only_where_its_own_power_is_known(model, is_judged, amd, survey):
    card, _ = amd.add_card(1, model), amd.add_card(2, model)
    card.load, card.fixed = [100] * len(card.load), {"memory_sum": 0}
    rig, jobs = Rig(interval=30, stuck_after=300), census(job(1, "alice", (card.uuid, "")))
    for _ in range(20):
        rig.step(survey(30_000), jobs)
    assert bool(rig.scrape().total("job_stuck_seconds_total")) == is_judged


def test_a_counter_of_energy_that_falls_a_little_books_nothing(amd, survey):
    card, rig = amd.add_card(3), Rig()
    for counter in (4_750_896_266, 4_736_943_791, 4_750_896_266 + 65_536):
        card.fixed = {"energy": counter}
        rig.step(survey(), census())
        booked = rig.scrape().value("gpu_energy_joules_total")
        assert booked <= 1
    assert booked == 1


def test_a_held_card_that_sleeps_is_unmeasured_and_an_unheld_one_free(amd, survey):
    held, unheld, awake = (amd.add_card(bus, RADEON) for bus in (3, 4, 5))
    for card in (held, unheld):
        card.write("power/runtime_status", "suspended")
    awake.load, rig = [100], Rig()
    for _ in range(3):
        rig.step(survey(held=[held.uuid]), census(job(1, "alice", (held.uuid, ""))))
    booked = [states(rig.scrape(), "gpu", uuid=card.uuid) for card in amd.cards]
    assert booked == [{"unmeasured": 2}, {"free": 2}, {"stray": 2}]


def test_partitions_count_by_their_share_and_the_cards_figures_stand_once(mi300x, amd, node, serve):
    card = next(card for card in mi300x if card.address == "0000:27:00.0")
    node.slurm_task(11, 100, ALICE, env={"ROCR_VISIBLE_DEVICES": "11"})
    amd.start(100, {card.gpu_ids[3]: 1 << 30})
    card.load[3] = 80
    amd.run()
    growth = serve().watch(2)
    scrape = growth.after
    assert scrape.labels("job_gpu_info", "uuid", "mig", "source") == {(card.uuid, "p3", "environment")}
    assert growth.rate("job_gpu_seconds_total", state="busy") == approx(0.8 / 8, abs=1e-3)
    assert growth.rate("user_gpu_seconds_total", model="AMD Instinct MI300X") == approx(1 / 8, abs=1e-3)
    assert growth.rate("gpu_seconds_total", state="free") == approx(63 / 8, abs=1e-3)
    assert growth.rate("gpu_energy_joules_total", uuid=card.uuid) == approx(140, rel=0.1)
    assert growth.rate("job_energy_joules_total") == approx(140 / 8, rel=0.1)
    assert scrape.total("gpu_power_watts", uuid=card.uuid) == 140
    assert [sample.value for sample in scrape.select("mig_memory_total_bytes")] == [CPX_BYTES] * 63
    assert scrape.value("mig_memory_used_bytes", uuid=card.uuid, mig="p3") == scrape.value("job_memory_used_bytes")
    assert scrape.value("job_memory_used_bytes") == 1 << 30
    assert scrape.value("collector_success", collector="devices") == 1
    assert scrape.labels("blind_spot_info", "kind") <= {("scheduler",)} and not scrape.select("dropped_readings_total")


def test_two_jobs_on_one_card_split_it_equally_and_a_monitor_holds_nothing(mi210, amd, node, serve):
    for pid, uid, size in ((100, ALICE, 1 << 30), (200, BOB, 9 << 30)):
        node.process(pid, uid)
        amd.start(pid, {mi210[0].gpu_ids[0]: size})
    node.process(300, ALICE, argv=["monitor"])
    amd.start(300, {})
    mi210[0].load = [60]
    amd.run()
    growth = serve().watch()
    assert [growth.rate("user_gpu_seconds_total", user=user, state="busy") for user in (A, B)] == approx(
        [0.3] * 2, 1e-3
    )
    assert growth.rate("gpu_seconds_total", state="free") == approx(7)


def test_a_node_with_both_makers_cards_books_both(amd, driver, node, serve, doctor):
    card = amd.add_card(1)
    node.slurm_task(11, 100, ALICE, gpus="1")
    node.slurm_task(12, 200, BOB, gpus="2")
    node.write(node.etc / "gres.conf", "Name=gpu File=/dev/nvidia[0-1]\nName=gpu File=/dev/dri/renderD128\n")
    amd.run()
    scrape = serve("--compat", "dcgm").watch().after
    assert scrape.labels("gpu_info", "gpu", "vendor") == {("0", "nvidia"), ("1", "nvidia"), ("2", "amd")}
    assert scrape.holdings() == {("11", A, "1", "environment"), ("12", B, "2", "environment")}
    assert scrape.labels("DCGM_FI_DEV_GPU_TEMP", "device", UUID=card.uuid) == {("renderD128",)}
    assert not scrape.select("DCGM_FI_DEV_XID_ERRORS", UUID=card.uuid)
    rows = json.loads(doctor("--format", "json").stdout)["rows"]
    assert [row["finding"][:11] for row in rows if row["check"] == "driver" and row["status"] == "ok"] == [
        "2 GPUs (Fak",
        "1 GPUs (AMD",
    ]


def test_a_driver_that_is_loaded_late_is_missed_and_then_found(amd, driver, serve, doctor):
    amd.add_card(1)
    amd.topology.rename(hidden := amd.root / "unloaded")
    daemon = serve()
    scrape = daemon.watch().after
    assert (scrape.total("gpu_up"), scrape.value("collector_success", collector="devices")) == (2, 0)
    assert "modprobe amdgpu" in doctor().stdout
    hidden.rename(amd.topology)
    daemon.when(lambda scrape: scrape.total("gpu_up") == 3 and scrape.value("collector_success", collector="devices"))


def test_nvidias_cards_get_their_numbers_also_if_their_driver_starts_last(amd, survey):
    amd.add_card(1)
    (own,), rig = survey().readings, Rig()
    nvidias = own._replace(card=own.card._replace(uuid="GPU-N", vendor="nvidia"))
    rig.step([own], census())
    rig.step([nvidias, own._replace(card=own.card._replace(gpu=1))], census())
    assert rig.scrape().labels("gpu_info", "gpu", "vendor") == {("0", "nvidia"), ("1", "amd")}


def test_neither_makers_node_hears_of_the_others_driver(amd, driver, doctor, only_amd):
    assert "amd" not in doctor().stdout.lower().replace("test_neither", "")
    card = amd.add_card(1)
    rows = json.loads(doctor("--format", "json").stdout)["rows"]
    assert [row["status"] for row in rows if row["check"] == "driver"] == ["ok"]
    amd.remove_cards()
    assert "nvidia" not in doctor().stdout.lower()
    card.write("uevent", "DRIVER=vfio-pci\nPCI_ID=1002:740F")  # it is a virtual machine's
    assert "amdgpu" not in doctor().stdout


def test_spot_readings_are_announced(amd, serve, doctor, only_amd):
    card = amd.add_card(1)
    card.set_table(b"\x08\x00\x01\x0a" + bytes(4))
    card.write("gpu_busy_percent", 0)
    daemon = serve()
    assert daemon.watch().after.value("blind_spot_info", kind="spot-readings") == 1
    assert "spot reading" in daemon.log and "spot reading" in " ".join(doctor().stdout.split())


def test_a_recording_has_the_files_but_no_serial_number_and_replays(mi300x, amd, doctor, driver, node, serve):
    card = mi300x[1]
    node.slurm_task(11, 100, ALICE, env={"ROCR_VISIBLE_DEVICES": "11"})
    amd.start(100, {card.gpu_ids[3]: 1 << 30})
    text = doctor("--capture").stdout
    assert card.uuid[4:] not in text and str(int(card.uuid[4:], 16)) not in text and "15188982192727901047" not in text
    for directory in (node.proc, node.cgroups, amd.root):
        shutil.rmtree(directory)
    scrape = replay.check(json.loads(text), driver, node, serve)
    assert (len(scrape.select("mig_info")), scrape.value("job_memory_used_bytes")) == (63, 1 << 30)


def test_an_amd_card_does_not_hide_that_nvidias_driver_is_missing(amd, node, doctor, only_amd):
    amd.add_card(1)
    node.write(amd.root / "bus/pci/devices/0000:09:00.0/uevent", "PCI_CLASS=30200\nPCI_ID=10DE:2330\n")
    rows = json.loads(doctor("--format", "json").stdout)["rows"]
    assert [row["status"] for row in rows if row["check"] == "driver"] == ["ok", "problem"]
