"""A real hub and a real node, scraped with the shipped config. Only the waits are shortened."""

import json
import re

import yaml

from scripts import servers
from tests.support.daemon import gpuledger
from tests.support.waiting import until


def test_the_rules_fit_what_prometheus_scrapes(hubs, serve, tmp_path):
    without_feed, down = serve().address, servers.free_address()
    targets = [{"targets": [without_feed, down], "labels": {"cluster": "lab"}}]
    (site := tmp_path / "site.yml").write_text("policy: {mode: observe}")
    hub = hubs(f"sqlite:///{tmp_path}/hub.db", targets, "--site", site).start()
    assert gpuledger("assets", tmp_path).returncode == 0
    folder, rules = tmp_path / "deploy/prometheus", tmp_path / "alerts/alerting.rules.yml"
    rules.write_text(re.sub(r"\b(interval|for): \w+", r"\1: 1s", rules.read_text()))
    (folder / "targets").mkdir()
    (folder / "targets/lab.yml").write_text(json.dumps(targets))
    (folder / "hubs.yml").write_text(json.dumps([{"targets": [hub.address], "labels": {"cluster": "offices"}}]))
    scrape_configs = yaml.safe_load((folder / "prometheus.yml").read_text())["scrape_configs"]
    config = {"global": {"scrape_interval": "1s"}, "rule_files": [str(rules)], "scrape_configs": scrape_configs}

    def firing():
        """Whether the disk is full depends on the machine."""
        alerts = (alert for alert in prometheus.api("alerts")["alerts"] if alert["state"] == "firing")
        found = [(alert["labels"]["alertname"], alert["annotations"]["description"]) for alert in alerts]
        return sorted(pair for pair in found if pair[0] != "GpuledgerHubDiskFull")

    with servers.prometheus(folder, config) as prometheus:
        node_down = "GpuledgerExporterDown", "127.0.0.1 cannot be scraped."
        no_records = "GpuledgerHubPollFailing", f"{without_feed}, the target {without_feed}, gives the hub no records."
        until(lambda: firing() == [node_down, no_records])
        assert set(prometheus.query("gpuledger_hub_node_missing == 1", "cluster", "target")) == {
            ("lab", without_feed),
            ("lab", down),
        }
        names = set(re.findall(r"gpuledger_hub_\w+(?:\{.*?\})?", rules.read_text()))
        # test_demo.py has those of Slurm, and tests/rules/test_delivery.py that of a broken card.
        assert names and all(prometheus.query(name) for name in names if not re.search("slurm|card", name))

        hub.targets_file.write_text("nonsense")
        wrong = "GpuledgerHubTargetsWrong", "The hub on 127.0.0.1 keeps the list that it had."
        until(lambda: firing() == [node_down, no_records, wrong])
        hub.stop()
        until(lambda: firing() == [node_down, ("GpuledgerHubDown", "The hub on 127.0.0.1 cannot be scraped.")])
