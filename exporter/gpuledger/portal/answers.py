"""The types of the API's answers. A command's document has more fields than are named here, and all are sent."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field


class Failure(BaseModel):
    detail: str = Field(description="One line. For a bad parameter, it names that")


_FAILURES = {
    400: "A parameter makes no sense",
    401: "The caller is not known",
    403: "Only an admin may do that, or the request came from another site's page",
    404: "There is nothing of that kind that the caller may see",
    409: "The ID names several jobs, the month cannot be closed, or the job cannot be kept",
    413: "The body is too large",
    422: "A parameter has the wrong form, or the question is too large",
    429: "The caller has had their share for now. Retry-After tells for how long",
    503: "The database or MUNGE fails, or a bill is still being made",
}
FAILURES: dict[int | str, dict[str, Any]] = {
    code: {"model": Failure, "description": text} for code, text in _FAILURES.items()
}


class _Open(BaseModel):
    model_config = ConfigDict(extra="allow")


class VisibleJobs(BaseModel):
    user: str
    accounts: list[str]


class MissingNode(BaseModel):
    node: str
    cluster: str
    gpus: int | None
    last_record: str | None
    cause: str


class _OfJobs(_Open):
    visible: VisibleJobs | None = Field(None, description="Whose jobs it covers. An admin's answer covers all")
    missing_nodes: list[MissingNode] = Field(description="Jobs on these may be missing")


class _Hours(_Open):
    allocated_hours: float
    busy_hours: float
    idle_hours: float
    unmeasured_hours: float
    dormant_hours: float
    stuck_hours: float
    wasted_hours: float
    efficiency: float | None


class ListedJob(_Hours):
    job: str = Field(description="As the scheduler shows it, such as 120_3")
    jobid: str = Field(description="The raw ID")
    user: str
    account: str
    partition: str
    app: str
    cluster: str
    since: str
    until: str
    running: bool
    gpus: int


class JobList(_OfJobs):
    since: str
    until: str
    rows: list[ListedJob]
    total: int = Field(description="The jobs on all pages")
    next_offset: int | None = Field(description="That of the next page, if there is one")


class Job(_OfJobs):
    job: str
    user: str
    rows: list[dict[str, Any]] = Field(description="One for each GPU")


class ReportRow(_Hours):
    jobs: int
    gpus_allocated: int
    gpus_used: int
    energy_kwh: float | None


class Report(_OfJobs):
    by: str
    since: str
    until: str
    simulated: bool
    filters: dict[str, list[str]]
    rows: list[ReportRow]
    rows_left_out: int
    total: ReportRow
    notes: list[str]


class BillSum(_Open):
    jobs: int
    gpu_hours: float
    amount: str = Field(description="A decimal number")


class BillRow(BillSum):
    account: str
    model: str


class Bill(_Open):
    month: str
    currency: str
    closed: bool
    rows: list[BillRow]
    total: BillSum
    lines: list[dict[str, Any]]
    notes: list[str]
    visible: VisibleJobs | None = None


class Node(_Open):
    node: str
    cluster: str
    target: str | None = Field(description="Only admins get it")
    state: Literal["fresh", "behind", "absent", "retired", "imported"]
    gpus: int | None
    last_record: str | None
    behind_seconds: float | None
    verified: bool
    cause: str


class NodeList(BaseModel):
    rows: list[Node]


class Me(BaseModel):
    user: str
    is_admin: bool
    accounts: list[str] = Field(description="Those that the caller leads")


class NewToken(BaseModel):
    token: str
    expires_in_seconds: int


class NewLink(BaseModel):
    path: str = Field(description="Below the hub's URL")
    expires_in_seconds: int


class PolicyState(BaseModel):
    mode: Literal["off", "observe", "warn", "cancel"]
    paused: str | None = Field(description="Why")
    trouble: str | None = Field(description="For admins: why nothing is carried out")


class Decision(_Open):
    job: str
    user: str
    action: str
    at: str
    result: str
    reason: str
    evidence: dict[str, Any] | None


class PolicyLog(_OfJobs, PolicyState):
    rows: list[Decision]
    pending: list[dict[str, Any]] = Field(description="The running jobs that are warned or kept")


class KeptJob(BaseModel):
    job: str
    user: str
    cluster: str
    kept_until: str
    left_seconds: float | None = Field(description="For how much longer its owner may keep it. Null for an admin")


class KeptJobs(BaseModel):
    rows: list[KeptJob]
