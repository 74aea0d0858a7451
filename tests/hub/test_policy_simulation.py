"""`make bench ONLY=policy` runs the same with 10,000 jobs."""

import pytest
from gpuledger.analysis.policy import decision
from gpuledger.analysis.policy.evidence import JobEvidence

from tests.support.policy_simulation import Simulation


def test_no_job_is_cancelled_wrongly_or_late(policed):
    seed = 1 if policed.database.is_sqlite else 2
    done = Simulation(policed, seed, nodes=3, cap=25).run(250)
    assert done.faults == []
    assert done.counts["cancelled"] > 40 and done.counts["keeps"] and done.counts["polls held by the cap"]
    assert sum(count for name, count in done.counts.items() if "outages" in name) > 5


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
@pytest.mark.parametrize(
    ("broken", "fault"),
    [
        ((JobEvidence, "measured_for", 1e9), "in its window"),
        ((decision, "_is_proven", lambda *_: False), "over two polls"),
    ],
)
def test_the_judge_finds_a_policy_that_is_rash_or_slow(policed, monkeypatch, broken, fault):
    monkeypatch.setattr(*broken)
    assert any(fault in each for each in Simulation(policed, 1, nodes=3, cap=100).run(120).faults)
