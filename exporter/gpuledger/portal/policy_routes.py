"""The policy, for the commands and for scripts."""

from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import BaseModel, ConfigDict, Field

from gpuledger.history.hub_calls import KEEP_PATH, POLICY_PATH
from gpuledger.portal import answers
from gpuledger.portal.access import Viewer
from gpuledger.portal.api_routes import InPeriod

router = APIRouter(responses=answers.FAILURES, tags=["the policy"])
_Names = Annotated[list[Annotated[str, Field(max_length=256)]], Field(max_length=200)]


class LogFlags(InPeriod):
    user: _Names | None = None
    account: _Names | None = None
    partition: _Names | None = None
    job: _Names | None = None


class Keep(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    job: str = Field(max_length=256)
    seconds: float | None = Field(None, ge=1, le=366 * 86400, description="From now. By default two hours, if allowed")
    cluster: str | None = Field(None, max_length=256)


class Pause(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    reason: str = Field("", max_length=500)


@router.get(f"{POLICY_PATH}/log", summary="The JSON of `gpuledger policy log`", response_model=answers.PolicyLog)
def log(flags: Annotated[LogFlags, Query()], view: Viewer) -> dict[str, Any]:
    return view.books(flags.cluster, flags.timezone).policy_log(**flags.model_dump(exclude={"timezone", "cluster"}))


@router.post(KEEP_PATH, summary="Leave one of the caller's jobs alone for a while", response_model=answers.KeptJobs)
def keep(asked: Keep, view: Viewer) -> dict[str, Any]:
    return view.keep(asked.job, asked.cluster, asked.seconds)


@router.post(f"{POLICY_PATH}/pause", summary="Stop all warnings and actions", response_model=answers.PolicyState)
def pause(asked: Pause, view: Viewer) -> dict[str, Any]:
    return view.pause_policy(asked.reason)


@router.post(f"{POLICY_PATH}/resume", summary="Go on after a pause", response_model=answers.PolicyState)
def resume(view: Viewer) -> dict[str, Any]:
    return view.resume_policy()
