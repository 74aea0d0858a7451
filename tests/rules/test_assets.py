"""`gpuledger assets`, run again over a site's edits."""

import json

from gpuledger.assets import writing

from tests.support.daemon import gpuledger, refusal

CONFIG, RULES = "deploy/prometheus/prometheus.yml", "alerts/alerting.rules.yml"


def test_no_edit_is_lost_or_replaced_without_a_word(tmp_path):
    def run(*flags):
        done = gpuledger("assets", tmp_path, *flags)
        assert done.returncode == 0
        return done.stderr.splitlines()[:-1]

    assert run() == []
    config, rules, shipped = tmp_path / CONFIG, tmp_path / RULES, (tmp_path / CONFIG).read_text()
    times = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    assert run() == [] and times == {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}

    for path in (config, rules, tmp_path / "alerts/site.yml"):
        path.write_text("# ours\n")
    kept, replaced = run()
    assert "prometheus.yml has your edits" in kept and "alerting.rules.yml.old" in replaced
    assert (config.read_text(), (tmp_path / f"{CONFIG}.new").read_text()) == ("# ours\n", shipped)
    assert (tmp_path / f"{RULES}.old").read_text() == "# ours\n" != rules.read_text()
    assert run() == [kept] and config.read_text() == "# ours\n"

    assert "prometheus.yml.old" in run("--force")[0]
    assert (config.read_text(), (tmp_path / f"{CONFIG}.old").read_text()) == (shipped, "# ours\n")
    assert not (tmp_path / f"{CONFIG}.new").exists() and (tmp_path / "alerts/site.yml").read_text() == "# ours\n"


def test_a_newer_version_replaces_what_the_site_left_alone(tmp_path):
    assert not list(writing.write(tmp_path, {CONFIG: "one", RULES: "one"}))
    assert not list(writing.write(tmp_path, {CONFIG: "two", RULES: "two"}))
    assert [(tmp_path / name).read_text() for name in (CONFIG, RULES)] == ["two", "two"]


def test_a_folder_of_the_first_release_has_no_record(tmp_path):
    unedited = "deploy/prometheus/alertmanager.default"
    assert gpuledger("assets", tmp_path).returncode == 0  # that file is as it was then
    (tmp_path / writing.RECORD).unlink()
    (tmp_path / CONFIG).write_text("ours")
    (notice,) = writing.write(tmp_path, dict.fromkeys((CONFIG, RULES, unedited), "new"))
    assert [(tmp_path / name).read_text() for name in (CONFIG, RULES, unedited)] == ["ours", "new", "new"]
    assert "prometheus.yml has your edits" in notice


def test_a_damaged_record_is_named(tmp_path):
    (tmp_path / writing.RECORD).write_text(json.dumps([1]))
    assert "is damaged: delete it" in refusal("assets", tmp_path)
