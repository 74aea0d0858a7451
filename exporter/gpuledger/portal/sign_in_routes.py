"""How a command gets a token, and a link for a browser."""

from fastapi import APIRouter, Request
from fastapi.concurrency import run_in_threadpool

from gpuledger.history import munge
from gpuledger.history.hub_session import LINKS_PATH, SIGN_IN_PATH
from gpuledger.hub import tokens
from gpuledger.hub.billing.limited import Forbidden
from gpuledger.ledger.accounts import SECOND
from gpuledger.portal import answers, callers, munge_check
from gpuledger.portal.access import Admitted, access_of, wait_for_turn
from gpuledger.portal.browser_routes import link_to

router = APIRouter(responses=answers.FAILURES, tags=["signing in"])


@router.post(
    SIGN_IN_PATH,
    summary="A token for some minutes, in exchange for a MUNGE credential",
    description="It takes the header `Authorization: Munge CREDENTIAL`.",
)
async def sign_in(request: Request) -> answers.NewToken:
    access = access_of(request)
    if not access.settings.munge_names:
        raise callers.unknown("it does not take MUNGE")
    scheme, _, text = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() != munge.SCHEME.lower():
        raise munge_check.refusal("it wants a MUNGE credential")
    async with access.limits.strangers:
        user, content = await run_in_threadpool(munge_check.decoded, text.strip(), access.settings.munge_names)
    await wait_for_turn(request, callers.Identity(tokens.Caller(user)))
    if not (token := await run_in_threadpool(tokens.exchange, access.database, user, content)):
        raise munge_check.refusal(munge_check.USED)
    return answers.NewToken(token=token, expires_in_seconds=tokens.LIFETIMES[tokens.COMMAND] // SECOND)


@router.post(LINKS_PATH, summary="A link that signs one browser in")
def new_link(identity: Admitted, request: Request) -> answers.NewLink:
    if not (token := identity.token) or identity.session:
        raise Forbidden("a browser cannot make a link, or its session would never end: run `gpuledger login`")
    parent = token.digest if token.kind == tokens.SCRIPT else ""
    link = tokens.issue(access_of(request).database, token.caller, tokens.LINK, parent=parent)
    return answers.NewLink(path=link_to(link), expires_in_seconds=tokens.LIFETIMES[tokens.LINK] // SECOND)
