"""The calls of a History, for commands with --hub. Scripts should use the other routes."""

import json
import time
from collections.abc import Generator
from contextlib import closing, suppress
from itertools import chain, islice
from tempfile import SpooledTemporaryFile
from typing import Annotated, Literal

from fastapi import APIRouter, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import AfterValidator, BaseModel, Field

from gpuledger.analysis import visibility_notes
from gpuledger.analysis.bills.draft import MONTH
from gpuledger.analysis.prices import Tariff
from gpuledger.common.errors import Problem, UsageError
from gpuledger.history import hub_calls
from gpuledger.hub.billing.bills import Refused, Terms
from gpuledger.hub.timed_database import TooLarge
from gpuledger.inputs.times import Period
from gpuledger.portal import answers
from gpuledger.portal.access import Viewer

router = APIRouter(prefix=hub_calls.PATH, tags=["for the commands"], responses=answers.FAILURES)
_OTHER_PRICES = (
    "The prices in this command's site.yml are not those that the hub bills by. "
    "If you have changed them, restart the hub."
)
_RECORDS_IN_A_LINE = 1000
_MOST_LINES, _MOST_STEPS = 500, 100
"""For a caller who is no admin."""
_KEPT_IN_MEMORY = 1 << 20
_LINES = "application/x-ndjson"
_Time = Annotated[float, Field(ge=-1e10, le=1e10, strict=True)]
_Period = Annotated[tuple[_Time, _Time], AfterValidator(Period._make)]
_Field = Literal["jobid", "array_id", "user", "account", "partition", "app", "model", "node", "cluster"]
_EntrysField = Literal["jobid", "job", "user", "account", "partition", "cluster", "action"]


class Question(BaseModel):
    """Each call reads the arguments that it has."""

    cluster: str | None = None
    period: _Period = Period(0, 0)
    life: _Period = Period(0, 0)
    filters: dict[_Field, Annotated[list[str], Field(max_length=10_000)]] = {}
    partitions: list[str] = Field([], max_length=10_000)
    nodes: list[str] = Field([], max_length=20_000)
    field: _Field = "user"
    steps: int = Field(1, ge=1, le=1000, strict=True)
    keep_jobs: int = Field(0, ge=0, strict=True)
    job_id: str = ""
    jobid: str = ""
    jobids: list[str] | None = Field(None, max_length=hub_calls.MOST_IDS)
    some_jobids: list[str] = Field([], max_length=hub_calls.MOST_JOBS_IN_DETAIL)
    of_entries: dict[_EntrysField, Annotated[list[str], Field(max_length=10_000)]] = {}
    with_evidence: bool = Field(False, strict=True)
    queued_in: list[str] | None = Field(None, max_length=10_000)


class GivenTariff(BaseModel, strict=True):
    prices: list[dict[str, str]]
    currency: str = Field(max_length=100)
    charge_faulty_gpus: bool
    unscheduled_nodes: list[str]


class BillQuestion(BaseModel, strict=True):
    """The terms count only where the hub's own site.yml has none."""

    month: str = Field(pattern=f"^{MONTH}$")
    close: bool = False
    accept_incomplete: bool = False
    accounts: list[str] | None = None
    cluster: str | None = None
    tariff: GivenTariff | None = None
    tolerance: float | None = Field(None, ge=0, allow_inf_nan=False)
    timezone: str | None = None


@router.post("/settings")
def settings(view: Viewer) -> Response:
    """Those of the hub's site.yml that a command takes over, if its own has none."""
    site, prices = view.site, [price.as_plain() for price in view.site.prices]
    if not view.is_admin and any("account" in price for price in prices):
        own = view.history().names("account", Period(0, time.time()))
        prices = list(map(dict, visibility_notes.prices_for(prices, {*own, *view.accounts})))
    found = {name: getattr(site, name) for name in ("timezone", *hub_calls.OF_PRICES)} | {"prices": prices}
    return Response(json.dumps(found), media_type="application/json")


@router.post("/bill")
def bill(asked: BillQuestion, view: Viewer, request: Request) -> Response:
    if asked.close and (asked.accounts is not None or asked.cluster is not None):
        raise UsageError("a month is closed for all accounts and clusters at once")
    view.history(asked.cluster)  # which refuses an unknown one
    terms, given = Terms.of(view.site), asked.tariff and Tariff.from_plain(asked.tariff.model_dump())
    if given and not terms.tariff.prices:
        terms = terms._replace(tariff=given, tolerance=terms.tolerance if asked.tolerance is None else asked.tolerance)
    has_terms = given or asked.tolerance is not None or asked.timezone
    bills = view.bills(terms._replace(timezone=terms.timezone or asked.timezone or "") if has_terms else None)
    differs = given and given.prices != terms.tariff.prices and asked.month not in bills.closed_months()
    if differs and asked.close:
        raise Refused(f"{asked.month} is not closed. {_OTHER_PRICES}")
    found = bills.close(asked.month, view.user, asked.accept_incomplete) if asked.close else bills.of(asked.month)
    if differs:
        found.heading["warnings"].append(_OTHER_PRICES)
    if asked.close:
        with suppress(Problem):  # the month is closed all the same, and the next round reports the failure
            request.app.state.background.copy_closed_months()
    return Response(json.dumps(bills.document(found, asked.accounts, asked.cluster)), media_type="application/json")


def _add_stream(call: str) -> None:
    @router.post(f"/{call}", name=call, response_class=Response, responses={200: {"content": {_LINES: {}}}})
    def answer(question: Question, view: Viewer) -> Response:
        lines = _lines(getattr(view.history(question.cluster), call)(question.period, question.filters))
        if not view.is_admin:
            lines = _from_a_file(lines)
        first = next(lines)  # so that a query that fails is answered with an error
        return StreamingResponse(chain([first], lines), media_type=_LINES)


def _from_a_file(lines: Generator[str, None, None]) -> Generator[str, None, None]:
    """All are read before the first is sent, so that a slow reader holds no connection to the database."""
    with SpooledTemporaryFile(_KEPT_IN_MEMORY, "w+") as file:
        with closing(lines):
            for count, line in enumerate(lines):
                if count > _MOST_LINES:
                    raise TooLarge(f"that is over {_MOST_LINES * _RECORDS_IN_A_LINE:,} records: give a later --since")
                file.write(line)
        file.seek(0)
        yield from file


def _lines(records: Generator[object, None, None]) -> Generator[str, None, None]:
    with closing(records):
        while lot := list(islice(records, _RECORDS_IN_A_LINE)):
            yield f"{json.dumps(lot)}\n"
    yield f"{json.dumps(hub_calls.END)}\n"


def _add_route(call: str, *arguments: str) -> None:
    @router.post(f"/{call}", name=call)
    def answer(question: Question, view: Viewer) -> Response:
        if question.steps > _MOST_STEPS and not view.is_admin:
            raise TooLarge(f"`steps` must be at most {_MOST_STEPS}")
        result = getattr(view.history(question.cluster), call)(*(getattr(question, name) for name in arguments))
        return Response(json.dumps(result, default=hub_calls.plain), media_type="application/json")


_add_stream("uses")
_add_stream("host_totals")
_add_route("totals", "period", "filters", "keep_jobs")
_add_route("names", "field", "period")
_add_route("trend", "period", "steps", "filters")
_add_route("nodes_of", "partitions", "period")
_add_route("missing", "period")
_add_route("job", "job_id", "period")
_add_route("stretches", "some_jobids", "period")
_add_route("policy_record", "period", "of_entries", "with_evidence")
_add_route("faults", "period")
_add_route("scheduled", "period", "jobids")
_add_route("scheduler_view", "period", "queued_in")
_add_route("hosts", "jobid", "life")
_add_route("capacity", "period", "steps")
_add_route("node_totals", "period", "nodes")
_add_route("devices", "period")
_add_route("seats")
_add_route("visible")
