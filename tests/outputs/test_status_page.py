"""The page in a browser, from the real daemon. test_status_claims.py has the cases that need a moved clock."""

import re

from tests.fake_nvml.driver import LOST
from tests.support.daemon import gpuledger
from tests.support.node import ALICE, BOB
from tests.support.waiting import until


def shown(page, url, text):
    """Each card's text, once the page has `text`."""
    until(lambda: page.goto(url) and text in page.inner_text("body"), pause=0.3)
    return page.locator("section").all_inner_texts()


def test_the_page_on_a_phone(driver, node, serve, page):
    markup = "<img src=x onerror=alert(1)>" + "w" * 60
    node.slurm_task(11, 100, ALICE, argv=["python", markup])
    driver.cards[0].start(100)
    driver.cards[0].values["load"] = [(0, 75)]
    daemon = serve()
    daemon.watch()
    with driver.changing():
        driver.cards[1].fail(LOST)
    daemon.when(lambda scrape: scrape.total("gpu_up") == 1)

    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto(daemon.url)
    held, lost = page.locator("section").all()
    for text in ("GPU 0", str(ALICE), "job 11", markup, "75% busy"):
        assert text in held.inner_text()
    assert "cannot be read" in lost.inner_text()
    busy, plot = (held.locator(selector).bounding_box() for selector in ("path.busy", "svg"))
    assert round(busy["height"] / plot["height"], 2) == 0.75
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert set(requests) == {f"{daemon.url}/"}
    assert "Simulated" not in page.content()


def test_the_demo_says_that_it_is_simulated(launcher, page):
    demo = launcher("demo").start()
    page.goto(demo.url)
    assert "Simulated data" in page.locator(".notice").inner_text()
    growth = demo.watch()
    assert growth.after.value("simulated") == 1
    assert growth("user_gpu_seconds_total", state="busy") > 0
    assert growth("user_dormant_seconds_total", user="sim-hoarder") > 0


def test_the_demo_links_its_nodes_and_each_nodes_own_metrics(launcher, page):
    demo = launcher("demo", "--days", 0.1).start()
    page.goto(demo.url)
    assert page.locator("nav a").all_inner_texts() == [f"sim-node{number}" for number in range(1, 6)]
    page.get_by_role("link", name="sim-node4").click()
    assert page.inner_text("h1") == page.inner_text("[aria-current]") == "sim-node4"
    for path, name in (("/", "sim-node1"), ("/sim-node2", "sim-node2"), ("/sim-node3/", "sim-node3")):
        page.goto(demo.url + path)
        page.get_by_role("link", name="metrics").click()
        assert set(re.findall(r"sim-node\d", page.inner_text("body"))) == {name}


def test_a_shared_card_and_mig_instances_and_then_a_release(driver, node, serve, page, tmp_path):
    shared, split = driver.cards
    node.process(100, ALICE)
    node.process(200, ALICE, f"system.slice/docker-{'ab' * 32}.scope")
    shared.start(100, use=60)
    shared.start(200, use=10)
    shared.values["load"] = [(0, 70)]
    instances = driver.partition(split, {10: 1, 7: 1, 2: 3})
    node.slurm_task(11, 300, BOB)
    instances[0].start(300)
    daemon = serve()
    page.set_viewport_size({"width": 360, "height": 740})
    shown(page, daemon.url, "60% busy now")
    container, process, _ = page.locator(".holder").all_inner_texts()
    assert "container docker-abababababab" in container and "10% busy now" in container
    assert "pid 100" in process and "60% busy now" in process
    rows = [" ".join(text.split()) for text in page.locator(".instance").all_inner_texts()]
    assert rows[:2] == [
        "MIG instance 2 free 3g.30gb · 0 MiB of 30.0 GiB",
        "MIG instance 7 free 1g.10gb · 0 MiB of 10.0 GiB",
    ]
    assert re.fullmatch(rf"MIG instance 10 unmeasured 1g.10gb [^%]* {BOB} job 11 [^%]* no reading [^%]*", rows[2])
    assert "1 of 1 GPU held · 1 of 3 MIG instances held" in page.inner_text("header")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360

    assert gpuledger("release", "--state-dir", tmp_path / "state").returncode == 0
    for card in shown(page, daemon.url, "the driver is released"):
        assert "cannot be read" in card and "%" not in card and "GiB" not in card


def test_a_reboot_that_loses_a_card_and_the_one_that_brings_it_back(driver, node, serve, page):
    driver.add_card()
    daemon = serve()
    daemon.watch()
    gone = driver.cards[1]
    with driver.changing():
        gone.xid(79)
    daemon.when(lambda scrape: scrape.value("gpu_xid_errors_total", xid=79))
    daemon.stop()
    del gone.values["xid"], driver.cards[1]
    node.boot("second")
    daemon = serve()
    cards = shown(page, daemon.url, "0 of 2 GPUs held · 1 card missing")
    assert [card.partition(" Fake")[0] for card in cards] == ["GPU 0", "GPU 1", "Missing card"]
    for card, text in zip([*driver.cards, gone], cards, strict=True):
        assert card.uuid in text and card.values["bus_id"] in text
    assert gone.values["bus_id"] in page.inner_text(".notice")
    assert page.inner_text(".notice code") == f"sudo gpuledger retire {gone.uuid}"
    assert "fell off the bus" in page.inner_text("mark")
    daemon.watch()
    assert daemon.log.count("The card that was GPU 1 is missing") == 1

    daemon.stop()
    driver.cards.insert(1, gone)
    node.boot("third")
    cards = shown(page, serve().url, "0 of 3 GPUs held")
    assert re.search(r"In the past: Xid 79 \(fell off the bus\) at \d{4}-\d\d-\d\d \d\d:\d\d", cards[1])
    assert not page.locator("mark, .notice").count()
