import gzip

import pytest
from dateutil import tz
from gpuledger.common.errors import Problem
from gpuledger.inputs import file_limits, job_files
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


@pytest.mark.parametrize(
    ("heading", "cell"),
    [
        *(("Duration (hours)", "1.5"), ("duration_h", "1.5"), ("Duration [min]", "90"), ("durationMinutes", "90")),
        *(("Duration in hours", "1.5"), ("duration_ms", "5400000"), ("Runtime (days)", "0.0625")),
        *(("Duration (hh:mm)", "1:30"), ("Duration (HH:MM:SS)", "1:30:00"), ("Duration (mm:ss)", "90:00")),
        *(
            ("duration", "1h 30min"),
            ("duration", '"5,400.0"'),
            ("duration", "5\xa0400"),
            ("Duration (hours)", "01:30:00"),
        ),
    ],
)
def test_a_headings_unit_is_followed(heading, cell, tmp_path):
    assert read(tmp_path, f"submit,{heading},gpus\n0,{cell},1\n").jobs[0].duration == 5400


@pytest.mark.parametrize(
    ("heading", "cell"),
    [
        *(("Submit (UTC+2)", "2026-03-01 16:00"), ("Submit (Europe/Oslo)", "2026-03-01 15:00")),
        *(("submit_ms", "1772373600000"), ("Submit (YYYY-MM-DD hh:mm)", "2026-03-01 14:00")),
        ("submit", "2026-03-01 16:00 UTC+2"),
    ],
)
def test_a_times_unit_or_zone_is_followed(heading, cell, tmp_path):
    assert read(tmp_path, f"{heading},duration,gpus\n{cell},1,1\n").jobs[0].submit == 1772373600


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("submit,duration (weekends),gpus\n0,1,1", "has the unit 'weekends'"),
        ("submit,duration,gpus\n0,1:30,1", "hours or minutes"),
        ("submit,duration,gpus\n14:00,1,1", "has no date"),
        ("submit,duration,gpus\n1 March 14:00,1,1", "has no year"),
        ("submit,duration,gpus\n1772373600000,1,1", "milliseconds"),
        ("submit,duration,gpus\n13/03/2026,1,1\n03/14/2026,1,1", "another order"),
        ("submit,duration (h),duration (s),gpus\n0,1,1,1", "twice"),
    ],
)
def test_nothing_is_guessed(text, cause, tmp_path):
    with pytest.raises(Problem, match=cause):
        read(tmp_path, text)


def test_an_impossible_row_is_set_aside_and_named(tmp_path):
    (tmp_path / "jobs").write_text(f"{CLEAN}2026-03-14 09:00,-60,1\n2026-03-14 09:00,999999999,1\n")
    found = job_files.load(str(tmp_path / "jobs"), tz.UTC, 2e9)
    assert [job.duration for job in found.jobs] == [90.5, 3600]
    negative, long = found.notes()
    assert "line 4: duration must be a number of zero or more" in negative and "over five years" in long


@pytest.mark.parametrize(
    ("header", "row"),
    [("submit,duration,gpus", "0,1,1"), ("JobID|Start|Elapsed|AllocTRES", "1|1772373600|00:00:01|gres/gpu=1")],
)
def test_a_file_past_the_limit_is_refused_before_a_job_is_read(header, row, tmp_path, monkeypatch):
    monkeypatch.setattr(job_files.RecordReader, "run", None)
    with gzip.open(tmp_path / "jobs.gz", "wt", compresslevel=1) as file:
        file.write(f"{header}\n" + f"{row}\n" * (file_limits.MAX_JOBS + 1))
    with pytest.raises(Problem, match="past the limit of 1,500,000 jobs"):
        job_files.load(str(tmp_path / "jobs.gz"), tz.UTC, 2e9)


def test_steps_and_jobs_with_no_gpu_do_not_count_towards_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(file_limits, "MAX_JOBS", 1)
    rows = (f"{job}|1772373600|00:00:01|{tres}=1" for job, tres in ((1, "gres/gpu"), (1.0, "gres/gpu"), (2, "cpu")))
    assert len(read(tmp_path, "\n".join(("JobID|Start|Elapsed|AllocTRES", *rows))).jobs) == 1
