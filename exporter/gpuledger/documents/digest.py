"""The weekly mail: to each user above the threshold their own jobs, and to the admins the summary."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from gpuledger.analysis import coverage, missing_nodes, report_notes
from gpuledger.analysis.report import ReportBuilder, ReportQuery, Row
from gpuledger.common.errors import Problem
from gpuledger.common.text import counted, label, listed
from gpuledger.common.units import amount, percent, percents, share_at_least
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
_SUMMARY, _NOTICE = "admin", "notice"
_MEANINGS = {
    "dormant": "dormant: the GPU was yours, and had long run nothing.",
    "stuck": "probably stuck: the GPU was busy, but had long drawn little power and moved no memory.",
}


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
        self._source_name, self._site = history.name, site
        self._commands = Commands(source, clock, week, site.hub_url)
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
        self._instead_of_report = "" if held else _nobody_held(history, site, clock, week)
        self.to_users: dict[str, Message] = {}
        self._without_address = []
        for user, own in uses.items():
            grouped = GroupedTotals(own, keep_jobs=_MOST_LINES)
            hours = wasted.wasted_seconds(grouped.total()) / 3600
            if not hours or hours < site.digest_dormant_hours:
                continue
            if address := site.address_of(user):
                subject = f"Your jobs {_what_they_did(grouped.total())} for {amount(hours)} GPU-hours {self._week}"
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
                "\n".join(f"    {line}" for line in (self._commands.report(), *self._commands.links("cluster"))),
            ]
        text = joined(*parts, paragraph(f"Source: {self._source_name}"))
        return _to_admins(self._site, _SUMMARY, f"GPU use {self._week}", text)

    def _users(self, rows: list[Row], deliveries: Mapping[str, Delivery]) -> Iterator[str]:
        if not (rows := [row for row in rows if row["wasted_hours"]]):
            return
        cut = f" ({_MOST_LINES} of {len(rows):,})" if len(rows) > _MOST_LINES else ""
        kind = "dormant or stuck" if any(row["stuck_hours"] for row in rows) else "dormant"
        yield f"The users with the most {kind} hours{cut}, and their letters:"
        yield bullets(self._user_line(row, deliveries) for row in rows[:_MOST_LINES])
        unreached = {user for user, delivery in deliveries.items() if delivery.needs_attention}
        if others := [row for row in rows[_MOST_LINES:] if row["user"] in unreached]:
            yield "The other users whose letters did not go out:"
            yield bullets(self._user_line(row, deliveries) for row in others)
        results = [delivery.result for delivery in deliveries.values()]
        counts = "; ".join(f"{result}: {results.count(result):,}" for result in sorted(set(results)))
        retry = " The next run tries the failed ones again." if unreached - set(self._without_address) else ""
        yield paragraph(
            f"A user gets a letter at {self._site.digest_dormant_hours:g} {kind} GPU-hours. "
            + (f"Letters due: {len(results):,} ({counts}).{retry}" if results else "None was due.")
        )

    def _user_line(self, row: Row, deliveries: Mapping[str, Delivery]) -> str:
        user, hours = row["user"], row["wasted_hours"]
        is_excused = hours >= self._site.digest_dormant_hours and user in self._partly_left_out
        no_letter = "none due (exempt jobs, or GPUs known only from the environment)" if is_excused else "none due"
        outcome = deliveries.get(user, no_letter)
        stuck = f" ({amount(row['stuck_hours'])} stuck)" if row["stuck_hours"] else ""
        return f"{label(user)}: {amount(hours)} of {amount(row['allocated_hours'])} GPU-hours{stuck}; {outcome}"

    def _to_user(self, user: str, grouped: GroupedTotals, causes: list[str]) -> str:
        total = grouped.total()
        jobs = [(names, totals) for names, totals in grouped.worst_jobs() if wasted.wasted_seconds(totals)]
        lines = [self._job_line(names, totals) for names, totals in jobs]
        rest = Totals(
            dormant=round(total.dormant - sum(totals.dormant for _, totals in jobs)),
            stuck=round(total.stuck - sum(totals.stuck for _, totals in jobs)),
        )
        if wasted.wasted_seconds(rest):
            lines.append(f"Your other jobs: {_waste(rest, 'GPU-hours')}")
        left_out = " This leaves out exempt jobs, and GPUs that were not proven to be yours."
        commands = next((self._commands.for_job(names) for names, _ in jobs if names["jobid"]), [])
        return joined(
            f"Hello {label(user)},",
            paragraph(
                f"In the week from {self._when}, your jobs held {amount(total.held / 3600)} GPU-hours. Of those, "
                + " Another ".join(f"{amount(hours)} were {_MEANINGS[kind]}" for kind, hours in _parts(total).items())
                + (left_out if user in self._partly_left_out else "")
            ),
            bullets(lines),
            *causes,
            *map(paragraph, self._notes_for_users()),
            paragraph(
                "Others may be waiting for these GPUs. It helps to end a job when its work is done, and to ask only "
                "for the GPUs that it uses."
                + (" A job whose output has stopped may be waiting for a rank that has died." if total.stuck else "")
                + (" To see when a job was idle, and what to ask for next time:" if commands else "")
            ),
            "\n".join(f"    {command}" for command in commands),
            paragraph(
                "This is an automatic notice. If the idle time is intended, "
                + ("or a job that looks stuck was at work, " if total.stuck else "")
                + "tell the cluster's admins."
            ),
        )

    def _notes_for_users(self) -> Iterator[str]:
        if self._report and self._report["simulated"]:
            yield report_notes.SIMULATED
        if self._report and (share := self._report["capacity"]["observed_share"]) < coverage.WELL_OBSERVED:
            yield f"Only {percent(share)} of the cluster's week was observed, so your hours may have been more."

    def _job_line(self, names: Mapping[str, str], totals: Totals) -> str:
        where = f" on {label(names['cluster'])}" if names["cluster"] and self._cluster is None else ""
        hours = _waste(totals, f"of {amount(totals.held / 3600)} GPU-hours")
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


def _nobody_held(history: History, site: SiteSettings, clock: Clock, week: Period) -> str:
    """That is news only as far as the GPUs were observed."""
    capacity = history.capacity(week, 1)
    gpus = coverage.of(capacity, week, site.retired_nodes)
    if not gpus.observed_share:
        raise Problem(f"there is no reading of any GPU in {history.name} from {clock.describe(week)}")
    news = (
        f"In the week from {clock.describe(week)}, no job was seen to hold a GPU. The {counted(gpus.gpus, 'GPU')} "
        f"{'was' if gpus.gpus == 1 else 'were'} observed for {share_at_least(gpus.observed_share)} of it."
    )
    missing = missing_nodes.sentences([node._asdict() for node in history.missing(week) or ()])
    simulated = [report_notes.SIMULATED] * capacity.simulated
    return " ".join([news, *report_notes.on_coverage(gpus, clock), *missing, *simulated])


def _held(total: Row) -> str:
    """Each share is of all the held time, and the hours keep their decimals, so that both add up."""
    states = [state for state in ("busy", "idle", "unmeasured") if state != "unmeasured" or total["unmeasured_hours"]]
    hours = {state: total[f"{state}_hours"] for state in states}
    parts = [f"{hours[state]:,.2f} {state} ({share})" for state, share in percents(hours).items()]
    text = f"{total['allocated_hours']:,.2f} GPU-hours: {listed(parts)}."
    if total["efficiency"] is None:
        return f"{text} Nothing is known of their efficiency or their dormant time."
    text += f" Of the idle hours, {total['dormant_hours']:,.2f} were dormant."
    if total["stuck_hours"]:
        text += f" Of the busy hours, {total['stuck_hours']:,.2f} were probably stuck."
    caveats = {"unmeasured": "counts only the measured hours", "stuck": "does not count stuck hours as work"}
    if told := [caveat for state, caveat in caveats.items() if total[f"{state}_hours"]]:
        text += f" Efficiency, which {listed(told)}, was {percent(total['efficiency'])}."
    return text


def _parts(totals: Totals) -> dict[str, float]:
    """The hours of each kind of waste that there was."""
    return {kind: seconds / 3600 for kind in _MEANINGS if (seconds := getattr(totals, kind))}


def _waste(totals: Totals, unit: str) -> str:
    parts = enumerate(_parts(totals).items())
    return " and ".join(f"{amount(hours)} {kind if later else f'{unit} {kind}'}" for later, (kind, hours) in parts)


def _what_they_did(totals: Totals) -> str:
    if not totals.stuck:
        return "left GPUs unused"
    return "left GPUs unused or stuck" if totals.dormant else "were probably stuck"


def _title(source: SourceFlags, clock: Clock, week: Period) -> str:
    where = f"on {label(source.cluster)} " if source.cluster else ""
    return f"{where}in the week from {clock.local(week.since):%Y-%m-%d}"


def _to_admins(site: SiteSettings, kind: str, subject: str, text: str) -> list[Message]:
    return [Message(f"{kind} {address}", address, subject, text) for address in distinct(site.admin_addresses)]
