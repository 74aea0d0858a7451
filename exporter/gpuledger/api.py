"""The Python names that scripts should use. docs/api.md shows them at work.

Each call returns what the command of the same name prints as JSON, and raises `Problem` where that would fail.
"""

import getpass
import os
from collections.abc import Callable, Collection, Iterable, Sequence
from datetime import datetime
from functools import cached_property, partial, wraps
from typing import Any, TypeVar, cast

from gpuledger.analysis import (
    advice_query,
    job_search,
    missing_nodes,
    ranks,
    reconcile,
    savings,
    status,
    visibility_notes,
    whatif,
    whatif_by_model,
)
from gpuledger.analysis.bills import document as bill_document
from gpuledger.analysis.bills import draft
from gpuledger.analysis.differences import MIN_DIFFERENCE
from gpuledger.analysis.policy import record as policy_record
from gpuledger.analysis.prices import Tariff
from gpuledger.analysis.replay import Policy
from gpuledger.analysis.report import ReportBuilder, ReportQuery, keys_in
from gpuledger.common.errors import Problem, UsageError
from gpuledger.history.base import FILTER_FIELDS, Filters, History, Progress
from gpuledger.history.hub_calls import KEEP_PATH, POLICY_PATH
from gpuledger.history.masking import MaskedHistory, masked_seats
from gpuledger.history.sources import open_history, without_others_token
from gpuledger.inputs import durations
from gpuledger.inputs.job_cells import GpuShares
from gpuledger.inputs.times import Clock, Period, Time
from gpuledger.ledger.inspection import SYMPTOMS
from gpuledger.settings import site as site_file
from gpuledger.settings.pseudonyms import Pseudonyms
from gpuledger.settings.site import SiteSettings

__all__ = ["Connection", "Document", "Problem", "UsageError", "connect", "ranks_of_stacks", "top_of_node"]

Document = dict[str, Any]
Path = str | os.PathLike[str]
Names = str | Iterable[str] | None
_Call = TypeVar("_Call", bound=Callable[..., Any])
_USUAL_PERIOD, _MOST_WITH_POLICY = "30d", 10


def connect(
    *,
    prometheus: str | None = None,
    state_dir: Path | Iterable[Path] = (),
    cluster: str | None = None,
    pseudonyms: str | None = None,
    timezone: str | None = None,
    site: Path | SiteSettings | None = None,
    progress: Progress = iter,
    hub: str | None = None,
    **settings: Any,
) -> "Connection":
    """The arguments are the commands' flags. `settings` override keys of site.yml, such as `price_per_gpu_hour`."""
    if not isinstance(site, SiteSettings):
        site = site_file.load(os.fspath(site) if site else None)
    _check_keys(settings)
    if settings.get("mask_accounts_and_pods") and not pseudonyms:
        raise UsageError("--mask-accounts-and-pods needs --pseudonyms")
    site = site.for_server(prometheus) if prometheus else site.for_hub(hub) if hub else site
    chosen, paths = without_others_token(site)._replace(**settings), _paths(state_dir)
    given = [name for name, value in (("hub", hub), ("prometheus", prometheus), ("state_dir", paths)) if value]
    if len(given) > 1:
        raise UsageError(f"give {given[0]} or {given[1]}, but not both")
    opener = partial(open_history, chosen, prometheus, paths, cluster, pseudonyms, progress, hub)
    return Connection(opener, chosen, timezone, is_a_hub=bool(hub or (not given and chosen.hub_url)))


def _naming_damage(call: _Call) -> _Call:
    """A damaged ledger can hold any value anywhere. Checking each would slow every query, so it waits for a failure."""

    @wraps(call)
    def checked(self: "Connection", *arguments: Any, **options: Any) -> Any:
        try:
            return call(self, *arguments, **options)
        except UnicodeEncodeError as error:
            raise UsageError(f"{error.object!r:.80} is not UTF-8 text") from error
        except (*SYMPTOMS, OSError):
            if "history" in vars(self):
                self.history.check()
            raise

    return cast(_Call, checked)


def _check_keys(settings: Iterable[str]) -> None:
    for unknown in sorted(set(settings) - set(SiteSettings._fields)):
        raise UsageError(f"site.yml has no key {unknown!r}")


class Connection:
    """One source of history, with a site's settings. The source is opened by the first call that needs it."""

    def __init__(
        self, opener: Callable[[], History], site: SiteSettings, timezone: str | None = None, is_a_hub: bool = False
    ) -> None:
        self.site = self._own_site = site
        self._opener, self._timezone, self._awaits_the_hubs_settings = opener, timezone, is_a_hub

    @cached_property
    def history(self) -> History:
        return self._opener()

    def clock(self) -> Clock:
        """Each call begins with this. So here `site` gains a hub's time zone and prices, where it has none."""
        if self._awaits_the_hubs_settings:
            self.site, self._awaits_the_hubs_settings = self.history.completed(self.site), False
        return self._own_clock()

    def _own_clock(self) -> Clock:
        return Clock.in_zone(self._timezone or self.site.timezone or None)

    def _answer(self, period: Period, answer: Callable[[], Document]) -> Document:
        told = partial(visibility_notes.told_in, answer, self.history)
        return missing_nodes.named_in(told, self.history, period, self.clock())

    def _shares(self) -> GpuShares:
        return GpuShares(self.site.shards_per_gpu, self.site.mps_per_gpu)

    @_naming_damage
    def report(
        self,
        by: str = "user",
        *,
        since: Time | None = None,
        until: Time = "now",
        compare: bool = False,
        split: Time | None = None,
        limit: int | None = None,
        **filters: Names,
    ) -> Document:
        """`filters` are user, account, partition, app, model and node, each a name or several."""
        clock = self.clock()
        query = _report_query(clock, by, since, until, compare, split, limit, filters)
        return ReportBuilder(self.history, self.site, clock).report(query)

    @_naming_damage
    def report_page(
        self,
        by: str = "user",
        *,
        since: Time | None = None,
        until: Time = "now",
        split: Time | None = None,
        limit: int | None = None,
        **filters: Names,
    ) -> str:
        """The report as HTML, with charts and a comparison."""
        from gpuledger.documents import report_page

        clock = self.clock()
        query = _report_query(clock, by, since, until, True, split, limit, filters)._replace(with_charts=True)
        return report_page.render(ReportBuilder(self.history, self.site, clock).report(query), query.period, clock)

    @_naming_damage
    def reconcile(
        self, sacct: Path | None = None, *, since: Time | None = None, until: Time = "now", **filters: Names
    ) -> Document:
        """With no file, it takes the records that the hub has read from Slurm."""
        clock, chosen = self.clock(), _filters(filters)
        period = clock.period(since, until, _USUAL_PERIOD)
        if chosen.keys() - reconcile.FILTER_FIELDS:
            raise UsageError("--reconcile takes only the filters --user, --account and --partition")
        if sacct is None:
            return self._answer(period, partial(reconcile.of_the_hub, self.history, period, chosen, clock))
        asked = os.fspath(sacct), period, chosen, clock, self._shares()
        return self._answer(period, lambda: reconcile.document(self.history, *asked))

    @_naming_damage
    def bill(
        self, month: Time | None = None, *, account: Names = None, close: bool = False, accept_incomplete: bool = False
    ) -> Document:
        """A hub uses its own prices and time zone, if it has any."""
        if accept_incomplete and not close:
            raise UsageError("--accept-incomplete needs --close")
        if isinstance(self.history, MaskedHistory):
            raise UsageError("a bill needs the real accounts, so it takes no --pseudonyms")
        site, clock, accounts = self._own_site, self.clock(), None if account is None else list(_names(account))
        name, tariff = draft.month_named(month, clock), Tariff.of(site)
        request = {"month": name, "close": close, "accept_incomplete": accept_incomplete, "accounts": accounts}
        if tariff.prices:
            request |= {"tariff": tariff.as_plain(), "tolerance": site.slurm_tolerance}
        if answer := self.history.bill(request | {"timezone": self._timezone or site.timezone}):
            return answer
        if close:
            raise UsageError("--close needs --hub, since only the hub can keep a month")
        period = draft.period_of(name, clock)
        bill = draft.of(self.history, name, period, tariff, site.slurm_tolerance, site.retired_nodes, clock)
        return bill_document.of(bill, clock.zone, accounts)

    @_naming_damage
    def job(
        self, job: str | int, *, user: str | None = None, since: Time | None = None, until: Time = "now"
    ) -> Document:
        """Where the ID names several jobs, as an array's does, they are listed under `jobs`."""
        clock = self.clock()
        period = clock.period(since, until, job_search.SEARCHED)
        return self._answer(period, partial(self._job, job, user, period, clock))

    def _job(self, job: str | int, user: str | None, period: Period, clock: Clock) -> Document:
        jobs = list(job_search.summaries(self.history, str(job), user, period, self.site, clock))
        if not jobs:
            raise Problem(f"no job {job} belongs to {user}")
        for each in jobs:
            since = datetime.fromisoformat(each["since"]).timestamp()
            each["policy"] = (
                policy_record.of_job(self.history, each, since, clock) if len(jobs) <= _MOST_WITH_POLICY else None
            )
        return jobs[0] if len(jobs) == 1 else {"jobs": jobs, "rows": [row for each in jobs for row in each["rows"]]}

    @_naming_damage
    def policy_replay(self, *, since: Time | None = None, until: Time = "now", compare: Names = None) -> Document:
        """By the policy in this connection's site.yml. `compare` has other thresholds, such as "30m/1h"."""
        from gpuledger.analysis.policy import replay

        clock, others = self.clock(), () if compare is None else _names(compare)
        period = clock.period(since, until, _USUAL_PERIOD)
        return self._answer(period, partial(replay.document, self.history, period, self.site, clock, others))

    def policy_log(self, *, since: Time | None = None, until: Time = "now", **filters: Names) -> Document:
        """`filters` are job, user, account and partition."""
        for unknown in sorted(filters.keys() - {"job", *policy_record.FILTER_FIELDS}):
            raise UsageError(f"the policy's record has no filter {unknown!r}")
        clock, chosen = self.clock(), {name: _names(given) for name, given in filters.items() if given is not None}
        period = clock.period(since, until, _USUAL_PERIOD)
        return self._answer(period, partial(policy_record.log, self.history, period, chosen, clock))

    def keep(self, job: str | int, seconds: float | None = None) -> Document:
        return self.history.order(KEEP_PATH, {"job": str(job), "seconds": seconds})

    def pause_policy(self, reason: str = "") -> Document:
        return self.history.order(f"{POLICY_PATH}/pause", {"reason": reason})

    def resume_policy(self) -> Document:
        return self.history.order(f"{POLICY_PATH}/resume", {})

    @_naming_damage
    def top(self, *, user: str | None = None, sort: str = "node", only: str | Collection[str] = ()) -> Document:
        now = Period(at := self.clock().now, at)
        return self._answer(now, lambda: status.select(status.document(self.history.seats(), user), sort, only))

    @_naming_damage
    def advise(
        self,
        job: str | int | None = None,
        *,
        user: str | None = None,
        app: str | None = None,
        since: Time | None = None,
        until: Time = "now",
    ) -> Document:
        clock = self.clock()
        period = clock.period(since, until, _USUAL_PERIOD)
        job, user = (str(job), user) if job else (None, user or getpass.getuser())
        advice = partial(advice_query.document, self.history, period, self.site, clock, job=job, user=user, app=app)
        return self._answer(period, advice)

    @_naming_damage
    def savings(
        self,
        *,
        user: str | None = None,
        app: str | None = None,
        since: Time | None = None,
        until: Time = "now",
        limit: int | None = None,
    ) -> Document:
        """The whole site's, the largest first. `user` and `app` narrow the list, and not its evidence."""
        if limit is not None and limit < 1:
            raise UsageError(f"limit must be at least 1, not {limit}")
        clock = self.clock()
        period = clock.period(since, until, _USUAL_PERIOD)
        listed = partial(savings.document, self.history, period, self.site, clock, user=user, app=app, limit=limit)
        return self._answer(period, listed)

    @_naming_damage
    def whatif(
        self,
        gpus: int | Iterable[int] | None = None,
        *,
        jobs: Path | None = None,
        backfill: bool = False,
        end_idle_after: str | float | None = None,
        drop_unused: bool = False,
        partition: Names = None,
        since: Time | None = None,
        until: Time = "now",
        model: Names = None,
    ) -> Document:
        clock, partitions, models = self._own_clock() if jobs else self.clock(), _names(partition), _names(model)
        sizes = sorted({gpus} if isinstance(gpus, int) else set(gpus or ()))
        if jobs and (gpus is None or models):
            raise UsageError("--jobs needs --gpus, and takes no --model: a file does not tell the cluster's GPUs")
        if gpus is not None and (not sizes or sizes[0] < 1):
            raise UsageError("--gpus must be one or more whole numbers from 1")
        try:
            policy = Policy(
                backfill, None if end_idle_after is None else durations.seconds(end_idle_after), drop_unused
            )
        except ValueError as error:
            raise UsageError(f"--end-idle-after must be {error}") from error
        if jobs:
            start = clock.moment(since, "since") if since else None
            end = None if until == "now" else clock.moment(until, "until")
            if start is not None and end is not None and start >= end:
                raise UsageError("--since must come before --until")
            workload = whatif.from_file(os.fspath(jobs), start, end, partitions, clock, self._shares())
            return whatif.document(workload, sizes, policy)
        period = clock.period(since, until, _USUAL_PERIOD)

        visibility_notes.require_all(self.history, "whatif")

        def replayed() -> Document:
            workload = whatif.from_history(self.history, period, partitions, clock, models)
            if sizes and not models and workload.opening is None:
                return whatif.document(workload, sizes, policy)
            today = whatif_by_model.installed(self.history, period, partitions, self.site.retired_nodes)
            return whatif_by_model.document(workload, today, models, sizes, policy)

        return self._answer(period, replayed)

    @_naming_damage
    def ranks(
        self, job: str | int, *, user: str | None = None, since: Time | None = None, until: Time = "now"
    ) -> Document:
        clock = self.clock()
        period = clock.period(since, until, job_search.SEARCHED)
        return self._answer(period, partial(ranks.of_job, self.history, str(job), user, period, self.site, clock))

    @_naming_damage
    def backfill(
        self,
        prometheus: str | None = None,
        *,
        cluster: str | None = None,
        since: Time | None = None,
        until: Time = "now",
        into: Path | None = None,
        output: Path | None = None,
        promtool: str = "promtool",
        progress: Progress = iter,
        **credentials: str,
    ) -> Document:
        """This connection has the books. `credentials` replace site.yml's keys, such as `prometheus_token_file`."""
        from gpuledger.backfill import repair
        from gpuledger.history.client import Client

        if not (url := prometheus or self.site.prometheus_url):
            raise UsageError("give --prometheus, or set prometheus_url in site.yml")
        _check_keys(credentials)
        settings: dict[str, Any] = credentials
        client, clock = Client(url, self.site.for_server(url)._replace(**settings)), self.clock()
        request = repair.Request(clock.period(since, until, repair.USUAL_PERIOD), cluster, into, output, promtool)
        visibility_notes.require_all(self.history, "backfill")
        repaired = partial(repair.run, self.history, client, request, self.site, clock, progress)
        return self._answer(request.period, repaired)


def top_of_node(
    url: str,
    site: SiteSettings | None = None,
    *,
    user: str | None = None,
    pseudonyms: str | None = None,
    sort: str = "node",
    only: str | Collection[str] = (),
) -> Document:
    """`top`, straight from one node's exporter. `site` has the credentials for it, if any."""
    from gpuledger.history import exporter
    from gpuledger.history.client import Client

    site = site or SiteSettings()
    statuses = exporter.seats(Client(url, site))
    if pseudonyms:
        statuses = masked_seats(statuses, Pseudonyms(pseudonyms, site.mask_accounts_and_pods))
    return status.select(status.document(statuses, user), sort, only)


def ranks_of_stacks(
    files: Path | Iterable[Path],
    *,
    threshold: float | None = None,
    min_share: float = 0,
    min_difference: float = MIN_DIFFERENCE,
) -> Document:
    return ranks.of_stacks(_paths(files), threshold, min_share, min_difference)


def _paths(given: Path | Iterable[Path]) -> list[str]:
    return [os.fspath(given)] if isinstance(given, str | os.PathLike) else [os.fspath(path) for path in given]


def _names(given: Names) -> Sequence[str]:
    return [given] if isinstance(given, str) else list(given or ())


def _filters(given: dict[str, Names]) -> Filters:
    """An empty list lets nothing through, so a caller's own selection of users cannot turn into everyone."""
    for unknown in sorted(given.keys() - FILTER_FIELDS):
        raise UsageError(f"there is no filter {unknown!r}; the filters are {', '.join(FILTER_FIELDS)}")
    return {field: _names(names) for field, names in given.items() if names is not None}


def _report_query(
    clock: Clock,
    by: str,
    since: Time | None,
    until: Time,
    compare: bool,
    split: Time | None,
    limit: int | None,
    filters: dict[str, Names],
) -> ReportQuery:
    by = ",".join(keys_in(by))
    if limit is not None and limit < 1:
        raise UsageError("--limit must be a whole number from 1")
    period = clock.period(since, until, _USUAL_PERIOD)
    earlier = clock.before(period) if compare else None
    if split:
        at = clock.moment(split, "split")
        if not period.since < at < period.until:
            raise UsageError(f"--split must lie within {clock.describe(period)}")
        earlier, period = Period(period.since, at), Period(at, period.until)
    return ReportQuery(period, by, _filters(filters), earlier, limit)
