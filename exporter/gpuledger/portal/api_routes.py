"""The documents of the commands, for scripts."""

from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import BaseModel, ConfigDict

from gpuledger.analysis.bills.draft import month_named
from gpuledger.api import Connection
from gpuledger.hub import node_list
from gpuledger.inputs.times import Clock
from gpuledger.portal.access import Viewer

router = APIRouter(prefix="/api/v1")


class ReportFlags(BaseModel):
    model_config = ConfigDict(extra="forbid")

    by: str = "user"
    since: str | None = None
    until: str = "now"
    compare: bool = False
    split: str | None = None
    limit: int | None = None
    timezone: str | None = None
    cluster: str | None = None
    user: list[str] | None = None
    account: list[str] | None = None
    partition: list[str] | None = None
    app: list[str] | None = None
    model: list[str] | None = None
    node: list[str] | None = None


@router.get("/report", summary="The JSON of `gpuledger report`")
def report(flags: Annotated[ReportFlags, Query()], view: Viewer) -> dict[str, Any]:
    books = Connection(lambda: view.history(flags.cluster), view.site, flags.timezone)
    return books.report(**flags.model_dump(exclude={"timezone", "cluster"}))


@router.get("/bill", summary="The JSON of `gpuledger bill`")
def bill(
    view: Viewer, month: str | None = None, account: Annotated[list[str] | None, Query()] = None
) -> dict[str, Any]:
    bills = view.bills()
    return bills.document(bills.of(month_named(month, Clock.in_zone(view.site.timezone or None))), account)


@router.get("/nodes", summary="Each node, and how fresh its records are")
def nodes(view: Viewer, cluster: str | None = None) -> dict[str, Any]:
    return node_list.document(view.history(cluster).nodes(), Clock.in_zone(view.site.timezone or None))
