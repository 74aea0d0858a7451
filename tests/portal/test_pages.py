"""The pages in real Chromium, on a real hub with the demo's ledgers and its simulated Slurm."""

import csv
import io
import re
import time
from contextlib import closing
from urllib.parse import quote

import pytest
from axe_playwright_python.sync_playwright import Axe
from gpuledger.common.units import STUCK_COLOUR
from gpuledger.hub import tokens
from gpuledger.hub.database import Database
from gpuledger.simulate import cluster
from playwright.sync_api import expect
from pytest import approx

from scripts import run
from tests.support.daemon import Daemon
from tests.support.hub import Site
from tests.support.hub_server import NODE_TOKEN, HubServer
from tests.support.waiting import until

PAGES = ("/users/sim-climate", "/jobs", "/jobs/500006", "/accounts", "/accounts/physics", "/cluster", "/nodes")
PAGES += ("/differences", "/statement?month=this+month&account=physics", "/jobs/1", "/jobs?since=soon", "/sign-in")
PAGES += ("/policy",)
FORMS = {"phone": (390, "screen", "light"), "dark": (1200, "screen", "dark"), "paper": (720, "print", "light")}
MARKUP = '<img src=x id="injected">=1+1'


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    directory = tmp_path_factory.mktemp("demo")
    (directory / "token").write_text(NODE_TOKEN)
    (directory / "site.yml").write_text(run.DEMO_SITE + "grafana_url: https://grafana.example.org/\n")
    flags = "--state-dir", directory / "nodes", "--hub-token-file", directory / "token"
    nodes = Daemon(directory, ["demo", "--days", 4, *flags], {}).start()
    targets = [f"{nodes.address}/{node.name}" for node in cluster.NODES]
    flags = "--demo-slurm", directory / "nodes", "--site", directory / "site.yml"
    hub = HubServer(directory / "hub", f"sqlite:///{directory}/hub.db", targets, *flags, interval=2).start()

    def is_ready():
        report = hub.get("/api/v1/report", since="7d").json()
        return (report.get("differences") or {}).get("jobs") and not report["missing_nodes"]

    try:
        until(is_ready, pause=1)
        yield hub
    finally:
        hub.stop()
        nodes.stop()
    assert "Traceback" not in hub.log, hub.log


def sign_in(page, hub, user="root"):
    with closing(Database.open("", hub.database_flags[1])) as database:
        page.goto(f"{hub.url}/sign-in/{tokens.issue(database, tokens.Caller(user, user == 'root'), tokens.LINK)}")
    page.get_by_role("button", name="Sign in").click()


def answer(page):
    return page.locator("main .summary").first.inner_text()


def column(page, table, heading):
    region = page.get_by_role("region", name=f"{table}, a table")
    place = [text.strip() for text in region.locator("th").all_inner_texts()].index(heading)
    return region.locator(f"td:nth-child({place + 1})")


def downloaded(page, link="Download all as CSV"):
    with page.expect_download() as waiting:
        page.get_by_role("link", name=link).click()
    return list(csv.DictReader(io.StringIO(waiting.value.path().read_text())))


@pytest.mark.parametrize("form", FORMS)
def test_every_page_fits_passes_axe_and_loads_nothing_from_elsewhere(demo, page, form):
    width, media, scheme = FORMS[form]
    sign_in(page, demo)
    complaints, hosts = [], set()
    page.on("console", lambda message: complaints.append(message.text))
    page.on("request", lambda request: hosts.add(request.url.split("/")[2]))
    page.set_viewport_size({"width": width, "height": 800})
    page.emulate_media(media=media, color_scheme=scheme)
    for path in PAGES:
        page.goto(demo.url + path)
        assert page.evaluate("document.documentElement.scrollWidth") <= width, path
        assert [(each["id"], each["nodes"][0]["html"]) for each in Axe().run(page).response["violations"]] == [], path
        background = page.evaluate("getComputedStyle(document.body).backgroundColor")
        assert (background == "rgb(255, 255, 255)") == (scheme == "light"), path
        assert media == "screen" or not page.locator("header").is_visible()
    assert hosts == {demo.address} and not [text for text in complaints if "Content Security Policy" in text]


def test_each_page_begins_with_its_answer_and_the_demo_can_look_as_anyone(demo, page):
    sign_in(page, demo)
    for path, words in {
        "/cluster": r"of the 20 GPUs .* free now.* jobs held \d+% .* waited",
        "/nodes": "1 node needs a look. The hub has fresh records from 5 of 5 nodes",
        "/jobs/500006": "^It has left 3 of its 4 GPUs idle for .* Ask only for .* still running.* 22% ",
        "/jobs/500004": "^It has left its GPU idle for .* If its work is done, end it",
        "/jobs/500007": "^It has looked stuck for",
        "/jobs/499955": "ran out of host memory",
    }.items():
        page.goto(demo.url + path)
        assert re.search(words, answer(page)), path
    assert page.get_by_text("Slurm: OUT_OF_MEMORY").is_visible() and page.get_by_text("2.20 USD").is_visible()
    assert page.get_by_role("img", name="Memory of sim-node1 GPU 3").locator("rect").count() > 40
    link = page.get_by_role("link", name="Open this in Grafana").get_attribute("href")
    assert link == "https://grafana.example.org/d/gpuledger-job?var-jobid=499955&var-user=sim-protein"

    page.get_by_label("Look as").select_option("sim-hoarder")
    page.get_by_role("button", name="Switch").click()
    assert answer(page) == "You have 1 job on 1 GPU now. It needs a look."
    assert page.get_by_text("ipykernel_launcher: End it when its work is done.").is_visible()
    page.goto(f"{demo.url}/cluster")
    assert "sim-climate" not in page.locator("main").inner_html() and "grafana" not in page.content()
    assert (
        set(page.locator(".map .gpu").all_inner_texts()) <= {"o", ".", "!"} and page.locator(".map .gpu").count() == 20
    )
    page.get_by_label("Look as").select_option("sim-vision")
    page.get_by_role("button", name="Switch").click()
    page.goto(f"{demo.url}/accounts/vision")
    assert set(column(page, "Members", "Member").all_inner_texts()) == {"sim-vision", "sim-student"}


def test_money_is_shown_by_member_with_stuck_time_as_waste_and_trespass_as_not_charged(demo, page):
    sign_in(page, demo)
    page.goto(f"{demo.url}/jobs/500007")
    assert float(re.search(r"([\d.]+) of it while dormant or stuck", page.content())[1]) > 5
    assert page.get_by_role("img", name="Activity of").first.locator(f'rect[fill="{STUCK_COLOUR}"]').count() > 5
    page.goto(f"{demo.url}/jobs/pid-500008")
    assert page.get_by_text("Not charged").is_visible()
    page.goto(f"{demo.url}/accounts/physics")
    total = re.search(r"comes to ([\d,.]+) USD", answer(page))[1]
    parts = column(page, "Spending by member", "So far, USD").all_inner_texts()
    assert sum(float(part.replace(",", "")) for part in parts) == approx(float(total.replace(",", "")), abs=0.03)
    page.goto(f"{demo.url}/statement?month=this+month&account=(unassigned)")
    assert "account=%28none%29" in page.get_by_role("link", name="See its jobs").get_attribute("href")


def test_an_empty_answer_claims_nothing_about_what_the_reader_cannot_see(demo, page):
    sign_in(page, demo, "sim-hoarder")
    page.goto(f"{demo.url}/users/sim-llm")
    assert answer(page).startswith("Among the jobs that you may see, sim-llm has no job")
    page.goto(f"{demo.url}/statement?month=this+month&account=vision")
    assert page.get_by_text("No job that you may see held a GPU").is_visible()
    assert "lies in the future" in demo.get("/cluster", since=f"@{time.time() + 86400:.0f}").text
    full, empty = (demo.get("/jobs", format="csv", **more).text.splitlines() for more in ({}, {"user": "nobody"}))
    assert len(full) > 1 and empty == full[:1]
    periods = {}, {"since": "2001-01-01", "until": "2001-01-02"}
    full, empty = (demo.get("/cluster", format="csv", **period).text.splitlines() for period in periods)
    assert len(full) > 1 and empty == full[:1]


def test_a_figure_leads_to_the_jobs_that_add_up_to_it(demo, page):
    sign_in(page, demo)
    period = f"since=@{time.time() - 3.3 * 86400:.0f}&until=@{time.time() - 3600:.0f}"
    for path, table, heading, key in (
        ("/cluster", "Hours by model", "Idle", "idle_hours"),
        ("/accounts", "Accounts", "Wasted, h", "wasted_hours"),
        ("/accounts/physics", "Members", "Held, h", "allocated_hours"),
        ("/users/sim-notebook", "Weeks", "Held, h", "allocated_hours"),
    ):
        page.goto(f"{demo.url}{path}?{period}")
        cell = column(page, table, heading).first
        figure = float(cell.inner_text().replace(",", ""))
        cell.get_by_role("link").click()
        assert sum(float(row[key]) for row in downloaded(page)) == approx(figure, abs=0.06 if figure % 1 else 1), path


def test_a_list_is_searched_sorted_and_paged_by_keyboard_and_keeps_that_in_its_url(demo, page):
    sign_in(page, demo)
    page.goto(f"{demo.url}/jobs")
    page.keyboard.press("Tab")
    assert page.evaluate("document.activeElement.innerText") == "Skip to the content"
    first = column(page, "Jobs", "Job").all_inner_texts()
    page.get_by_role("link", name="Next").press("Enter")
    expect(page.locator(".pager")).to_contain_text("51 to 100 of")
    assert len(first) == 50 and not set(first) & set(column(page, "Jobs", "Job").all_inner_texts())
    page.get_by_label("Search").fill("NOTEBOOK")
    page.get_by_label("Search").press("Enter")
    page.wait_for_url("**search=NOTEBOOK**")
    page.get_by_role("link", name="Wasted, h").press("Enter")
    page.wait_for_url("**sort=wasted**")
    page.get_by_role("link", name="30 days").press("Enter")
    page.wait_for_url("**since=30d**")
    page.goto(page.url)
    wasted = list(map(float, column(page, "Jobs", "Wasted, h").all_inner_texts()))
    assert wasted == sorted(wasted, reverse=True) and wasted[0] > wasted[-1]
    assert set(column(page, "Jobs", "User").all_inner_texts()) == {"sim-notebook"}
    page.goto(f"{demo.url}/nodes?search=node3&sort=node")
    assert [row["node"] for row in downloaded(page)] == ["sim-node3"]
    page.goto(f"{demo.url}/jobs?page=99")
    assert page.get_by_text("This list ends on").is_visible()


@pytest.mark.parametrize("name", ["sort", "order", "page", "format", "state", "since", "until"])
def test_a_wrong_parameter_gets_a_page_that_names_it(demo, name):
    for value in ("wrong", "\0", "9" * 400):
        reply = demo.get("/jobs", **{name: value})
        assert reply.status_code == 400 and f"<code>{name}</code>" in reply.text


def test_empty_stale_and_failing_states_and_users_text(hubs, page, tmp_path):
    hub = hubs(url := f"sqlite:///{tmp_path}/hub.db", interval=3600).start()
    sign_in(page, hub)
    for path in ("/", "/jobs", "/accounts", "/accounts/x", "/cluster", "/nodes", "/differences"):
        assert page.goto(hub.url + path).ok and page.get_by_text("The hub has no node yet").is_visible(), path
    page.goto(f"{hub.url}/cluster")
    assert answer(page).startswith("No GPU has a current reading")

    with closing(Database.open("", url)) as database:
        site = Site(database, tmp_path, int(time.time()) - 7200)
        node = site.add("gpu1")
        for task in (0, 1):
            node.run(10 + task, MARKUP, task, app=MARKUP, account=f"a/{MARKUP}", array_id=f"9_{task}")
        site.wait(60)
        site.pull()
    until(lambda: page.goto(f"{hub.url}/users/{quote(MARKUP)}") and page.get_by_text("is behind on gpu1").is_visible())
    assert answer(page).endswith("has no job on a GPU now on the nodes that answer.")
    page.goto(f"{hub.url}/jobs/9")
    assert answer(page).startswith("9 names 2 jobs") and downloaded(page)[0]["app"] == MARKUP
    for link in ("9_1", f"a/{MARKUP}", MARKUP):
        page.get_by_role("link", name=link, exact=True).first.click()
        assert link in page.locator("h1").inner_text() and not page.locator("#injected").count()
    page.goto(f"{hub.url}/nodes")
    assert answer(page) == "1 node needs a look. The hub has fresh records from 0 of 1 node."

    page.evaluate("document.getElementById('now').textContent = 'old'; refresh()")
    expect(page.locator("#now")).to_contain_text("1 node needs a look")
    hub.stop()
    page.evaluate("refresh()")
    expect(page.get_by_text("this page may be out of date")).to_be_visible()
