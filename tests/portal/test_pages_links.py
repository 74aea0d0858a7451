"""Alerts, dashboards and mail link to the portal, where the site has one."""

import json
import subprocess

import yaml
from gpuledger.assets import bundle
from gpuledger.documents.digest_commands import Commands, SourceFlags
from gpuledger.inputs.times import Clock, Period
from gpuledger.portal.pages.cache import Cache
from gpuledger.settings.site import SiteSettings

from scripts import tools

URL = "https://gpus.example.org/pun"


def test_an_alert_links_to_its_job_its_user_or_the_nodes(tmp_path):
    rules = yaml.safe_load(bundle.generated(SiteSettings(hub_url=URL))["alerts/alerting.rules.yml"])
    (link,) = {rule["annotations"]["portal_url"] for group in rules["groups"] for rule in group["rules"]}
    rule = {"alert": "A", "expr": "x", "annotations": {"link": link}}
    (tmp_path / "rules.yml").write_text(yaml.dump({"groups": [{"name": "g", "rules": [rule]}]}))
    cases = [
        ({"jobid": "700+1", "user": "a&b"}, "/jobs/700%2B1?user=a%26b"),
        ({"user": "alice"}, "/users/alice"),
        ({"instance": "n1"}, "/nodes"),
    ]
    series = [
        {"series": "x{" + ",".join(f'{k}="{v}"' for k, v in own.items()) + "}", "values": "1"} for own, _ in cases
    ]
    alerts = [{"exp_labels": own, "exp_annotations": {"link": URL + path}} for own, path in cases]
    test = {"input_series": series, "alert_rule_test": [{"eval_time": "0m", "alertname": "A", "exp_alerts": alerts}]}
    (tmp_path / "test.yml").write_text(yaml.dump({"rule_files": ["rules.yml"], "tests": [{"interval": "1m", **test}]}))
    subprocess.run([tools.find("promtool"), "test", "rules", tmp_path / "test.yml"], check=True)
    assert "portal_url" not in bundle.generated(SiteSettings())["alerts/alerting.rules.yml"]


def test_each_dashboard_links_to_its_page():
    for site, count in ((SiteSettings(hub_url=URL), 1), (SiteSettings(), 0)):
        boards = [json.loads(text) for name, text in bundle.everything(site).items() if name.startswith("dashboards/")]
        assert [sum(link.get("url", "").startswith(URL) for link in board["links"]) for board in boards] == [count] * 6


def test_a_letter_links_to_its_job_unless_its_names_are_pseudonyms():
    def last_line(source):
        commands = Commands(source, Clock.in_zone("UTC"), Period(0, 1), f"{URL}/")
        return commands.for_job({"job": "5_8", "user": "a b", "cluster": ""})[-1]

    assert last_line(SourceFlags()) == f"{URL}/jobs/5_8?user=a+b"
    assert last_line(SourceFlags(pseudonyms=("--pseudonyms", "key"))).startswith("gpuledger advise")


def test_the_cache_keeps_what_was_slow_and_no_longer_than_it_may(monkeypatch):
    now, cache = [0.0], Cache()
    monkeypatch.setattr("time.monotonic", lambda: now[0])

    def taking(seconds):
        now[0] += seconds
        return now[0]

    for key, cost, kept_for in (("quick", 0.01, 2), ("slow", 5, 60)):
        began, first = now[0], cache.get(key, lambda cost=cost: taking(cost), 60)
        now[0] = began + kept_for - 0.1
        assert cache.get(key, lambda: "new", 60) == first
        now[0] = began + kept_for + 0.1
        assert cache.get(key, lambda: "new", 60) == "new"
