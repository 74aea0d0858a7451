import pytest
from dateutil import tz
from gpuledger import api
from gpuledger.inputs.times import Clock, Period

CLOCK = Clock(tz.gettz("Europe/Oslo"), 1_775_138_400)
"""Thursday 2026-04-02, 16:00 in summer time."""


def test_times_as_people_type_them():
    clock = Clock(tz.gettz("Europe/Oslo"), 1_775_124_000)
    assert clock.show(clock.now) == "2026-04-02 12:00 CEST"
    for spellings, shown in (
        (("7d", "1 week ago", "now-168h", "7 Days"), "2026-03-26 11:00 CET"),
        (("2026-03", "March 2026", "2026/03/01", "1 Mar 2026"), "2026-03-01 00:00 CET"),
        (("2026-03-01 14:00", "2026-03-01T13:00:00Z", "@1772370000", "1772370000"), "2026-03-01 14:00 CET"),
        (("yesterday", "2026-04", "Wednesday", "wed 0:00"), "2026-04-01 00:00 CEST"),
    ):
        assert {clock.show(clock.read(text)) for text in spellings} == {shown}
    for text in ("03/04/2026", "7", "2026-13", "2026-03-01 14:00 XYZ", ""):
        with pytest.raises(ValueError):
            clock.read(text)
    march = Period(clock.read("2026-03"), clock.read("2026-04"))
    assert clock.describe(clock.before(march)) == "2026-02-01 00:00 CET to 2026-03-01 00:00 CET"
    assert clock.describe(clock.last_week()) == "2026-03-23 00:00 CET to 2026-03-30 00:00 CEST"


@pytest.mark.parametrize(
    ("spellings", "meant"),
    [
        ("2pm; 2 PM; 14:00; today 14:00; 14:00 UTC+2; 12:00 UTC; 7:00 GMT-5; 14:00 CEST; 2 hrs", "2026-04-02 14:00"),
        ("yesterday 14:00; 2pm yesterday; Yesterday at 2 p.m.; wednesday 14:00; 1 day ago 14:00", "2026-04-01 14:00"),
        ("20260401T120000Z; 2026-04-01T14; 2026-04-01 17:30 +05:30; Wed Apr  1 14:00:00 CEST 2026", "2026-04-01 14:00"),
        ("2026-04-01 08:00 America/New_York; Wed, 01 Apr 2026 14:00:00 +0200", "2026-04-01 14:00"),
        ("last week; 2026-W13; 23.3.2026; 3/23/2026", "2026-03-23 00:00"),
        ("this week; monday; last Monday", "2026-03-30 00:00"),
        ("last month; 2026.03; 3/2026", "2026-03-01 00:00"),
        ("last quarter; this year; 2026; 2026-Q1; Q1 2026", "2026-01-01 00:00"),
        ("an hour ago; last hour; past hour; now-1hours", "2026-04-02 15:00"),
        ("12am; midnight; today; thursday", "2026-04-02 00:00"),
    ],
)
def test_each_is_read_as_it_was_meant(spellings, meant):
    assert {text: CLOCK.show(CLOCK.read(text))[:16] for text in spellings.split("; ")} == dict.fromkeys(
        spellings.split("; "), meant
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("March 5", "has no year"),
        ("march", "has no year"),
        ("Mar 2026 14:00", "not a whole date"),
        ("26-03-01", "a year of four digits"),
        ("1.3.2026", "could be 2026-01-03 or 2026-03-01"),
        ("Monday 2026-03-01", "is a Sunday"),
        ("2026-03-29 02:30", "the clocks skipped"),
        ("2025-10-26 02:30", r"twice: add \+0200 or \+0100"),
        ("2026-03-01 14:00 EST", "write an offset"),
        ("13pm", "is no time"),
    ],
)
def test_no_missing_part_is_guessed(text, cause):
    with pytest.raises(ValueError, match=cause):
        CLOCK.read(text)


def test_the_zone_is_the_flags_or_else_the_sites(tmp_path):
    (tmp_path / "site.yml").write_text("timezone: Asia/Tokyo")
    for zone, hours_ahead in ((None, 9), ("UTC+2", 2), ("-05:00", -5)):
        clock = api.connect(site=tmp_path / "site.yml", timezone=zone).clock()
        assert clock.read("2026-03-01 14:00") == 1772373600 - hours_ahead * 3600
