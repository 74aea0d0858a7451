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
