"""The verdict of `ranks`: on simulated recordings whose truth is known, and on real ones."""

import math
import random
import resource
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
from gpuledger import api
from gpuledger.analysis import differences, rank_verdicts
from gpuledger.analysis.stragglers import Balance
from gpuledger.inputs import stacks
from pytest import approx

from tests.support.daemon import answer, gpuledger
from tests.support.stack_profiles import program, record, with_call

WORKER = """
import sys, time
END = time.time() + 2
def compute():
    while time.time() < END: pass
def wait_for_ever():
    time.sleep(END - time.time())
def step(rank):
    wait_for_ever() if rank == 2 else compute()
step(int(sys.argv[1]))
"""
USUAL = program(0)


def judge(folder, programs, samples, seed=0, **options):
    return api.ranks_of_stacks(record(folder, programs, samples, random.Random(seed), **options))


def written(folder, **files):
    for name, text in files.items():
        (folder / name).write_text(text)
    return [folder / name for name in files]


def members(result):
    return [group["members"] for group in result["groups"]]


@pytest.mark.parametrize("table", [(9, 10, 1, 10), (40, 115, 33, 345), (5, 5, 0, 7), (60, 100, 40, 100)])
def test_the_p_value_is_a_close_upper_bound_of_fishers(table):
    hits, total, other_hits, other_total = table
    both = hits + other_hits
    tail = sum(math.comb(total, k) * math.comb(other_total, both - k) for k in range(hits, both + 1))
    exact = tail / math.comb(total + other_total, both)
    assert exact * (1 - 1e-9) <= math.exp(differences.log_p_value(*table)) <= exact * 1.1


@pytest.mark.parametrize(("samples", "outcome"), [(30, "too_few"), (115, "too_few"), (1000, "alike")])
def test_sampling_noise_makes_no_groups(tmp_path, samples, outcome):
    results = [judge(tmp_path, [program(seed)] * 4, samples, seed) for seed in range(30)]
    assert {(result["outcome"], len(result["groups"])) for result in results} == {(outcome, 1)}


def test_samples_that_come_in_runs_make_no_groups_and_hide_no_hang(tmp_path):
    for seed in range(20):
        run = partial(random.Random(seed).choice, (1, 2, 3, 5, 8, 11))
        result = judge(tmp_path, [program(seed)] * 4, 40, seed, weight=run)
        assert (result["outcome"], len(result["groups"])) == ("too_few", 1)
        assert "samples count as one" in result["notes"][-1]
        hung = judge(tmp_path, [*[program(seed)] * 3, {"main;step;barrier": 1}], 40, seed, weight=run)
        assert members(hung)[1:] == [["rank3"]]


def test_the_samples_that_it_asks_for_are_enough(tmp_path):
    few = judge(tmp_path, [USUAL] * 4, 115)
    assert few["verdict"].startswith("The samples are too few to say whether the 4 ranks differ")
    assert few["notes"] == ["Record about 500 samples of each rank."]
    assert judge(tmp_path, [USUAL] * 4, 500)["outcome"] == "alike"


def test_the_odd_rank_is_named_with_the_call_where_it_leaves_the_others(tmp_path):
    odd = with_call(USUAL, "main;step;barrier;poll;futex", 0.4)
    for seed in range(20):
        result = judge(tmp_path, [USUAL, USUAL, odd, USUAL], 115, seed)
        assert members(result) == [["rank0", "rank1", "rank3"], ["rank2"]]
        assert result["verdict"].startswith("rank2 differs from the other 3 ranks: it spends ")
        assert result["verdict"].endswith("% of its samples in barrier, called from step, against 0%.")
        assert result["differences"][0]["share"] == approx(0.4, abs=0.15)


def test_the_straggler_is_the_one_that_does_not_wait(tmp_path):
    usual = "main;compute 500\nmain;allreduce 500"
    result = api.ranks_of_stacks(written(tmp_path, a=usual, b=usual, c="main;compute 990\nmain;allreduce 10"))
    assert [(each["members"], each["call"], each["share"], each["usual_share"]) for each in result["differences"]] == [
        (["c"], "main > compute", 0.99, 0.5),
        (["c"], "main > allreduce", 0.01, 0.5),
    ]


@pytest.mark.parametrize("sizes", [(1, 1), (2, 2), (8, 8, 8, 8), (29, 2, 1)])
def test_stages_of_any_size_are_told_apart(tmp_path, sizes):
    stages = [stage for stage, size in enumerate(sizes) for _ in range(size)]
    result = judge(tmp_path, [with_call(USUAL, f"main;step;stage{stage}", 0.4) for stage in stages], 200)
    found = [sorted(stages[int(name[4:])] for name in group) for group in members(result)]
    assert sorted(found) == [[stage] * size for stage, size in enumerate(sizes)]


def test_a_small_difference_counts_only_if_asked_for_or_if_the_call_is_one_ranks_own(tmp_path):
    files = written(tmp_path, a="main;x 50000\nmain;y 50000", b="main;x 55000\nmain;y 45000")
    assert answer("ranks", *files)["outcome"] == "alike"
    assert answer("ranks", *files, "--min-difference", 0.03)["outcome"] == "differ"
    files = written(tmp_path, a="main;x 1000", b="main;x 970\nmain;log 30")
    assert "3% of its samples in log" in api.ranks_of_stacks(files)["verdict"]


def test_deep_stacks_do_not_weaken_the_test(tmp_path):
    deep = {name: ";".join(f"{name}{depth}" for depth in range(5000)) + " 100" for name in "ab"}
    assert members(api.ranks_of_stacks(written(tmp_path, **deep))) == [["a"], ["b"]]


def test_time_in_a_function_itself_is_a_difference(tmp_path):
    usual = "".join(f"main;f{number} 10\n" for number in range(100))
    result = api.ranks_of_stacks(written(tmp_path, a=usual, b=usual, c=f"{usual}main 500"))
    assert result["verdict"].endswith("it spends 33% of its samples in main itself, against 0%.")


def test_threads_that_only_wait_do_not_hide_a_difference(tmp_path):
    threads = "_bootstrap (threading.py:995);run (threading.py:975);wait (threading.py:320) 19000\n"
    usual = f"{threads}main;compute 500\nmain;allreduce 500"
    files = written(tmp_path, a=usual, b=usual, c=f"{threads}main;compute 100\nmain;allreduce 900")
    assert members(api.ranks_of_stacks(files)) == [["a", "b"], ["c"]]


@pytest.mark.parametrize("period", [10_101_010, 0.01])
def test_weights_that_are_times_do_not_pass_for_millions_of_samples(tmp_path, period):
    for seed in range(10):
        result = judge(tmp_path, [USUAL] * 4, 115, seed, weight=lambda: period)
        assert (result["outcome"], result["rows"][0]["samples"]) == ("too_few", 115)
        assert "do not look like counts" in result["notes"][-1]


def test_what_cannot_be_judged_is_not_called_alike(tmp_path):
    usual = "main;x 600\nmain;y 400"
    files = written(tmp_path, a=usual, b=usual, c="main;x 2")
    assert api.ranks_of_stacks(files)["notes"] == ["There are too few samples to judge c."]
    assert api.ranks_of_stacks(files[0])["outcome"] == "single"
    dumps = written(tmp_path, a="main;x 1", b="main;x 1", c="main;y 1")
    assert gpuledger("ranks", *dumps).stdout.startswith("The samples are too few to say")
    assert "Group 1: 1 of 3 (c)" in gpuledger("ranks", *dumps, "--threshold", 0.9).stdout


def test_mostly_distinct_frames_fit_in_little_memory(tmp_path):
    for rank in range(4):
        frames = [f"f{rank}_{number}" for number in range(95_000)]
        lines = (f"main;{';'.join(frames[start : start + 10])} 1\n" for start in range(0, len(frames), 10))
        (tmp_path / f"rank{rank}").write_text("".join(lines))
    limit = (400 << 20, 400 << 20)
    result = answer(
        "ranks", tmp_path, "--threshold", 0.9, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, limit)
    )
    assert (result["outcome"], len(result["groups"]), result["subsumption"]) == ("too_few", 4, None)
    assert result["notes"][-1] == "Of rank0, rank1, rank2 and rank3, only the most frequent calls were kept."


def test_a_frequent_call_outlasts_any_number_of_rare_ones(tmp_path, monkeypatch):
    monkeypatch.setattr(stacks, "MAX_CALLS", 10)
    monkeypatch.setattr(stacks, "_MAX_CALLS_IN_ALL", 100)
    text = "".join(f"main;rare{number} 1\nmain;hot 1\n" for number in range(1000))
    profile = stacks.read_recording(written(tmp_path, a=text)).processes["a"]
    assert (profile.calls["main", "hot"], profile.total, len(profile.calls)) == (1000, 2000, 10)


@pytest.mark.parametrize("in_one_file", [False, True])
def test_rare_calls_of_many_processes_are_dropped_and_hide_no_difference(tmp_path, monkeypatch, in_one_file):
    monkeypatch.setattr(stacks, "_MAX_CALLS_IN_ALL", 400)
    texts = {
        f"rank{rank}": "".join(
            f'process {rank}:"py";main;{stack}\n'
            for stack in (*(f"jit;f{rank}_{n} 1" for n in range(50)), "wait 950" if rank == 7 else "work 950")
        )
        for rank in range(40)
    }
    files = written(tmp_path, **({"all": "".join(texts.values())} if in_one_file else texts))
    assert len({call for each in stacks.read_recording(files).processes.values() for call in each.calls}) <= 400
    result = api.ranks_of_stacks(files)
    assert members(result)[1:] == [["all:7" if in_one_file else "rank7"]]
    assert "95% of its samples in wait" in result["verdict"] and "most frequent calls" in result["notes"][-1]


@pytest.mark.parametrize(
    ("text", "message"),
    [("a;b 1e999", "line 1 is not frames"), ("a;" * (3 << 20) + "b 1", "limit of 4 MiB")],
    ids=[0, 1],
)
def test_an_absurd_line_is_refused(tmp_path, text, message):
    with pytest.raises(api.Problem, match=message):
        api.ranks_of_stacks(written(tmp_path, a=text))


def test_too_many_processes_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(stacks, "MAX_PROCESSES", 2)
    with pytest.raises(api.Problem, match="limit of 2 processes"):
        api.ranks_of_stacks(written(tmp_path, a="x 1", b='process 1:"py";x 1\nprocess 2:"py";x 1'))


def test_a_long_verdict_stays_on_the_first_line_of_a_pipe(tmp_path):
    files = written(tmp_path, a="main;x 100", b="main;x 100", c=f"main;{'long_name' * 40} 100")
    assert gpuledger("ranks", *files).stdout.splitlines()[0] == api.ranks_of_stacks(files)["verdict"]


def test_real_mpi_jobs(data):
    cpi, lulesh = (sorted(data.glob(f"stacks-mpi/{name}*")) for name in ("cpi", "lulesh"))
    result = api.ranks_of_stacks(cpi)
    assert members(result)[1:] == [["cpi-rank0.folded"]]
    assert {"call": "main > PMPI_Reduce", "share": approx(40 / 115), "usual_share": approx(33 / 345)} in [
        {key: each[key] for key in ("call", "share", "usual_share")} for each in result["differences"]
    ]
    assert [api.ranks_of_stacks(files)["outcome"] for files in (cpi[1:], lulesh)] == ["too_few", "alike"]


def test_py_spy_finds_the_stuck_worker(tmp_path):
    (tmp_path / "worker.py").write_text(WORKER)
    (tmp_path / "stacks").mkdir()
    spy = [Path(sys.executable).with_name("py-spy"), "record", "--format=raw", "--idle"]
    workers = [
        subprocess.Popen(
            [*spy, "-o", tmp_path / f"stacks/rank{rank}", "--", sys.executable, "-S", tmp_path / "worker.py", str(rank)]
        )
        for rank in range(4)
    ]
    assert [worker.wait() for worker in workers] == [0] * 4
    flags = ("ranks", tmp_path / "stacks", "--min-difference", 0.5)  # on a busy machine, start-up times differ too
    assert members(answer(*flags)) == [["rank0", "rank1", "rank3"], ["rank2"]]
    verdict = gpuledger(*flags).stdout.splitlines()[0]
    assert verdict.startswith("rank2 differs") and "in wait_for_ever (worker.py), called from step" in verdict


@pytest.mark.parametrize(
    ("shares", "groups", "lagging", "seconds", "sentence"),
    [
        ((0.9, 0.9, 0.9), ["abc"], "", 600, "The 3 GPUs behave alike, and are busy 90% of the time."),
        ((0, 0, 0), ["abc"], "", 600, "None of the 3 GPUs did any work."),
        ((0.9, 0.5, 0.2), "abc", "bc", 600, "b and c lag: busy 20% to 50% of the time, against 90% for a."),
        ((0.5, 0.5, 0.5), ["a", "bc"], "", 600, "No GPU lags far behind, but the activity of a differs from the rest."),
        ((0.9, 0.5, 0.2), "abc", "bc", 9, "The readings are too few to say whether its GPUs differ: they cover 9 s."),
    ],
)
def test_the_verdict_on_a_jobs_gpus(shares, groups, lagging, seconds, sentence):
    balance = Balance({}, dict(zip("abc", shares, strict=True)), list(map(list, groups)), list(lagging), 0)
    assert rank_verdicts.of_gpus(balance, seconds).sentence == sentence
