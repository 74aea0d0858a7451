"""One grammar, wherever a duration is typed."""

import pytest
from gpuledger.cli import arguments
from gpuledger.common.errors import Problem
from gpuledger.inputs.times import Clock
from gpuledger.settings import config, site

DAY = 86400
SPELLINGS = {
    "1y": 365 * DAY,
    "2 weeks": 14 * DAY,
    "3mo": 90 * DAY,
    "1d12h": 1.5 * DAY,
    "1.5D": 1.5 * DAY,
    "2880min": 2 * DAY,
    "1 day 30 minutes": DAY + 1800,
}


@pytest.mark.parametrize(("text", "seconds"), SPELLINGS.items())
def test_the_config_the_site_file_and_the_flags_agree(text, seconds, tmp_path):
    (tmp_path / "config.yml").write_text(f"retention: {text}")
    (tmp_path / "site.yml").write_text(f"idle_after: {text}")
    clock = Clock.in_zone("UTC")
    assert config.load(str(tmp_path / "config.yml")).retention == seconds
    assert site.load(str(tmp_path / "site.yml")).idle_after == seconds
    assert arguments.duration(text) == seconds
    assert clock.now - clock.moment(text, "since") == pytest.approx(seconds)


@pytest.mark.parametrize(
    ("text", "cause"), [("5M", "minutes or months"), ("1h30", "such as"), ("-1d", "such as"), ("500ms", "at least")]
)
def test_a_doubtful_one_is_refused(text, cause, tmp_path):
    (tmp_path / "config.yml").write_text(f"dormant_after: {text}")
    with pytest.raises(Problem, match=cause):
        config.load(str(tmp_path / "config.yml"))
