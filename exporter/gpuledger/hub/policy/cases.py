"""Keeps each run's case."""

import json
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, select

from gpuledger.analysis.policy.decision import Case
from gpuledger.analysis.policy.evidence import JobEvidence
from gpuledger.hub.schema import policy_cases


class StoredCase(NamedTuple):
    cluster: str
    jobid: str
    job: str
    user: str
    account: str
    runs: list[int]
    state: Case = Case()
    reason: str = ""
    """What its latest warning said."""
    facts: Mapping[str, Any] = {}
    """Fields of its evidence, as Slurm told them to `hub enforce`."""
    kept_at: float = 0
    kept_until: float = 0
    kept_for: float = 0
    """By its owner, in all."""
    version: int = 0
    id: int | None = None

    @property
    def names(self) -> dict[str, Any]:
        """For an entry in the record."""
        return {name: getattr(self, name) for name in ("cluster", "jobid", "job", "user", "account")}

    @classmethod
    def of(cls, job: JobEvidence, runs: list[int]) -> "StoredCase":
        return cls(job.cluster, job.jobid, job.job, job.user, job.account, runs)


class Cases:
    def __init__(self, db: Connection, *chosen: ColumnElement[bool]) -> None:
        query = select(*(policy_cases.c[name] for name in StoredCase._fields)).where(*chosen)
        self.all = list(map(_decoded, db.execute(query.order_by(policy_cases.c.id))))
        self._by_job = defaultdict(list)
        for case in self.all:
            self._by_job[case.cluster, case.jobid, case.user].append(case)

    def find(self, blank: StoredCase) -> StoredCase:
        """The stored case of the same run, or else the blank one. A requeued job's new run has other rows."""
        same = self._by_job.get((blank.cluster, blank.jobid, blank.user), ())
        return next((case for case in same if not set(case.runs).isdisjoint(blank.runs)), blank)

    def kept_until(self, case: StoredCase, started: float) -> float:
        """A keep since the run's start is meant for it, even if a dead node or a lost ledger gave it other rows."""
        same = self._by_job.get((case.cluster, case.jobid, case.user), ())
        return max([case.kept_until, *(other.kept_until for other in same if other.kept_at >= started)])


def _decoded(row: Any) -> StoredCase:
    state = Case(**json.loads(row.state))
    return StoredCase._make(row)._replace(runs=json.loads(row.runs), state=state, facts=json.loads(row.facts))


def save(db: Connection, case: StoredCase) -> StoredCase | None:
    """None if another has changed it since it was read. A keep is stored by `keep` alone."""
    case = case._replace(version=case.version + 1)
    row = {name: value for name, value in case._asdict().items() if name != "id"} | {"stage": case.state.stage}
    row |= {"runs": json.dumps(case.runs), "state": json.dumps(case.state._asdict()), "facts": json.dumps(case.facts)}
    if case.id is None:
        if Cases(db, policy_cases.c.jobid == case.jobid).find(case).id is not None:
            return None
        return case._replace(id=db.execute(policy_cases.insert().returning(policy_cases.c.id), row).scalar_one())
    row = {name: value for name, value in row.items() if not name.startswith("kept_")}
    unchanged = policy_cases.c.id == case.id, policy_cases.c.version == case.version - 1
    return case if db.execute(policy_cases.update().where(*unchanged).values(row)).rowcount else None


def drop(db: Connection, case: StoredCase) -> bool:
    same = (policy_cases.c[name] == getattr(case, name) for name in ("id", "version", "kept_until"))
    return bool(db.execute(policy_cases.delete().where(*same)).rowcount)
