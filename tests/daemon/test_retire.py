import pytest

from tests.support.daemon import gpuledger, refusal


@pytest.mark.parametrize("name", ["uuid", "bus_id", "gpu"])
def test_a_card_that_is_gone_for_good_can_be_retired(driver, node, serve, tmp_path, name):
    daemon, state = serve(), ("--state-dir", tmp_path / "state")
    gone, kept = (daemon.watch().after.select("gpu_info", gpu=index)[0].labels for index in (0, 1))
    assert "it can be read" in refusal("retire", kept[name], *state)
    assert kept["uuid"] in refusal("retire", "7", *state)
    daemon.stop()
    node.boot("another boot")
    with driver.changing():
        del driver.cards[0]
    daemon.start().when(lambda scrape: scrape.labels("gpu_up", "gpu") == {("0",)} and scrape.total("gpu_up") == 1)

    done = gpuledger("retire", gone[name].lower(), *state)
    assert done.returncode == 0 and gone["uuid"] in done.stderr, done.stderr
    assert daemon.scrape().labels("gpu_up", "uuid") == {(kept["uuid"],)}
    daemon.stop()
    assert daemon.start().scrape().labels("gpu_up", "uuid") == {(kept["uuid"],)}


def test_a_card_is_not_retired_because_the_driver_is_released(serve, tmp_path):
    daemon, state = serve(), ("--state-dir", tmp_path / "state")
    gpuledger("release", "--wait", *state)
    daemon.when(lambda scrape: scrape.value("driver_released"))
    assert "is still in the books" in refusal("retire", "0", *state)


def test_a_request_for_a_ledger_that_has_gone_is_dropped(serve, tmp_path):
    (tmp_path / "state").mkdir()
    (tmp_path / "state/retire-GPU-0").touch()
    assert serve().watch().after.total("gpu_up") == 2
    assert not list(tmp_path.glob("state/retire*"))
