from pytest import approx

from tests.support import captures
from tests.support.captures import MIB

SERIES = {
    "utilization": ("gpu_utilization_ratio", {}, 0.01),
    "bandwidth": ("gpu_memory_bandwidth_utilization_ratio", {}, 0.01),
    **{part: (f"gpu_memory_{part}_bytes", {}, MIB) for part in ("total", "used", "reserved")},
    "watts": ("gpu_power_watts", {}, 1),
    "limit": ("gpu_power_limit_watts", {}, 1),
    "celsius": ("gpu_temperature_celsius", {}, 1),
    "fan": ("gpu_fan_speed_ratio", {}, 0.01),
    **{clock: ("gpu_clock_hertz", {"clock": clock}, 1e6) for clock in ("graphics", "sm", "memory")},
}


def test_recorded_cards_give_their_recorded_values(data, driver, serve):
    driver.cards.clear()
    recorded = [(name, gpu) for name, log in captures.logs(data) for gpu in log.findall("gpu")]
    uuids = {}
    for name, gpu in recorded:
        uuids[name] = captures.add_card(driver, gpu).uuid
    scrape = serve().watch(0.2).after

    assert scrape.total("gpu_up") == len(recorded) == 46
    for index, (name, gpu) in enumerate(recorded):
        for figure, value in captures.figures(gpu).items():
            metric, labels, unit = SERIES[figure]
            expected = None if value is None else approx(value * unit)
            assert scrape.value(metric, gpu=index, **labels) == expected, (name, figure)
        for instance, _, _, used in captures.instances(gpu):
            assert scrape.value("mig_memory_used_bytes", gpu=index, mig=instance) == used * MIB
        assert scrape.value("gpu_info", gpu=index, model=gpu.findtext("product_name") or "") == 1

    # The figures that the recordings' own notes give, as a check on the reading of them above.
    assert scrape.value("gpu_power_watts", uuid=uuids["tesla-t4.xml"]) == 26.78
    assert scrape.value("gpu_power_watts", uuid=uuids["rtx-3060-v12.xml"]) == 11.6
    assert scrape.value("gpu_power_watts", uuid=uuids["quadro-p400.xml"]) is None
    assert scrape.value("gpu_utilization_ratio", uuid=uuids["h100-mig.txt load"]) is None
    assert scrape.total("mig_share_ratio", uuid=uuids["h100-mig.txt load"]) == approx(1)
    server = [index for index, (name, _) in enumerate(recorded) if name == "8x-rtx4090.txt"]
    assert sum(scrape.value("gpu_memory_unattributed_bytes", gpu=index) for index in server) == 140_554 * MIB
