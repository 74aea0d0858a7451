from tests.fake_nvml.driver import LOST
from tests.support.node import ALICE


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
