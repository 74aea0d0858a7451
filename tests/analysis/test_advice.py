import pytest
from gpuledger.analysis.ratio_model import fit
from gpuledger.analysis.run_times import SLICE_MODELS
from gpuledger.devices.records import Activity, Card, Instance, Process, Reading
from pytest import approx

from bench import advise as evaluation
from tests.support.daemon import answer, gpuledger
from tests.support.rig import START, Rig, census, job

GIB = 1 << 30
A100 = [Card(f"GPU-{i}", i, i, "NVIDIA A100", memory_bytes=40 * GIB, power_limit_watts=250) for i in range(3)]
SLICES = (Instance("1", 1, "1g.5gb", 5 * GIB), Instance("2", 3, "3g.20gb", 20 * GIB))
SPLIT = A100.pop()._replace(slices=7, instances=SLICES)
H100 = Card("GPU-H", 3, 3, "NVIDIA H100", memory_bytes=80 * GIB, power_limit_watts=700)


@pytest.fixture(scope="module")
def advise(tmp_path_factory):
    directory = tmp_path_factory.mktemp("books")
    rig, numbers = Rig(directory, interval=300), iter(range(1, 99))

    def step(presence=None, card=None, memory=0, busy=0.5):
        readings = [Reading(c, {mig: Activity(0, ()) for _, mig in c.devices()}, {}, 50) for c in (*A100, SPLIT, H100)]
        working = Reading(card, {"": Activity(busy, (Process(1, memory * GIB),), None, 0.1)}, {}, 100)
        seen = census(presence, pids={1: presence}) if presence else census()
        rig.step([working if reading.card == card else reading for reading in readings], seen)

    def run(app, cards, minutes, memory=8, user="others", **more):
        presence = job(next(numbers), user, *cards, app=app, partition=cards[0].model[-4:].lower())
        for _ in range(minutes // 5):
            step(presence, cards[0], memory, **more)
        step()

    step()
    run("small.py", A100, 60, user="alice")
    run("small.py", A100, 60, user="alice")
    run("large.py", A100[:1], 60, memory=30, user="alice")
    run("short.py", A100, 5, user="alice")
    run("cpu.py", A100, 60, user="alice", busy=0)
    for app, minutes in (("a", 30), ("b", 30), ("c", 40), ("c", 40)):
        run(app, A100[:1], 60)
        run(app, [H100], minutes)
    flags = "--state-dir", directory, "--since", f"@{START}", "--until", f"@{rig.now.wall}"
    return lambda *arguments: (answer("advise", *arguments, *flags), gpuledger("advise", *arguments, *flags).stdout)


def test_choices_are_ranked_with_their_flags(advise):
    for arguments in ((1,), ("--user", "alice", "--app", "small.py")):
        result, text = advise(*arguments)
        rows = {row["sbatch"]: row for row in result["rows"]}
        assert list(rows) == [
            "--partition=h100 --gres=gpu:h100:1",
            "--gres=gpu:3g.20gb:1",
            "--partition=a100 --gres=gpu:a100:1",
        ]
        faster, part, fewer = rows.values()
        assert 3600 <= part["low_seconds"] + 60 < part["predicted_seconds"] < part["high_seconds"] < 5400
        assert (faster["predicted_seconds"], faster["basis"]) == (
            approx(1800, rel=0.1),
            "3 applications that ran on both",
        )
        assert (fewer["predicted_seconds"], fewer["gpu_hours_saved"]) == approx((3600, 1))
        assert "1g.5gb is too small for a peak of 8.0 GiB" in text


def test_never_less_memory_than_the_peak_and_nothing_on_thin_evidence(advise):
    assert [row["memory_bytes"] for row in advise(3)[0]["rows"]] == [80 * GIB]
    for arguments in ((4,), ("--user", "alice", "--app", "large.py")):
        result, text = advise(*arguments)
        assert not result["rows"] and "Too little evidence" in text
    assert [(row["gpus"], row["gpu_hours_saved"]) for row in advise(5)[0]["rows"]] == [(0, approx(2))]


def test_an_applications_own_runs_come_first(advise):
    (row,) = (row for row in advise(10)[0]["rows"] if row["model"] == "NVIDIA H100")
    assert (row["predicted_seconds"], row["basis"]) == (approx(2400), "its 2 runs there")


def test_the_shipped_slice_models_are_the_fit_and_no_baseline_is_better(data):
    for slices, samples in evaluation.mig_samples(data).items():
        fitted = fit(samples)
        for sample in samples:
            assert SLICE_MODELS[slices].estimate(sample.features) == approx(fitted.estimate(sample.features), rel=0.01)
    results = evaluation.results(data)
    assert all(
        scores["advise"] <= scores["median"] + 1e-3 and scores["range held"] > 0.75 for scores in results.values()
    )
    mig = results["MISO, MIG slices"]
    assert mig["advise"] < mig["median"] < mig["slice size"]
