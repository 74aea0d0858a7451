from gpuledger.analysis import slurm_differences
from gpuledger.analysis.reconcile_causes import TOO_SHORT
from gpuledger.history.scheduler_records import ScheduledRun, SchedulerRecords
from gpuledger.inputs.times import Period


def test_a_job_that_ended_as_the_books_began_is_no_difference():
    def explanation(end):
        run = ScheduledRun("1", "", "alice", 1, "lab", "main", "normal", 5, 5, 5, end, gpus=1, nodes="n1")
        records = SchedulerRecords([run], {"": [Period(0, 99_999)]})
        (found,) = slurm_differences.of([], records, Period(10_000, 20_000), {"n1"})
        return found.explanation

    assert explanation(10_001) == TOO_SHORT
    assert explanation(11_000).startswith("not in the books")
