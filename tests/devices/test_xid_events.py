import time

import pytest

from tests.fake_nvml.driver import HANG, RECOVERY_EVENT, UNAVAILABLE_EVENT


def xids(scrape):
    return {(s.labels["gpu"], int(s.labels["xid"])): s.value for s in scrape.select("gpu_xid_errors_total")}


def test_each_fatal_fault_counts_once_however_it_is_announced(driver, serve):
    faults = [(79, 0), (79, 8), (119, 0), (119, 8), (120, 8)]
    while len(driver.cards) < len(faults) + 3:
        driver.add_card()
    daemon = serve()
    daemon.when(lambda scrape: scrape.total("gpu_up") == len(driver.cards))
    with driver.changing():
        for card, (code, channels) in zip(driver.cards, faults, strict=False):
            card.break_down(code, channels)
        hung, with_code, with_both = driver.cards[-3:]
        hung.break_down(119)
        hung.fail(HANG)
        with_code.xid(120, event=UNAVAILABLE_EVENT)
        with_both.xid(0, event=UNAVAILABLE_EVENT)
        with_both.xid(120)
    expected = {(str(gpu), code): 1 for gpu, code in enumerate([79, 79, 119, 119, 120, 119, 120, 120])}
    daemon.when(lambda scrape: xids(scrape).keys() >= expected.keys())
    scrape = daemon.watch(2).after
    assert xids(scrape) == expected
    assert not scrape.select("dropped_readings_total", reading="xid")


def test_a_driver_that_lacks_the_newer_events_still_gives_its_xids(driver, serve, doctor):
    driver.values["driver"] = "550.90.07"
    daemon = serve()
    with driver.changing():
        driver.cards[0].break_down(119)
        driver.cards[1].xid(31)
    assert xids(daemon.when(xids)) == {("1", 31): 1}
    assert "does not announce Xid 119" in doctor().stdout


@pytest.mark.parametrize("action", [1, 7])
def test_a_new_recovery_action_is_read_when_it_is_announced(driver, serve, action):
    card = driver.cards[0]
    card.report_health()
    daemon, began = serve("--interval", 2), time.monotonic()
    with driver.changing():
        card.values["field.230"] = action
        card.xid(action, event=RECOVERY_EVENT)
    scrape = daemon.when(lambda scrape: scrape.value("gpu_recovery_action") == action)
    assert time.monotonic() - began < 30, "it was only found by the regular check"
    assert not xids(scrape)
