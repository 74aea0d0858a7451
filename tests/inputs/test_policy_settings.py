import re
from datetime import datetime
from pathlib import Path

import pytest
from gpuledger.common.errors import Problem
from gpuledger.settings import site as site_file

DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture
def load(tmp_path):
    def loaded(text):
        (tmp_path / "site.yml").write_text(text)
        return site_file.load(str(tmp_path / "site.yml")).policy

    return loaded


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("cancel", "policy must hold lines of the form"),
        ("{mode: kill}", "mode must be off, observe, warn or cancel, not 'kill'"),
        ("{warn_afer: 1h}", "did you mean 'warn_after'"),
        ("{warn_after: 2h, cancel_after: 1h}", "cancel_after must be longer than warn_after"),
        ("{overrides: [{warn_after: 2h}]}", "override 1 must name a cluster, partition, qos, account or user"),
        ("{overrides: [{user: a}, {user: 'b, c'}]}", "override 2: user must be a name, or a list"),
        ("{overrides: [{user: a, stuck: {share: 1%}}]}", "override 1: stuck: unknown key 'share'"),
        ("{exemptions: [{until: 2027-01-01}]}", "exemption 1 must name"),
        ("{exemptions: [{user: a, until: 7d}]}", "until must be a day such as"),
        ("{low_use: warn}", "low_use needs a `share`"),
        ("{low_use: {share: 5}}", "share must be a share such as 0.05 or 5%"),
        ("{command: 'qdel {job}'}", "command must be a list"),
        ("{command: [qdel, {job}]}", "quotes around each placeholder"),
        ("{command: [qdel, '{id}']}", "no other placeholders than {job}"),
        ("{action: command}", "needs `command`"),
    ],
)
def test_a_mistake_is_named(load, text, words):
    with pytest.raises(Problem, match=re.escape(words)):
        load(f"policy: {text}")


def test_spellings_that_mean_the_same(load):
    clean = load("policy: {mode: cancel, warn_after: 90m, low_use: {share: 0.05}, stuck: {mode: 'off'}}")
    assert load("policy:\n  mode: Cancel\n  warn_after: 1h 30min\n  low_use: {share: 5 %}\n  stuck: off\n") == clean
    assert load("policy:") == load("policy: {mode: off}") == load("")


def test_an_exemption_lasts_through_its_day_in_the_sites_zone(load):
    lines = "[{user: a, until: 2027-01-15}, {user: b, until: 2027-01-15 00:00}]"
    ends = [each.until for each in load(f"policy: {{exemptions: {lines}}}\ntimezone: Asia/Tokyo").exemptions]
    assert ends == [datetime.fromisoformat(f"2027-01-{day}T00:00+09:00").timestamp() for day in (16, 15)]


@pytest.mark.parametrize("page", ["policy.md", "from-job-defense-shield.md"])
def test_the_manuals_examples_load(load, page):
    blocks = re.findall(r"(?ms)^```yaml\n(.*?)^```", (DOCS / page).read_text())
    assert blocks and all(load(block) != load("") for block in blocks if "policy:" in block)
