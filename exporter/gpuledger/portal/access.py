"""Who asks, and what history they get. No route reaches the database in any other way."""

import time
from typing import Annotated

from fastapi import Depends, HTTPException, Request, status
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from gpuledger.hub import tokens
from gpuledger.hub.billing.bills import Bills, Terms
from gpuledger.hub.database import Database
from gpuledger.hub.history import HubHistory
from gpuledger.settings.site import SiteSettings

_BEARER = HTTPBearer(auto_error=False, description="A token from `gpuledger hub token USER --admin`")


class View:
    """What one caller may see."""

    def __init__(self, database: Database, site: SiteSettings, user: str) -> None:
        self._database, self.site, self.user = database, site, user

    def bills(self, terms: Terms | None = None) -> Bills:
        return Bills(self._database, self.site.retired_nodes, terms or Terms.of(self.site), time.time())

    def history(self, cluster: str | None) -> HubHistory:
        return HubHistory(self._database, cluster, self.site.retired_nodes)


def _view(request: Request, given: Annotated[HTTPAuthorizationCredentials | None, Depends(_BEARER)]) -> View:
    database, site = request.app.state.database, request.app.state.site
    if not (caller := given and tokens.caller_of(database, given.credentials)):
        detail = "it does not know this token" if given else "it wants a token"
        raise HTTPException(status.HTTP_401_UNAUTHORIZED, detail, {"WWW-Authenticate": "Bearer"})
    if not caller.is_admin:
        raise HTTPException(status.HTTP_403_FORBIDDEN, "only admins are served: make the token with --admin")
    return View(database, site, caller.user)


Viewer = Annotated[View, Depends(_view)]
