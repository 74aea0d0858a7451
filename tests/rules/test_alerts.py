import shutil
import subprocess

import pytest
import yaml
from gpuledger.assets import bundle
from gpuledger.common.promql import quoted
from gpuledger.settings import site as site_settings
from gpuledger.settings.site import SiteSettings

from scripts import tools
from scripts.servers import REPOSITORY
from tests.support.daemon import gpuledger

CASES = sorted((REPOSITORY / "alerts/tests").glob("*.yml"))


def promtool_test(directory, cases, site):
    """Without the annotations, so that rewording one breaks no test."""
    for name, text in bundle.generated(site).items():
        if name.endswith(".rules.yml"):
            rules = yaml.safe_load(text)
            for rule in (rule for group in rules["groups"] for rule in group["rules"]):
                rule.pop("annotations", None)
            (directory / name.removeprefix("alerts/")).write_text(yaml.dump(rules))
    (directory / "tests").mkdir()
    command = [tools.find("promtool"), "test", "rules", shutil.copy(cases, directory / "tests")]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("cases", CASES, ids=lambda path: path.stem)
def test_promtool_cases(cases, tmp_path):
    promtool_test(tmp_path, cases, SiteSettings())


def test_each_alert_has_a_firing_and_a_quiet_case_and_a_runbook_entry():
    tests = [test for path in CASES for test in yaml.safe_load(path.read_text())["tests"]]
    checked = {(check["alertname"], "exp_alerts" in check) for test in tests for check in test["alert_rule_test"]}
    groups = yaml.safe_load((REPOSITORY / "alerts/alerting.rules.yml").read_text())["groups"]
    names = [rule["alert"] for group in groups for rule in group["rules"]]
    assert checked == {(name, fires) for name in names for fires in (True, False)}
    assert all(f"### {name}\n" in (REPOSITORY / "alerts/runbook.md").read_text() for name in names)


def test_a_site_sets_its_threshold_and_exemptions(tmp_path):
    (tmp_path / "site.yml").write_text(
        "idle_after: 10m\nexempt_users: ['svc-*', a.b]\nexempt_partitions: viz\nexempt_jobs: [4, 50]"
    )
    jobs = {1: ("svc-ci", "", ""), 2: ("a.b", "", ""), 3: ("u", "viz", ""), 4: ("u", "", ""), 5: ("u", "", "50_1")}
    series = []
    for job, (user, partition, array) in (jobs | {6: ("axb", "main", "500_1")}).items():
        own = f'jobid="{job}", user="{user}"'
        series += [
            {"series": f'gpuledger_job_info{{{own}, partition="{partition}", array_id="{array}"}}', "values": "1x15"},
            {"series": f"gpuledger_job_gpu_info{{{own}}}", "values": "1x15"},
            {"series": f"gpuledger_job_quiet_seconds{{{own}}}", "values": "0+60x15"},
        ]
    labels = {"severity": "warning", "category": "waste", "jobid": "6", "user": "axb"}
    check = {"eval_time": "12m", "alertname": "GpuledgerJobIdle", "exp_alerts": [{"exp_labels": labels}]}
    cases = {
        "rule_files": ["../alerting.rules.yml"],
        "tests": [{"interval": "1m", "input_series": series, "alert_rule_test": [check]}],
    }
    (tmp_path / "cases.yml").write_text(yaml.dump(cases))
    promtool_test(tmp_path, tmp_path / "cases.yml", site_settings.load(str(tmp_path / "site.yml")))


def test_the_sample_site_file_shows_every_key_with_its_default(tmp_path):
    lines = [line[1:] for line in (REPOSITORY / "alerts/site.yml").read_text().splitlines() if line[1:2].isalpha()]
    assert sorted(line.partition(":")[0] for line in lines) == sorted(SiteSettings._fields)
    (tmp_path / "site.yml").write_text("\n".join(line for line in lines if "# example" not in line))
    assert site_settings.load(str(tmp_path / "site.yml")) == SiteSettings()


def test_assets_are_valid_with_every_setting_in_use(tmp_path):
    lines = [line[1:] for line in (REPOSITORY / "alerts/site.yml").read_text().splitlines() if line[1:2].isalpha()]
    text = "\n".join(lines).replace("mail_owners: false", "mail_owners: true")
    (tmp_path / "site.yml").write_text(text.replace("rule_shards: 1", "rule_shards: 8"))
    assert gpuledger("assets", tmp_path / "out", "--site", tmp_path / "site.yml").returncode == 0
    for command in (
        [tools.find("promtool"), "check", "config", "deploy/prometheus/prometheus.yml"],
        [tools.find("amtool"), "check-config", "alerts/alertmanager.yml"],
    ):
        subprocess.run(command, cwd=tmp_path / "out", check=True)
    assert "gpuledger-user-time-7" in (tmp_path / "out/alerts/recording.rules.yml").read_text()
    assert "USD per GPU-hour" in (tmp_path / "out/dashboards/gpuledger-cluster.json").read_text()


@pytest.mark.parametrize(
    ("url", "labels", "ending"),
    [
        ("http://prom", {"cluster": "north", "jobid": "11"}, "11 --cluster=north"),
        ("http://prom", {"cluster": "Al's lab", "jobid": "7[2].pbs"}, r"7\[2\].pbs --cluster=Al\'s\ lab"),
        ("http://prom", {"jobid": "11"}, "11"),
        ("", {"cluster": "north", "jobid": "11"}, "11"),
    ],
)
def test_an_alerts_command_names_its_cluster_and_can_be_pasted(url, labels, ending, tmp_path):
    groups = yaml.safe_load(bundle.generated(SiteSettings(prometheus_url=url))["alerts/alerting.rules.yml"])["groups"]
    commands = [rule["annotations"]["command"] for rule in groups[0]["rules"]]
    annotations = {f"c{number}": command for number, command in enumerate(commands)}
    rule = {"alert": "Any", "expr": "job", "annotations": annotations}
    (tmp_path / "rules.yml").write_text(yaml.dump({"groups": [{"name": "any", "rules": [rule]}]}))
    report = rf"gpuledger report --by job --user AD\\al --since 7d {ending.partition(' ')[2]}".rstrip()
    expected = dict(zip(annotations, [*[f"gpuledger job {ending}"] * 4, report], strict=True))
    labels = labels | {"user": r"AD\al"}
    series = "job{" + ",".join(f"{name}={quoted(value)}" for name, value in labels.items()) + "}"
    check = {"alertname": "Any", "exp_alerts": [{"exp_labels": labels, "exp_annotations": expected}]}
    test = {"interval": "1m", "input_series": [{"series": series, "values": "1"}], "alert_rule_test": [check]}
    (tmp_path / "cases.yml").write_text(yaml.dump({"rule_files": ["rules.yml"], "tests": [test]}))
    done = subprocess.run([tools.find("promtool"), "test", "rules", "cases.yml"], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()


def test_an_alerts_command_is_for_the_cards_maker(tmp_path):
    groups = yaml.safe_load(bundle.generated(SiteSettings())["alerts/alerting.rules.yml"])["groups"]
    commands = {rule["alert"]: rule["annotations"]["command"] for group in groups for rule in group["rules"]}
    annotations = {name: commands[f"Gpuledger{name}"] for name in ("GpuLost", "GpuMissing")}
    rule = {"alert": "Any", "expr": "trouble", "annotations": annotations}
    (tmp_path / "rules.yml").write_text(yaml.dump({"groups": [{"name": "any", "rules": [rule]}]}))
    cards = ("both", "A", "amd"), ("both", "N", "nvidia"), ("old", "O", "")
    series = [
        f'gpuledger_gpu_info{{instance="{node}", uuid="{uuid}", vendor="{vendor}"}}' for node, uuid, vendor in cards
    ]
    expected = []
    for node, uuid, vendor in (*cards, ("both", "", "amd")):
        series.append(f'trouble{{instance="{node}", uuid="{uuid}"}}')
        word, number = ("amdgpu", "1002") if vendor == "amd" else ("NVRM", "10de")
        texts = {"GpuLost": f"ssh {node} sudo journalctl -k -g {word}", "GpuMissing": f"ssh {node} lspci -d {number}:"}
        expected.append({"exp_labels": {"instance": node} | ({"uuid": uuid} if uuid else {}), "exp_annotations": texts})
    test = {"interval": "1m", "input_series": [{"series": each, "values": "1"} for each in series]}
    test["alert_rule_test"] = [{"alertname": "Any", "exp_alerts": expected}]
    (tmp_path / "cases.yml").write_text(yaml.dump({"rule_files": ["rules.yml"], "tests": [test]}))
    done = subprocess.run([tools.find("promtool"), "test", "rules", "cases.yml"], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()
