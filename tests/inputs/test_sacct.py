"""sacct's output, as Slurm writes it. tests/slurm/test_accounting.py reads the real thing."""

import random

import pytest
from dateutil import tz
from gpuledger.common.errors import Problem
from gpuledger.inputs import job_files
from gpuledger.inputs.job_cells import GpuShares
from pytest import approx

HEADER = "JobID|User|Submit|Start|End|AllocTRES"
GOOD = "1|ann|2026-03-01T08:00:00|2026-03-01T09:00:00|2026-03-01T10:00:00|cpu=1,gres/gpu=1"
SONAR = {"JobID": 0, "Partition": 28, "Submit": 22, "Start": 5, "End": 6, "TimelimitRaw": 25, "AllocTRES": 29}


@pytest.fixture
def load(tmp_path):
    def load(*lines, shares=None):
        (tmp_path / "sacct").write_text("\n".join(lines) + "\n", newline="")
        return job_files.load(str(tmp_path / "sacct"), tz.gettz("Europe/Oslo"), 1.8e9, shares)

    return load


def hours(found):
    return sum(job.gpus * job.duration for job in found.jobs) / 3600


def run(start, end, submit="03-31T19:00", job="7|ann"):
    times = (text if text == "Unknown" else f"2026-{text}:00" for text in (submit, start, end))
    return f"{job}|{'|'.join(times)}|gres/gpu=1"


@pytest.mark.parametrize(
    ("march", "april", "expected"),
    [
        (run("03-31T20:00", "04-01T04:00"), run("03-31T20:00", "04-01T04:00"), [8]),
        (run("03-31T20:00", "Unknown"), run("03-31T20:00", "04-01T04:00"), [8]),
        (run("Unknown", "Unknown"), run("03-31T20:00", "04-01T04:00"), [8]),
        (run("03-31T20:00", "04-01T00:00"), run("04-01T00:00", "04-01T04:00"), [8]),
        (run("03-31T20:00", "03-31T22:00"), run("04-01T01:00", "04-01T04:00", submit="03-31T22:00"), [2, 3]),
        (run("03-31T20:00", "03-31T22:00"), run("03-31T20:00", "03-31T23:00", job="7|bob"), [2, 3]),
    ],
    ids=["twice", "running", "pending", "cut by -T", "requeued", "another cluster's"],
)
def test_joined_files_count_each_run_once(load, march, april, expected):
    for lines in ((HEADER, march, HEADER, april), (HEADER, april, march)):
        found = load(*lines)
        assert (sorted(job.duration / 3600 for job in found.jobs), +found.left_out) == (expected, {})


def test_joined_files_may_differ_in_their_columns(load):
    other = ("AllocTRES|JobID|Start|ElapsedRaw|", "gres/gpu=1|1|2026-03-01T09:00:00|3600|")
    assert hours(load(HEADER, GOOD, *other, "gres/gpu=2|2|2026-03-01T09:00:00|3600|")) == 3


@pytest.mark.parametrize(
    ("submit", "start", "end", "elapsed", "wait", "length"),
    [
        ("01:50", "02:50", "02:10", "", 60, 20),
        ("02:50", "02:10", "02:30", "", 20, 20),
        ("02:10", "02:20", "02:30", "01:10:00", 10, 70),
        ("01:00", "01:30", "03:30", "", 30, 180),
        ("01:50", "02:10", "03:10", "01:00:00", 80, 60),
    ],
)
def test_the_hour_that_the_clocks_repeat(load, submit, start, end, elapsed, wait, length):
    times = "|".join(f"2026-10-25T{time}:00" for time in (submit, start, end))
    (job,) = load(f"{HEADER}|Elapsed", f"1|ann|{times}|gres/gpu=1|{elapsed}").jobs
    assert (job.start - job.submit, job.duration) == (wait * 60, length * 60)


@pytest.mark.parametrize(("columns", "with_steps"), [(SONAR, True), (SONAR, False), (SONAR | {"ElapsedRaw": 12}, True)])
def test_a_real_files_running_jobs_end_when_it_was_written(load, data, columns, with_steps):
    rows = [line.split("|") for line in (data / "slurm-sonar/sacct.txt").read_text().splitlines()]
    lines = ("|".join(row[at] for at in columns.values()) for row in rows if with_steps or "." not in row[0])
    found = load("|".join(columns), *lines)
    # The last time in the file is five minutes before it was written, which only Elapsed shows.
    assert (len(found.jobs), hours(found)) == (65, approx(933.34 if "ElapsedRaw" in columns else 930.18, abs=0.005))


def test_only_what_has_happened_dates_the_file(load):
    header, running = f"{HEADER}|Eligible", f"{run('03-01T09:30', 'Unknown', '03-01T09:00')}|Unknown"
    waiting = "8|ann|2026-03-01T09:00:00|Unknown|Unknown||2026-09-01T00:00:00"
    assert hours(load(header, f"{GOOD}|Unknown", running, waiting)) == 1.5


def test_real_files_with_every_column(data):
    found = job_files.load(str(data / "slurm-gcm/sacct-multiline.txt"), tz.UTC, 2e9)
    assert [(job.jobid, job.gpus, job.duration) for job in found.jobs] == [
        ("201729", 1024, 79396),
        ("201844", 256, 87356),
    ]
    assert not found.left_out


FREE_TEXT = (
    *("plain", "", "a|b", "|", "||", "cat x | grep -c y || true", "two\nlines", "a|\nb|c", "\n", "x\n|", "a\r\nb"),
    *('"', '"a|b"', "it's \"x", "1|2|3|4|5|6|7|8|9|10|11", "set -e\n\n7|x\n", "\x1b[2J", "é;,\t", "a\nsacct: b"),
)


@pytest.mark.parametrize("end", ["", "|"], ids=["--parsable2", "--parsable"])
def test_free_text_may_hold_anything_and_stand_anywhere(load, end):
    chance = random.Random(1)
    for _ in range(400):
        names = [
            *HEADER.split("|"),
            *chance.sample(["JobName", "SubmitLine", "WorkDir", "Comment"], chance.randint(1, 4)),
        ]
        chance.shuffle(names)
        lines = ["|".join(names) + end]
        for job in "123":
            cells = dict(zip(HEADER.split("|"), GOOD.split("|"), strict=True)) | {"JobID": job}
            cells["WorkDir"] = f"/home/{chance.choice(FREE_TEXT)}"
            lines.append("|".join(cells.get(name) or chance.choice(FREE_TEXT) for name in names) + end)
        found = load(*lines)
        assert (hours(found), +found.left_out) == (3, {}), "\n".join(lines)
        assert all(job.jobid in (str(number), "") for number, job in enumerate(found.jobs, 1)), "\n".join(lines)


@pytest.mark.parametrize(
    ("tres", "shares", "gpus"),
    [
        ("cpu=1,gres/shard=2,node=1", GpuShares(), 1),
        ("cpu=1,gres/shard:a100=2,gres/shard=2,node=1", GpuShares(shard=8), 0.25),
        ("cpu=1,gres/mps=50,node=1", GpuShares(), 0.5),
        ("gres/gpu:1g.10gb=1,gres/gpu:a100=2,gres/gpumem=9G,gres/gpuutil=100", GpuShares(), 3),
        ("gres/gpu=2K", GpuShares(), 2048),
    ],
)
def test_each_way_to_hold_a_gpu(load, tres, shares, gpus):
    assert hours(load(HEADER, GOOD.replace("cpu=1,gres/gpu=1", tres), shares=shares)) == gpus


@pytest.mark.parametrize(
    ("record", "reason"),
    [
        (run("03-31T20:00", "03-30T20:00"), "ended before they started"),
        (run("03-31T20:00", "03-31T19:50"), "if the clocks went back then, give --timezone"),
        (run("03-31T10:00", "03-31T20:00"), "started before they were submitted"),
        (GOOD.replace("1|ann|2026", "7|ann|1970"), "before Slurm was written"),
        (GOOD.replace("1|ann|2026", "7|ann|2016"), "over five years"),
        (run("03-31T20:00", "03-31T21:00").replace("2026-03-31T21", "2106-02-07T06"), "in the future"),
        (run("03-31T20:00", "03-32T20:00"), "cannot be read"),
        ("7|ann|2026-03-01T08:00:00|2026-03-0", "too few or too many cells"),
    ],
)
def test_an_impossible_record_is_set_aside_under_its_reason(load, record, reason):
    found = load(HEADER, GOOD, record)
    (note,) = found.notes()
    assert hours(found) == 1 and reason in note and "line 3" in note


def test_a_job_cancelled_in_the_queue_never_ran(load):
    old, new = "2026-03-01T09:00:00", "None"
    rows = (f"{job}|ann|2026-03-01T08:00:00|{start}|2026-03-01T09:00:00|" for job, start in enumerate((old, new), 2))
    assert list(load(HEADER, GOOD, *rows).notes()) == ["Left out: 0 jobs with no GPU, and 2 that never ran."]


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ([GOOD], "without --noheader"),
        (["JobID|User|Start|End|ReqTRES", "1|ann|Unknown|Unknown|"], "lacks AllocTRES"),
        (["JobID|User|Start|AllocTRES", "1|ann|Unknown|"], "lacks End or Elapsed"),
        ([HEADER, "1|ann|08:00:00|09:00:00|10:00:00|gres/gpu=1"], "SLURM_TIME_FORMAT=standard"),
        (
            ["JobID Start  Elapsed  AllocTRES", "----- ----- -------- ----------", "1      None 00:00:00 billing=1+"],
            "cut",
        ),
    ],
)
def test_what_sacct_left_out_is_named(load, lines, cause):
    with pytest.raises(Problem, match=cause):
        load(*lines)


def test_records_that_lack_a_cell_are_not_taken_for_one_with_a_line_break(load):
    found = load(f"{HEADER}|JobName", f"{GOOD}|name", *(f"{job}{GOOD}" for job in "12"))
    assert (hours(found), +found.left_out) == (1, {"with too few or too many cells": 2})
