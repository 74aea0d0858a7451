"""YAML's own conversions do not reach the settings."""

import pytest
from gpuledger.common.errors import Problem
from gpuledger.settings import config, site


def load(tmp_path, text, module=site):
    (tmp_path / "settings.yml").write_text(text)
    return module.load(str(tmp_path / "settings.yml"))


def test_names_stay_as_they_were_typed(tmp_path):
    names = ("4711_3", "0755", "0x1F", "12.10", "12.0", "1:30", "1e3", "700+1", "2026-03-01", "no", "ON", ".inf", "47")
    found = load(tmp_path, f"exempt_jobs: [{', '.join(names)}]\naddresses: {{no: n@example.org, 007: b@example.org}}")
    assert (found.exempt_jobs, list(found.addresses)) == (names, ["no", "007"])
    assert load(tmp_path, "slurm_node_name: 010", config).slurm_node_name == "010"


def test_numbers_and_flags_are_read_as_people_write_them(tmp_path):
    found = load(tmp_path, "price_per_gpu_hour: 1.50\nprice_per_kwh: 2e-1\nidle_after: 0600\nsmtp_tls: Yes")
    assert (found.price_per_gpu_hour, found.price_per_kwh, found.idle_after, found.smtp_tls) == (1.5, 0.2, 600, True)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("idle_after: 1:30", "must be a duration"),
        ("currency:", "but it has no value"),
        ("price_per_gpu_hour: 1_000", "must be a number"),
        ("price_per_gpu_hour: 1,5", "must be a number"),
        ("exempt_users: [null]", "with quotes"),
        ("exempt_jobs: 4711_[1-3]", "without ranges"),
        ("unscheduled_nodes: lab[01-04]", "without ranges"),
        ("addresses:\n  bob: a@example.org\n  bob: b@example.org", "line 3 sets 'bob' a second time"),
        ("timezone: Oslo", "a time zone such as"),
        ("dormant_after: 1h", "belongs in the daemon's config"),
    ],
)
def test_what_is_in_doubt_is_refused(text, cause, tmp_path):
    with pytest.raises(Problem, match=cause):
        load(tmp_path, text)
