"""The table of each version, whole and damaged."""

import json
import shutil

import pytest
from gpuledger.devices.amd import metrics_table
from gpuledger.devices.sensors import Sensor
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from tests.support.amd import MI210, MI250, MI300X, RADEON
from tests.support.amd_tables import VERSIONS, encode


def test_the_made_up_tables_have_the_kernels_sizes():
    assert [len(encode(minor)) for minor in VERSIONS[:-1]] == [120, 288, 360, 1664, 2208, 3872]


@pytest.mark.parametrize("minor", VERSIONS)
def test_busy_time_and_energy_come_from_the_sums(minor, amd, survey):
    card = amd.add_card(3, MI210 if minor == 3 else MI300X)
    card.version, card.watts, card.load = minor, 300, [60] * len(card.load)
    card.fixed = {"video": [7]}
    (first,), (second,) = survey().readings, survey(2000).readings
    assert first.activity[""].busy == 0.3  # with one table there is only the spot value
    assert second.activity[""] == (0.6, (), None, 0.15, 0.07, None)
    assert second.energy_millijoules - first.energy_millijoules == approx(600_000, abs=1)
    assert second.power_watts == 300
    assert (second.values[Sensor.TEMPERATURE,], second.values[Sensor.MEMORY_TEMPERATURE,]) == (44, 53)
    assert not second.blind_spots


@pytest.mark.parametrize("partitions", [2, 4, 8])
@pytest.mark.parametrize("minor", [6, 7, 8, 9])
def test_a_partition_is_as_busy_as_its_own_dies(minor, partitions, amd, survey):
    card = amd.add_card(3, MI300X, partitions)
    card.version, card.load = minor, [0, 10, 20, 30, 40, 50, 60, 70]
    survey()
    busy = [activity.busy for activity in survey().readings[0].activity.values()]
    assert busy == approx({2: [0.15, 0.55], 4: [0.05, 0.25, 0.45, 0.65], 8: [n / 10 for n in range(8)]}[partitions])


def test_partitions_with_no_figure_of_their_own_are_unmeasured_unless_the_whole_card_rests(amd, survey):
    card = amd.add_card(3, MI300X, 2)
    card.version = 5
    survey()
    assert [activity.busy for activity in survey().readings[0].activity.values()] == [0, 0]
    card.load[0] = 80
    (reading,) = survey().readings
    assert [activity.busy for activity in reading.activity.values()] == [None, None]
    assert reading.blind_spots == ("partition-activity",)


def test_the_self_describing_table_may_change_a_width():
    narrow, wide = (encode(9, widths={"busy_sum": code}, busy_sum=7, ticks=9, sums=[1, 2]) for code in "IQ")
    assert len(wide) == len(narrow) + 4
    assert metrics_table.decode(wide) == metrics_table.decode(narrow)
    assert metrics_table.decode(wide)[7:9] == (9, 7)


@pytest.mark.parametrize(
    ("before", "after", "busy"),
    [
        ((100, 9_467_537), (1100, 9_467_537), 0),
        ((100, 4_294_960_000), (1100, 42_704), 0.5),
        ((2**32 - 400, 0), (600, 25_000), 0.25),
        ((100, 0), (1100, 100_400), 1),
        ((900_000, 70_000_000), (20, 600), 0.33),  # both have restarted, so the spot value stands in
        ((100, 70_000_000), (1100, 600), 0.33),
    ],
)
def test_a_sum_is_no_percentage_and_may_wrap_or_restart(before, after, busy, amd, survey):
    card = amd.add_card(3, MI300X)
    for ticks, total in (before, after):
        card.fixed = {"ticks": ticks, "busy_sum": total, "busy": 33}
        (reading,) = survey().readings
    assert reading.activity[""].busy == busy


@pytest.mark.parametrize("table", [encode(8), b"\x78\x00\x01\x0c" + bytes(116), b"\x78\x00\x02\x03" + bytes(116), None])
def test_spot_readings_stand_in_for_a_table_that_is_unfilled_unknown_or_missing(table, amd, survey):
    card = amd.add_card(3, MI300X)
    card.set_table(table or b"")
    if table is None:
        (card.path / "gpu_metrics").unlink()
    card.write("gpu_busy_percent", 37)
    card.write("hwmon/hwmon3/power1_input", 254_000_000)
    card.write("hwmon/hwmon3/temp2_label", "junction")
    card.write("hwmon/hwmon3/temp2_input", 61_000)
    survey()
    sample = survey()
    (reading,) = sample.readings
    assert (reading.activity[""].busy, reading.power_watts, reading.energy_millijoules) == (0.37, 254, None)
    assert reading.values[Sensor.TEMPERATURE,] == 61
    assert reading.activity[""].memory_active is None  # so it cannot be judged stuck
    assert (sample.blind_spots, sample.dropped, sample.error) == (("spot-readings",), (), "")


@given(st.sampled_from(VERSIONS), st.integers(0, 4000), st.binary(max_size=600))
def test_any_damage_gives_a_table_or_one_of_two_errors(minor, at, junk):
    whole = encode(minor, busy=5)
    for data in (whole[:at], whole[: at % len(whole)] + junk + whole[at % len(whole) + len(junk) :]):
        try:
            assert isinstance(metrics_table.decode(data, 8), metrics_table.Table)
        except (ValueError, metrics_table.UnknownVersion):
            assert data != whole


@pytest.mark.parametrize(("name", "figures"), [("rx7600s", (54, 60, 1)), ("rx7800xt", (31, 48, 32))])
def test_real_tables_of_radeons(name, figures, amd, survey, data):
    card = amd.add_card(3, RADEON)
    card.has_firmware = False
    shutil.rmtree(card.path / "hwmon")
    shutil.copytree(data / "amd-radeon-lact" / name, card.path, dirs_exist_ok=True, copy_function=shutil.copyfile)
    survey()
    (reading,) = survey().readings
    values = reading.values
    assert (values[Sensor.TEMPERATURE,], values[Sensor.MEMORY_TEMPERATURE,], reading.power_watts) == figures
    assert (reading.energy_millijoules, reading.blind_spots) == (None, ("spot-readings",))
    assert not any(key[0] is Sensor.THROTTLED for key in values)  # one of them has a bit set at 54 degrees


@pytest.mark.parametrize(("name", "joules"), [("mi210", 93_416_279), ("mi250", 4_263_713_383)])
def test_real_counters_of_instincts(name, joules, amd, survey, data):
    recorded = json.loads((data / f"amd-smi-wandb/{name}.json").read_text())["card0"]
    card = amd.add_card(3, MI210 if name == "mi210" else MI250)
    card.fixed = {"energy": int(recorded["Energy counter"]), "busy_sum": int(recorded["GFX Activity"])}
    survey()
    (reading,) = survey().readings
    assert reading.energy_millijoules / 1000 == approx(joules, abs=1)
    assert reading.activity[""].busy == 0


def test_a_sum_that_stands_still_under_work_is_given_up_until_it_moves(amd, survey):
    card = amd.add_card(3)
    card.load, card.fixed = [100], {"busy_sum": 7, "busy": 100}
    (reading,) = [survey() for _ in range(12)][-1].readings
    assert (reading.activity[""].busy, reading.blind_spots) == (1, ("spot-readings",))
    card.fixed["busy_sum"] += 25_000
    (reading,) = survey().readings
    assert (reading.activity[""].busy, reading.blind_spots) == (0.25, ())


def test_partitions_are_not_called_idle_by_figures_that_the_card_contradicts_or_that_are_too_coarse(amd, survey):
    card = amd.add_card(3, MI300X, 2)
    card.load, card.fixed = [100] * 4 + [0] * 4, {"sums": [0] * 8, "percents": [0] * 8}
    for _ in range(2):
        (reading,) = survey().readings
    assert [activity.busy for activity in reading.activity.values()] == [None, None]
    assert reading.blind_spots == ("partition-activity",)
    card.set_table(encode(8))
    card.write("gpu_busy_percent", 0)
    assert [activity.busy for activity in survey().readings[0].activity.values()] == [None, None]


@pytest.mark.parametrize(
    ("minor", "partitions", "video", "expected"),
    [(8, 2, [90], [0.9, None]), (9, 2, [0, 0, 0, 90], [0, 0.9]), (5, 8, [0, 90, 0, 0], [0, 0, 0.9, 0.9, 0, 0, 0, 0])],
)
def test_a_video_engine_works_for_the_partitions_that_have_it(minor, partitions, video, expected, amd, survey):
    card = amd.add_card(3, MI300X, partitions)
    card.version, card.fixed = minor, {"video": video}
    assert [activity.engine_busy for activity in survey().readings[0].activity.values()] == expected
