import math
import random

import pytest
from gpuledger.analysis.replay import Policy, Pool, Request, replay
from gpuledger.inputs.job_files import JobRun
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from tests.support.daemon import answer, gpuledger, refusal

REQUESTS = st.lists(
    st.tuples(st.integers(0, 50), st.integers(0, 30), st.integers(0, 8), st.integers(0, 20)), max_size=40
)


@given(REQUESTS, st.booleans())
def test_tokens_are_conserved(rows, backfill):
    requests = sorted(Request(submit, length, tokens, length + slack) for submit, length, tokens, slack in rows)
    pool = Pool(8, backfill, 0)
    pool.run([], requests)
    assert pool.free == 8
    assert sorted(request for _, request in pool.starts) == requests
    for at, request in pool.starts:
        assert at >= request.submit
        assert sum(other.tokens for start, other in pool.starts if start <= at < start + other.duration) <= 8


@pytest.mark.parametrize(("servers", "load"), [(1, 0.5), (4, 0.7)])
def test_waits_agree_with_erlang_c(servers, load):
    chance, now, jobs, offered = random.Random(1), 0, [], servers * load
    for _ in range(200_000):
        now += chance.expovariate(offered)
        jobs.append(JobRun(now, chance.expovariate(1), 1))
    queued = offered**servers / math.factorial(servers) / (1 - load)
    must_wait = queued / (queued + sum(offered**k / math.factorial(k) for k in range(servers)))
    result = replay(jobs, servers, Policy())
    assert result["mean_wait_seconds"] == approx(must_wait / (servers - offered), rel=0.05)
    assert result["utilization"] == approx(load, rel=0.02)


def test_backfill_starts_only_what_cannot_delay_the_first_in_line():
    requests = [Request(0, 100, 3, 100), Request(1, 10, 4, 10), Request(2, 5, 1, 500), Request(3, 50, 1, 50)]
    for backfill, starts in ((False, [0, 100, 110, 110]), (True, [0, 100, 110, 3])):
        pool = Pool(4, backfill, 0)
        pool.run([], requests)
        assert [at for at, _ in sorted(pool.starts, key=lambda pair: pair[1])] == starts


def test_a_real_queue_replays_near_its_recorded_wait(data):
    flags = ("--partition", "mig", "--gpus", 7, "--since", "2025-03-20T12:05:13+01:00")
    result = answer("whatif", "--jobs", data / "trace-fox-queue/fox-sacct.psv", *flags)
    assert (result["jobs"], result["recorded"]["mean_wait_seconds"]) == (147, approx(1830.2, abs=0.05))
    assert result["mean_wait_seconds"] == approx(1830.2, rel=0.05)


def test_a_real_trace_runs_whole_over_a_range_of_sizes(data, page):
    flags = ("whatif", "--jobs", data / "trace-openb/pods.csv.gz", "--gpus", "40-80:20")
    rows = answer(*flags)["rows"]
    assert [(row["gpus"], row["jobs"], round(row["gpu_hours"], 1)) for row in rows] == [
        (n, 6203, 51470.7) for n in (40, 60, 80)
    ]
    assert rows[0]["mean_wait_seconds"] > rows[1]["mean_wait_seconds"] > rows[2]["mean_wait_seconds"] == 0
    page.set_content(gpuledger(*flags, "--format", "html").stdout)
    assert page.locator("polyline").count() == 3


def test_what_cannot_be_replayed_is_said(tmp_path):
    (tmp_path / "jobs.csv").write_text("submit,duration,gpus\n0,10,4\n0,10,2\n")
    flags = ("whatif", "--jobs", tmp_path / "jobs.csv", "--gpus")
    assert answer(*flags, 2)["too_large"] == 1
    assert "more than 1 GPUs" in refusal(*flags, 1)
    assert "no column idle_tail" in refusal(*flags, 4, "--end-idle-after", "1h")
