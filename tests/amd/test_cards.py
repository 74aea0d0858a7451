"""Finding the cards, their sensors and their processes."""

import os
import random
import shutil

import pytest
from gpuledger.devices.amd.sysfs import Sysfs
from gpuledger.devices.records import Process
from gpuledger.devices.sensors import Sensor
from pytest import approx

from tests.support.amd import CPX_BYTES, MI210, MI250, MI300A, MI300X, MI355X, RADEON
from tests.support.node import Node


@pytest.fixture
def opened(monkeypatch):
    """The names of the files that are read. One that is in `refused` raises its error."""

    class Opened(list):
        refused = {}  # noqa: RUF012

    paths, read = Opened(), Sysfs.read

    def watched(self, path):
        paths.append(os.path.basename(path))
        if error := next((error for part, error in paths.refused.items() if part in path), None):
            raise OSError(error, os.strerror(error))
        return read(self, path)

    monkeypatch.setattr(Sysfs, "read", watched)
    return paths


def test_the_recorded_mi210s_are_numbered_by_the_bus(mi210, survey):
    cards = [reading.card for reading in survey().readings]
    assert [(card.gpu, card.minor, card.bus_id[5:7]) for card in cards] == list(
        zip(
            range(8),
            (130, 131, 129, 128, 134, 135, 133, 132),
            ["03", "26", "43", "63", "83", "a3", "c3", "e3"],
            strict=True,
        )
    )
    assert {(card.model, card.vendor, card.slices) for card in cards} == {("AMD Instinct MI210", "amd", 0)}
    assert cards[3].uuid == f"GPU-{1801979520617338022:016x}"


def test_the_recorded_mi300xs_have_eight_slices_even_where_seven_partitions_are_listed(mi300x, survey):
    cards = [reading.card for reading in survey().readings]
    assert sorted((card.slices, len(card.instances)) for card in cards) == [(8, 7), *[(8, 8)] * 7]
    (partition,) = (part for card in cards if card.bus_id == "0000:27:00.0" for part in card.instances[3:4])
    assert (partition.id, partition.minor, partition.profile) == ("p3", 139, "cpx_nps1")
    assert len({uuid for card in cards for part in card.instances for uuid in part.uuids}) == 63


def test_the_recorded_virtual_function(amd, survey, data):
    recorded, device = data / "amd-mi350x-vf", amd.root / "bus/pci/devices/0000:83:00.0"
    places = {"kfd/gpu_id_node1": "gpu_id", "kfd/properties_node1": "properties"}
    for name, place in (places | {"kfd/mem_bank0_node1_properties": "mem_banks/0/properties"}).items():
        Node.write(amd.topology / "nodes/1" / place, (recorded / name).read_text())
    for folder, place in (("device", device), ("hwmon", device / "hwmon/hwmon0")):
        for path in (recorded / folder).iterdir():
            Node.write(place / path.name, path.read_text())
    for name in (recorded / "xcp_platform_devices").read_text().split():
        (amd.root / "devices/platform" / name).mkdir(parents=True)
    (reading,) = survey().readings
    assert reading.card[:4] == ("GPU-00c0ffee00c0ffee", 0, 129, "AMD Instinct MI350X VF")
    assert (reading.card.slices, reading.power_watts, reading.activity[""].busy) == (0, 254, None)
    assert (reading.values[Sensor.MEMORY_USED,], reading.values[Sensor.MEMORY_TOTAL,]) == (299_544_576, 308_902_100_992)


def test_eight_cards_in_dpx_are_sixteen_halves(amd, survey):
    for bus in range(1, 9):
        amd.add_card(bus, MI355X, 2)
    cards = [reading.card for reading in survey().readings]
    assert [part.slices / card.slices for card in cards for part in card.instances] == [0.5] * 16


def test_a_card_keeps_its_uuid_when_it_is_partitioned_anew(amd, survey):
    amd.add_card(3, MI300X)
    (before,) = survey().readings
    amd.remove_cards()
    amd.add_card(3, MI300X, 8)
    (after,) = survey().readings
    assert (after.card.uuid, len(after.activity)) == (before.card.uuid, 8)


def test_a_card_with_no_id_is_known_by_its_node_and_slot_and_a_refused_id_is_not_replaced(amd, survey, opened):
    amd.add_card(3).write("unique_id", b"")
    amd.add_card(4)
    opened.refused = {"04:00.0/unique_id": 1}
    sample = survey()
    assert [reading.card.uuid[:17] for reading in sample.readings] == ["GPU-0000-03-00-0-"]
    assert sample.unreadable == (1,)
    opened.refused = {}
    assert survey().readings[1].card.uuid == amd.cards[1].uuid


def test_the_graphics_of_a_desktop_processor_is_no_gpu(amd, survey):
    amd.add_card(3, RADEON)
    path = amd.topology / "nodes/1/properties"
    path.write_text(path.read_text().replace("110002", "100306"))
    assert survey() == survey()._replace(readings=(), error="")


def test_cards_that_the_device_cgroup_hides_are_reported(amd, survey, opened):
    amd.add_card(3, MI300X, 2)
    opened.refused = {"nodes/1/": 1, "nodes/2/": 1}
    assert "may not open their render nodes" in survey().error
    opened.refused = {"nodes/1/": 1}
    (reading,) = survey().readings
    assert (list(reading.activity), reading.card.slices, reading.shows_all_instances) == (["p1"], 2, False)
    opened.refused = {}
    assert [len(survey().readings[0].activity) for _ in range(11)][-1] == 2


def test_the_memory_of_an_mi300a_is_never_read_and_its_processes_are_known_by_their_queues(amd, survey, opened):
    card = amd.add_card(3, MI300A, 6)
    amd.start(100, {}, queues=[card.gpu_ids[5]])
    for _ in range(35):
        (reading,) = survey().readings
    assert "mem_info_vram_used" not in opened
    assert (reading.card.slices, reading.activity["p5"].processes) == (6, (Process(100),))
    assert not {Sensor.MEMORY_USED, Sensor.INSTANCE_MEMORY_USED} & {key[0] for key in reading.values}


def test_a_card_with_no_vram_or_asleep_is_left_alone(amd, survey, opened):
    amd.add_card(3, MI300X).write("mem_info_vram_total", 0)
    survey()
    assert "mem_info_vram_used" not in opened
    amd.remove_cards()
    amd.add_card(3, RADEON).write("power/runtime_status", "suspended")
    opened.clear()
    assert [survey().readings[0].activity[""] for _ in range(35)][-1][:2] == (None, ())
    harmless = {"generation_id", "gpu_id", "properties", "unique_id", "version", "runtime_status"}
    assert set(opened) <= harmless | {"mem_info_vram_total", "current_compute_partition"}


def test_only_the_needed_files_are_read_and_errors_seldom(amd, survey, opened):
    card = amd.add_card(3, MI300X)
    card.write("pcie_bw", "1 2 3")
    for _ in range(62):
        survey()
    assert "pcie_bw" not in opened
    assert opened.count("aca_umc") == 4


@pytest.mark.parametrize("error", [16, 1])
def test_a_card_that_refuses_its_sensors_costs_only_its_own_readings(error, amd, survey, opened):
    for bus in (3, 4):
        amd.add_card(bus)
    survey()
    opened.refused = {"03:00.0/gpu_": error}
    sample = survey()
    assert (sample.unreadable, [reading.card.gpu for reading in sample.readings]) == ((0,), [1])
    opened.refused = {}
    assert len(survey().readings) == 2


@pytest.mark.parametrize(("model", "name"), [(MI210, "ras/{}_err_count"), (MI300X, "ras/aca_{}")])
def test_errors_are_summed_over_the_blocks_and_a_partial_sum_is_dropped(model, name, amd, survey):
    card = amd.add_card(3, model)
    card.write(name.format("umc"), "ue: 1\nce: 20\nde: 4")
    card.write(name.format("gfx"), "ue: 2\nce: 300")
    (reading,) = survey().readings
    assert [reading.totals[Sensor.ECC_ERRORS, kind] for kind in ("uncorrected", "corrected")] == [3, 320]
    assert (reading.values[Sensor.RECENT_ECC_ERRORS, "uncorrected"], reading.faulty) == (3, True)
    card.write(name.format("umc"), "Query currently inaccessible")
    (reading,) = survey().readings
    assert not any(key[0] is Sensor.ECC_ERRORS for key in reading.totals)
    assert reading.faulty


def test_throttling_by_the_counters_and_by_the_mask(amd, survey):
    counted, masked, resting = amd.add_card(3, MI300X), amd.add_card(4), amd.add_card(5)
    counted.throttled, masked.load = [0, 0.9, 0.01, 0, 0.4], [100]
    masked.fixed = resting.fixed = {"mask": 1 << 17 | 1 << 47}
    survey()
    flags = [
        {key[1] for key, value in reading.values.items() if key[0] is Sensor.THROTTLED and value}
        for reading in survey().readings
    ]
    assert flags == [{"power_cap", "sw_thermal"}, {"power_cap", "hw_thermal"}, set()]


def test_throttled_time_is_a_share_of_the_time(amd, survey, monkeypatch):
    amd.add_card(3, MI300X).throttled = [0, 0.9, 0, 0, 0.4]
    for second in (1000, 1050):
        monkeypatch.setattr("time.monotonic", lambda second=second: second)
        (reading,) = survey(50_000).readings
    times = {key[1]: total for key, total in reading.totals.items() if key[0] is Sensor.THROTTLED_TIME}
    assert times == approx({"power_cap": 45, "sw_thermal": 20, "hw_thermal": 0})


def test_a_monitor_is_no_user_and_a_confined_process_has_its_memory(mi210, amd, survey):
    own = mi210[2].gpu_ids[0]
    amd.start(100, {})
    amd.start(200, {own: 200_000_000}, queues=[], visible=[own])
    listed = [reading.activity[""].processes for reading in survey().readings]
    assert listed == [(), (), (Process(200, 200_000_000),), *[()] * 5]


def test_a_second_context_counts_for_its_process(amd, survey):
    first, second = (amd.add_card(bus).gpu_ids[0] for bus in (3, 4))
    amd.start(100, {first: 5})
    Node.write(amd.processes / f"100/context_1/vram_{first}", "7\n")
    Node.write(amd.processes / "100/context_1/queues/0/gpuid", str(second))
    assert [reading.activity[""].processes for reading in survey().readings] == [(Process(100, 12),), (Process(100),)]


def test_among_many_processes_a_reading_takes_few_files_and_still_finds_new_work_at_once(mi300x, amd, survey, opened):
    for pid in range(100, 200):
        amd.start(pid, {mi300x[0].gpu_ids[0]: CPX_BYTES // 200})
    survey()
    opened.clear()
    survey()
    assert sum(name.startswith("vram_") for name in opened) < 100  # of 6,300

    Node.write(amd.processes / "199/queues/1/gpuid", str(mi300x[1].gpu_ids[4]))
    mi300x[1].load[4] = 50
    amd.start(300, {mi300x[2].gpu_ids[1]: 1})
    amd.end(150)
    readings = survey().readings
    assert [process.pid for process in readings[1].activity["p4"].processes] == [199]
    assert readings[2].activity["p1"].processes == (Process(300, 1),)
    assert len(readings[0].activity["p0"].processes) == 99


def test_no_damage_to_any_file_costs_more_than_the_readings_that_it_lasts(amd, survey):
    chance, card = random.Random(19), amd.add_card(3, MI300X, 2)
    amd.add_card(4)
    card.load = [50] * 8
    amd.start(100, {card.gpu_ids[1]: 1 << 30})
    survey()
    sound = survey()
    for path in sorted(path for path in amd.root.rglob("*") if path.is_file()):
        whole = path.read_bytes()
        for damaged in (b"", whole[: len(whole) // 2], whole[:4] + chance.randbytes(len(whole)), b"9" * 5000, None):
            path.unlink() if damaged is None else path.write_bytes(damaged)
            Node.write(amd.topology / "generation_id", str(chance.random()))
            for reading in survey(0).readings if path.name != "gpu_metrics" else _without_firmware(amd, survey):
                assert reading.card.uuid in {each.uuid for each in amd.cards}, path
                assert all(0 <= (activity.busy or 0) <= 1 for activity in reading.activity.values()), path
            path.write_bytes(whole)
            Node.write(amd.topology / "generation_id", str(chance.random()))
            survey()
            mended = survey()
            assert [(r.card, r.activity) for r in mended.readings] == [(r.card, r.activity) for r in sound.readings], (
                path
            )


def _without_firmware(amd, survey):
    cards, amd.cards = amd.cards, []
    readings = survey().readings
    amd.cards = cards
    return readings


def test_a_card_that_leaves_the_bus_is_lost(amd, survey):
    for bus in (3, 4):
        amd.add_card(bus)
    survey()
    shutil.rmtree(amd.cards.pop().path)
    assert survey().unreadable == (1,)


def test_what_was_garbled_when_a_card_was_opened_is_read_again(amd, survey):
    card = amd.add_card(3, MI300X, 2)
    for name in ("mem_info_vram_total", "current_memory_partition"):
        card.write(name, b"\xff")
    survey()
    card.write("mem_info_vram_total", 8 * CPX_BYTES)
    card.write("current_memory_partition", "NPS2")
    (reading,) = [survey() for _ in range(32)][-1].readings
    assert (reading.card.instances[0].profile, reading.card.memory_bytes) == ("dpx_nps2", 8 * CPX_BYTES)
    assert (Sensor.MEMORY_USED,) in reading.values


def test_a_card_that_the_driver_did_not_bring_up_is_named(amd, survey):
    for bus in (3, 4):
        amd.add_card(bus)
    shutil.rmtree(amd.topology / "nodes/1")
    sample = survey()
    assert (sample.error, sample.readings[0].card.gpu) == ("GPU 0: the amdgpu driver does not list 0000:03:00.0", 1)


def test_the_other_mi250s_stay_paired_when_one_die_is_missing(amd, survey):
    for bus, watts in enumerate((500, 0, 100, 300, 0), 1):
        amd.add_card(bus, MI250).watts = watts
    assert [reading.power_watts for reading in survey().readings] == [250, 250, 100, 150, 150]


def test_a_process_is_followed_as_its_memory_grows_moves_and_goes(amd, survey):
    first, second = (amd.add_card(bus).gpu_ids[0] for bus in (3, 4))
    amd.start(100, {first: 5}, queues=[])
    for sizes in ((5, 0), (9, 0), (0, 7), (3, 7), (0, 0)):
        for gpu_id, size in zip((first, second), sizes, strict=True):
            Node.write(amd.processes / f"100/vram_{gpu_id}", f"{size}\n")
        listed = [reading.activity[""].processes for reading in survey().readings]
        assert listed == [(Process(100, size),) if size else () for size in sizes]
