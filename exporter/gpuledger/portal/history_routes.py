"""The calls of a History, for commands with --hub. Scripts should use the other routes."""

import json
from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import chain, islice
from typing import Annotated, Literal

from fastapi import APIRouter, Response
from fastapi.responses import StreamingResponse
from pydantic import AfterValidator, BaseModel, Field

from gpuledger.history import hub_calls
from gpuledger.inputs.times import Period
from gpuledger.portal.access import Viewer

router = APIRouter(prefix=hub_calls.PATH, tags=["for the commands"])
_RECORDS_IN_A_LINE = 1000
_Time = Annotated[float, Field(ge=-1e10, le=1e10)]
_Period = Annotated[tuple[_Time, _Time], AfterValidator(Period._make)]
_Field = Literal["jobid", "array_id", "user", "account", "partition", "app", "model", "node", "cluster"]


class Question(BaseModel):
    """Each call reads the arguments that it has."""

    cluster: str | None = None
    period: _Period = Period(0, 0)
    life: _Period = Period(0, 0)
    filters: dict[_Field, Annotated[list[str], Field(max_length=10_000)]] = {}
    partitions: list[str] = Field([], max_length=10_000)
    nodes: set[str] = set()
    field: _Field = "user"
    steps: int = Field(1, ge=1, le=1000)
    keep_jobs: int = Field(0, ge=0)
    job_id: str = ""
    jobid: str = ""


def _add_stream(call: str) -> None:
    @router.post(f"/{call}", name=call)
    def answer(question: Question, view: Viewer) -> Response:
        lines = _lines(getattr(view.history(question.cluster), call)(question.period, question.filters))
        first = next(lines)  # so that a query that fails is answered with an error
        return StreamingResponse(chain([first], lines), media_type="application/x-ndjson")


def _lines(records: Generator[object, None, None]) -> Iterator[str]:
    with closing(records):
        while lot := list(islice(records, _RECORDS_IN_A_LINE)):
            yield f"{json.dumps(lot)}\n"
    yield f"{json.dumps(hub_calls.END)}\n"


def _add_route(call: str, *arguments: str) -> None:
    @router.post(f"/{call}", name=call)
    def answer(question: Question, view: Viewer) -> Response:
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
_add_route("hosts", "jobid", "life")
_add_route("capacity", "period", "steps")
_add_route("node_totals", "period", "nodes")
_add_route("devices", "period")
_add_route("seats")
