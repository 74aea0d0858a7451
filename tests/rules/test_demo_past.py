"""The past that `make run` imports must join the present without an overlap."""

import yaml
from pytest import approx

from scripts import backfill, servers
from tests.support.waiting import until


def test_imported_roll_ups_fall_when_the_live_ones_will(tmp_path):
    """A live group's time into its interval is the same modulo 2 s for any interval that 2 s divides."""
    rules, rule = tmp_path / "rules.yml", {"record": "ran", "expr": "vector(1)"}

    def write(interval):
        rules.write_text(yaml.safe_dump({"groups": [{"name": "hourly", "interval": interval, "rules": [rule]}]}))

    write("1h")
    phase = backfill.schedule(tmp_path / "schedule", rules)[3600]
    write("2s")
    with servers.prometheus(tmp_path / "live", {"rule_files": [str(rules)]}) as server:
        ran = until(lambda: server.query("timestamp(ran)"), 60)[()]
    assert (ran - phase + 1) % 2 == approx(1, abs=0.005)
