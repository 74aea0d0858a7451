import pytest
from dateutil import tz
from gpuledger.common.errors import Problem
from gpuledger.inputs import job_files
from gpuledger.inputs.times import Clock, Period
from pytest import approx

CLEAN = "submit,duration,gpus\n2026-03-01 14:00,90.5,2\n2026-03-13 09:00,3600,1\n"


def read(tmp_path, text):
    (tmp_path / "jobs").write_text(text, newline="")
    return job_files.read(str(tmp_path / "jobs"), tz.UTC, 2e9)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffGPU jobs, March\r\n\r\nSubmit;Duration (s);GPUs;\r\n"
        "01.03.2026 14:00;90,5;2;\r\n;;;\r\n13.03.2026 09:00;3600;1;\r\n",
        "gpus\tduration\tsubmit\n2\t00:01:30.5\t3/1/2026 2:00 PM\n1\t1:00:00\t3/13/2026 9:00 AM",
        '"submit", "duration", "gpus"\n"2026-03-01T15:00:00+01:00", "90.5", "2"\n1773392400, 3600, 1.0\n',
        "JobID|JobName|Submit|Elapsed|AllocTRES|\n"
        "1|a|b|2026-03-01T14:00:00|01:30.5|gres/gpu:a=1,gres/gpu:b=1,gres/gpumem=9G|\n"
        '1.0|"x|2026-03-01T14:00:00|01:00|gres/gpu=2|\n2|y|2026-03-13T09:00:00|0-01:00:00|gres/gpu=1,gres/gpu:a=1|\n',
    ],
)
def test_a_file_as_people_save_it_reads_as_the_clean_one(text, tmp_path):
    assert [job[:3] for job in read(tmp_path, text).jobs] == [job[:3] for job in read(tmp_path, CLEAN).jobs]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("5,-1,1", "line 5: duration must be a number"),
        ("5,nan,1", "line 5: duration"),
        ("soon,1,1", "line 5: 'soon' is no time"),
        ("5,1", "line 5: it has 2 cells"),
        ('5,"1,500",1', "line 5: the comma"),
        ("03/04/2026,1,1", "day or the month first"),
    ],
)
def test_a_bad_row_is_named(row, cause, tmp_path):
    with pytest.raises(Problem, match=cause):
        read(tmp_path, f"{CLEAN}\n{row}\n")


def test_a_spreadsheets_own_numbers_are_not_misread(tmp_path):
    for row, cause in (("46082,58333;60;1", "spreadsheet's days"), ("5;3.600;1", "line 2: .* thousands")):
        with pytest.raises(Problem, match=cause):
            read(tmp_path, f"submit;duration;gpus\n{row}")


def test_real_sacct_output_counts_neither_steps_nor_typed_gpus_twice(data):
    for name, count, hours in (("trace-uio", 84, 39.00), ("trace-fox-queue", 219, 25.70)):
        jobs = job_files.read(str(data / name / "fox-sacct.psv"), tz.UTC, 2e9).jobs
        assert (len(jobs), sum(job.gpus * job.duration for job in jobs) / 3600) == (count, approx(hours, abs=0.005))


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
