"""An owner's request to leave a job alone for a while."""

from collections import defaultdict

from sqlalchemy import Connection, select, true

from gpuledger.analysis.policy.decision import ACTING, DONE
from gpuledger.common import units
from gpuledger.common.errors import Problem
from gpuledger.history.policy_records import KEEP, Entry
from gpuledger.hub import usage
from gpuledger.hub.database import Database
from gpuledger.hub.policy import cases, log, state
from gpuledger.hub.policy.cases import StoredCase
from gpuledger.hub.schema import nodes, policy_cases, runs
from gpuledger.settings.policy import CANCEL, OFF, USUAL_KEEP_SECONDS, WARN
from gpuledger.settings.site import SiteSettings


class NotKept(Problem):
    """The job is the caller's, and still cannot be kept."""


def keep(
    database: Database,
    site: SiteSettings,
    job: str,
    cluster: str | None,
    seconds: float | None,
    by: str,
    is_admin: bool,
    now: float,
) -> list[StoredCase]:
    """An array's ID keeps its running tasks, all or none. The site's limits do not bind an admin."""
    with state.writing(database) as db:
        found = _running(db, job, cluster, None if is_admin else by)
        if not found:
            raise Problem(f"the hub knows no running job {job!r:.80}{'' if is_admin else ' of yours'} on a GPU")
        if len({(case.cluster, case.user) for case in found}) > 1:
            raise NotKept(f"{job!r:.80} names jobs in several clusters: give --cluster")
        if site.policy.mode == OFF or not (is_admin or site.policy.mode in (WARN, CANCEL)):
            raise NotKept("this site neither warns of idle jobs nor ends them, so there is no need to keep one")
        usual = (
            USUAL_KEEP_SECONDS
            if is_admin
            else min(USUAL_KEEP_SECONDS, site.policy.keep_at_once, site.policy.keep_in_all)
        )
        return [_kept(db, site, case, seconds or usual, by, is_admin, now) for case in found]


def _running(db: Connection, job: str, cluster: str | None, user: str | None) -> list[StoredCase]:
    query = select(runs, nodes.c.cluster).join(nodes, nodes.c.id == runs.c.node).where(runs.c.is_running == true())
    by_job = defaultdict(list)
    for run in db.execute(query.where(usage.named(job))):
        if cluster in (None, run.cluster) and user in (None, run.user):
            by_job[run.cluster, run.jobid, run.array_id or run.jobid, run.user].append(run)
    stored = cases.Cases(db, policy_cases.c.jobid.in_({name[1] for name in by_job}))
    blanks = (StoredCase(*name, own[0].account, sorted(run.id for run in own)) for name, own in sorted(by_job.items()))
    return list(map(stored.find, blanks))


def _kept(
    db: Connection, site: SiteSettings, case: StoredCase, seconds: float, by: str, is_admin: bool, now: float
) -> StoredCase:
    """It never shortens a keep, and only the time that it adds counts."""
    policy, until = site.policy, max(case.kept_until, now + seconds)
    added = 0 if is_admin else until - max(now, case.kept_until)
    if case.state.stage in (ACTING, DONE) and not case.state.is_observed:
        raise NotKept(f"it is too late: the policy has acted on job {case.job}")
    if not is_admin:
        if not (policy.keep_at_once and policy.keep_in_all):
            raise NotKept("on this site only an admin can keep a job")
        if seconds > policy.keep_at_once:
            raise NotKept(f"a job can be kept for at most {units.duration(policy.keep_at_once)} at once")
        if (over := case.kept_for + added - policy.keep_in_all) > 1:
            left = f"ask for at most {units.duration(seconds - over)}, or ask an admin"
            advice = left if case.kept_for + 1 < policy.keep_in_all else "that is used up, so ask an admin"
            raise NotKept(f"job {case.job} can be kept for {units.duration(policy.keep_in_all)} in all: {advice}")
    number = case.id or (cases.save(db, case) or case).id
    kept = {"kept_at": now, "kept_until": until, "kept_for": case.kept_for + added}
    db.execute(policy_cases.update().where(policy_cases.c.id == number).values(kept))
    log.add(
        db,
        site,
        Entry(now, KEEP, f"for {units.duration(round(until - now))}", by=by, deadline=until, **case.names),
        number,
    )
    return case._replace(kept_until=until, kept_for=kept["kept_for"])
