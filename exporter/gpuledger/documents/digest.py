"""The weekly mail: to each user above the threshold their own jobs, and to the admins the summary."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from gpuledger.analysis.report import ReportBuilder, ReportQuery, Row
from gpuledger.common.errors import Problem
from gpuledger.common.text import label
from gpuledger.common.units import amount, percent
from gpuledger.definitions import wasted
from gpuledger.definitions.exempt import is_exempt
from gpuledger.documents.digest_causes import DigestCauses
from gpuledger.documents.digest_commands import Commands, SourceFlags
from gpuledger.documents.plain_text import bullets, joined, paragraph
from gpuledger.documents.report_columns import capacity_sentence
from gpuledger.history.base import History
from gpuledger.history.grouping import GroupedTotals
from gpuledger.history.records import UsageRecord
from gpuledger.history.totals import Totals
from gpuledger.inputs.times import Clock, Period
from gpuledger.settings.addresses import distinct
from gpuledger.settings.site import SiteSettings

_MOST_LINES = 20
_WELL_OBSERVED = 0.95
_SUMMARY, _NOTICE = "admin", "notice"
_SIMULATED = "Simulated data: these GPUs, jobs and users do not exist."


class Message(NamedTuple):
    reader: str
    """What the log of sent mail knows it by."""
    address: str
    subject: str
    text: str

    @property
    def settled_by(self) -> set[str]:
        """The entries in that log that make it needless. An admin who has had the summary needs no notice."""
        return {self.reader, re.sub(f"^{_NOTICE} ", f"{_SUMMARY} ", self.reader)}


class Delivery(NamedTuple):
    """What became of a letter."""

    result: str
    """A few words, by which letters are counted."""
    detail: str = ""
    needs_attention: bool = False

    def __str__(self) -> str:
        return f"{self.result} ({self.detail})" if self.detail else self.result


_NO_ADDRESS = Delivery("no address in site.yml", needs_attention=True)


class Digest:
    """One week's letters. The admins' is written last, since it tells what became of the users'."""

    def __init__(
        self, history: History, site: SiteSettings, clock: Clock, week: Period, source: SourceFlags | None = None
    ) -> None:
        """Raises `Problem` if the source cannot be read, or observed no GPU in that week."""
        source = source or SourceFlags()
        self._source_name, self._site, self._commands = history.name, site, Commands(source, clock, week)
        self._week, self._when = _title(source, clock, week), clock.describe(week)
        self._cluster = source.cluster
        causes = DigestCauses(history, site, clock, week, name_clusters=source.cluster is None)
        uses: dict[str, list[UsageRecord]] = defaultdict(list)
        self._partly_left_out, held = set(), 0.0
        for use in history.uses(week):
            held += use.held
            if wasted.is_for_its_owner(use.source) and not is_exempt(use, site):
                uses[use.user].append(use)
            else:
                self._partly_left_out.add(use.user)
        self._report = ReportBuilder(history, site, clock).report(ReportQuery(week)) if held else None
        self._instead_of_report = "" if held else _nobody_held(history, clock, week)
        self.to_users: dict[str, Message] = {}
        self._without_address = []
        for user, own in uses.items():
            grouped = GroupedTotals(own, keep_jobs=_MOST_LINES)
            hours = wasted.wasted_seconds(grouped.total()) / 3600
            if not hours or hours < site.digest_dormant_hours:
                continue
            if address := site.address_of(user):
                subject = f"Your jobs left GPUs unused for {amount(hours)} GPU-hours {self._week}"
                text = self._to_user(user, grouped, causes.paragraphs(own))
                self.to_users[user] = Message(f"user {user}", address, subject, text)
            else:
                self._without_address.append(user)

    def preview(self) -> list[Message]:
        """Every letter, with none sent."""
        planned = {user: Delivery("to be sent", letter.address) for user, letter in self.to_users.items()}
        return [*self.to_users.values(), *self.to_admins(planned)]

    def to_admins(self, deliveries: Mapping[str, Delivery]) -> list[Message]:
        """`deliveries` are by user."""
        report = self._report
        if report is None:
            parts = [paragraph(self._instead_of_report)]
        else:
            parts = [
                paragraph(f"In the week from {self._when}, jobs held {_held(report['total'])}"),
                *map(paragraph, (capacity_sentence(report["capacity"]), *report["notes"])),
                *self._users(report["rows"], {**dict.fromkeys(self._without_address, _NO_ADDRESS), **deliveries}),
                "To see these figures, with every user and the week before:",
                f"    {self._commands.report()}",
            ]
        text = joined(*parts, paragraph(f"Source: {self._source_name}"))
        return _to_admins(self._site, _SUMMARY, f"GPU use {self._week}", text)

    def _users(self, rows: list[Row], deliveries: Mapping[str, Delivery]) -> Iterator[str]:
        if not (rows := [row for row in rows if row["dormant_hours"]]):
            return
        cut = f" ({_MOST_LINES} of {len(rows):,})" if len(rows) > _MOST_LINES else ""
        yield f"The users with the most dormant hours{cut}, and their letters:"
        yield bullets(self._user_line(row, deliveries) for row in rows[:_MOST_LINES])
        unreached = {user for user, delivery in deliveries.items() if delivery.needs_attention}
        if others := [row for row in rows[_MOST_LINES:] if row["user"] in unreached]:
            yield "The other users whose letters did not go out:"
            yield bullets(self._user_line(row, deliveries) for row in others)
        results = [delivery.result for delivery in deliveries.values()]
        counts = "; ".join(f"{result}: {results.count(result):,}" for result in sorted(set(results)))
        retry = " The next run tries the failed ones again." if unreached - set(self._without_address) else ""
        yield paragraph(
            f"A user gets a letter at {self._site.digest_dormant_hours:g} dormant GPU-hours. "
            + (f"Letters due: {len(results):,} ({counts}).{retry}" if results else "None was due.")
        )

    def _user_line(self, row: Row, deliveries: Mapping[str, Delivery]) -> str:
        user, hours = row["user"], row["dormant_hours"]
        is_excused = hours >= self._site.digest_dormant_hours and user in self._partly_left_out
        no_letter = "none due (exempt jobs, or GPUs known only from the environment)" if is_excused else "none due"
        outcome = deliveries.get(user, no_letter)
        return f"{label(user)}: {amount(hours)} of {amount(row['allocated_hours'])} GPU-hours; {outcome}"

    def _to_user(self, user: str, grouped: GroupedTotals, causes: list[str]) -> str:
        total = grouped.total()
        jobs = [(names, totals) for names, totals in grouped.worst_jobs() if wasted.wasted_seconds(totals)]
        lines = [self._job_line(names, totals) for names, totals in jobs]
        if (rest := total.dormant - sum(totals.dormant for _, totals in jobs)) >= 1:
            lines.append(f"Your other jobs: {amount(rest / 3600)} GPU-hours dormant")
        left_out = " This leaves out exempt jobs, and GPUs that were not proven to be yours."
        commands = next((self._commands.for_job(names) for names, _ in jobs if names["jobid"]), [])
        return joined(
            f"Hello {label(user)},",
            paragraph(
                f"In the week from {self._when}, your jobs held {amount(total.held / 3600)} GPU-hours. Of those, "
                f"{amount(total.dormant / 3600)} were dormant: the GPU was yours, and had long run nothing."
                + (left_out if user in self._partly_left_out else "")
            ),
            bullets(lines),
            *causes,
            *map(paragraph, self._notes_for_users()),
            paragraph(
                "Others may be waiting for these GPUs. It helps to end a job when its work is done, and to ask only "
                "for the GPUs that it uses."
                + (" To see when a job was idle, and what to ask for next time:" if commands else "")
            ),
            "\n".join(f"    {command}" for command in commands),
            paragraph("This is an automatic notice. If the idle time is intended, tell the cluster's admins."),
        )

    def _notes_for_users(self) -> Iterator[str]:
        if self._report and self._report["simulated"]:
            yield _SIMULATED
        if self._report and (share := self._report["capacity"]["observed_share"]) < _WELL_OBSERVED:
            yield f"Only {percent(share)} of the cluster's week was observed, so your hours may have been more."

    def _job_line(self, names: Mapping[str, str], totals: Totals) -> str:
        where = f" on {label(names['cluster'])}" if names["cluster"] and self._cluster is None else ""
        hours = f"{amount(totals.dormant / 3600)} of {amount(totals.held / 3600)} GPU-hours dormant"
        if not names["jobid"]:
            return f"Jobs{where} that came and went between scrapes: {hours}"
        return (
            f"Job {label(names['job'])}{where} ({label(names['app']) or 'no application'}): {hours}; "
            f"that week it used {totals.gpus_used} of {totals.gpus_allocated} GPUs"
        )


def messages(history: History, site: SiteSettings, clock: Clock, period: Period) -> Iterator[Message]:
    yield from Digest(history, site, clock, period).preview()


def notices(problem: Problem, site: SiteSettings, clock: Clock, week: Period, source: SourceFlags) -> list[Message]:
    """Tells the admins of a week without figures. It does not count as that week's digest, which may yet follow."""
    text = joined(
        paragraph(f"There are no figures for the week from {clock.describe(week)}, so this run mailed no user:"),
        bullets([str(problem)]),
        paragraph("This does not mean that the GPUs were free. The digest follows if a later run finds the data."),
        "To check:",
        f"    {Commands(source, clock, week).report()}",
    )
    return _to_admins(site, _NOTICE, f"No data on GPU use {_title(source, clock, week)}", text)


def _nobody_held(history: History, clock: Clock, week: Period) -> str:
    """That is news only as far as the GPUs were observed."""
    capacity = history.capacity(week, 1)
    observed = sum(seconds for state, seconds in capacity.steps[0].items() if state != "unknown")
    if not observed:
        raise Problem(f"there is no reading of any GPU in {history.name} from {clock.describe(week)}")
    share = min(1.0, observed / len(capacity.cards) / week.seconds)
    return (
        f"In the week from {clock.describe(week)}, no job was seen to hold a GPU. The {len(capacity.cards):,} "
        f"GPUs were observed for {share:.1%} of it. {_SIMULATED if capacity.simulated else ''}"
    )


def _held(total: Row) -> str:
    """Each share is of all the held time, and the hours keep their decimals, so that both add up."""
    states = [state for state in ("busy", "idle", "unmeasured") if state != "unmeasured" or total["unmeasured_hours"]]
    hours = [total[f"{state}_hours"] for state in states]
    parts = [f"{h:,.2f} {state} ({p}%)" for state, h, p in zip(states, hours, _percentages(hours), strict=True)]
    text = f"{total['allocated_hours']:,.2f} GPU-hours: {', '.join(parts[:-1])} and {parts[-1]}."
    if total["efficiency"] is None:
        return f"{text} Nothing is known of their efficiency or their dormant time."
    text += f" Of the idle hours, {total['dormant_hours']:,.2f} were dormant."
    if total["unmeasured_hours"]:
        text += f" Efficiency, which counts only the measured hours, was {percent(total['efficiency'])}."
    return text


def _percentages(parts: list[float]) -> list[int]:
    """Rounded so that they add up to 100."""
    exact = [100 * part / sum(parts) for part in parts]
    rounded = [int(share) for share in exact]
    for index in sorted(range(len(parts)), key=lambda index: rounded[index] - exact[index])[: 100 - sum(rounded)]:
        rounded[index] += 1
    return rounded


def _title(source: SourceFlags, clock: Clock, week: Period) -> str:
    where = f"on {label(source.cluster)} " if source.cluster else ""
    return f"{where}in the week from {clock.local(week.since):%Y-%m-%d}"


def _to_admins(site: SiteSettings, kind: str, subject: str, text: str) -> list[Message]:
    return [Message(f"{kind} {address}", address, subject, text) for address in distinct(site.admin_addresses)]
