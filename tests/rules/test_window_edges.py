"""A sample that lies on the edge of a range. Prometheus 2 reads the left edge, and Prometheus 3 does not."""

import re

import pytest
import yaml
from pytest import approx

from scripts.servers import REPOSITORY
from tests.support.daemon import answer
from tests.support.past import Past
from tests.support.rig import START, A, Rig, census, job, reading

HELD_SECONDS = 3 * 3600
MILLISECONDS = (-2, -1, 0, 1, 2)
UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
GROUPS = yaml.safe_load((REPOSITORY / "alerts/recording.rules.yml").read_text())["groups"]
PARTS = [(rule["record"], rule["expr"]) for group in GROUPS for rule in group["rules"]]
RULES = {name: " or ".join(f"({expression})" for own, expression in PARTS if own == name) for name, _ in PARTS}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """One job on one GPU, scraped each minute from START until past midnight."""
    past, rig = Past(tmp_path_factory.mktemp("prom")), Rig(interval=60)
    for seconds in (0, *[60] * (HELD_SECONDS // 60)):
        past.scrape(rig.step([reading(A, 1)], census(job(11, "alice", A)), seconds))
    with past.prometheus() as prometheus:
        yield prometheus


@pytest.mark.parametrize("rule", [name for name in RULES if ":gpuledger_gpu_seconds:" in name])
def test_a_rule_counts_each_second_once_whenever_it_runs(rule, server):
    """A live Prometheus gives each group a phase of its own, so any of them can cut on another's samples."""
    expression, step = RULES[rule], UNITS[rule[-1]]
    source, amount, unit = re.search(r"_over_time\(([\w:]+)(?:{.*?})?\[\w+\] offset (\d+)(\w)", expression).groups()
    stamps = server.api("query", query=f"{source}[30d]", time=START + 86400)["result"][0]["values"]
    on_the_edge = stamps[0][0] + int(amount) * UNITS[unit] - 86400
    for shift in MILLISECONDS:
        start = on_the_edge + shift / 1000
        span = {"start": f"{start:.3f}", "end": f"{start + 3 * 86400:.3f}", "step": step}
        (row,) = server.api("query_range", query=f"sum({expression})", **span)["result"]
        assert sum(float(value) for _, value in row["values"]) == approx(HELD_SECONDS), shift


@pytest.mark.parametrize("shift", MILLISECONDS)
def test_a_report_that_is_cut_beside_a_scrape_has_the_time_on_each_side(shift, server):
    cut = START + 3600 + shift / 1000
    for since, until in ((START + 630, cut), (cut, START + 7230)):
        report = answer("report", "--prometheus", server.url, "--since", f"@{since:.3f}", "--until", f"@{until:.3f}")
        assert report["total"]["allocated_hours"] * 3600 == approx(until - since, abs=0.1)


@pytest.mark.parametrize("shift", MILLISECONDS)
def test_a_jobs_steps_that_end_beside_its_scrapes_add_up(shift, server):
    period = "--since", f"@{START - 60}", "--until", f"@{START + HELD_SECONDS + 120 + shift / 1000:.3f}"
    (row,) = answer("job", 11, "--prometheus", server.url, *period)["rows"]
    assert row["busy_hours"] * 3600 == approx(HELD_SECONDS)
