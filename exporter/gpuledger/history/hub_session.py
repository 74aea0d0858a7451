"""Requests to a hub. They sign in by MUNGE where there is no token, and wait when the hub asks for that."""

import re
import time
from collections.abc import Callable
from typing import Any

import requests

from gpuledger.common.errors import Problem
from gpuledger.history import munge
from gpuledger.history.client import Client
from gpuledger.settings.site import SiteSettings

SIGN_IN_PATH, LINKS_PATH = "/api/v1/sign-in", "/api/v1/links"
_LONGEST_WAIT_SECONDS, _MOST_TRIES, _MOST_CHALLENGES = 15, 8, 4
_ADVICE = "give --hub.token-file, with one from `gpuledger hub token`"


class HubSession:
    def __init__(self, url: str, site: SiteSettings) -> None:
        files = {
            f"prometheus_{name}_file": getattr(site, f"hub_{name}_file") for name in ("token", "ca", "cert", "key")
        }
        self._client, self._has_own_token = Client(url, SiteSettings(**files)), bool(site.hub_token_file)
        self.name = self._client.name

    def post(self, path: str, document: object) -> requests.Response:
        """The answer, whose body is still to be read. A refusal raises Problem."""
        return self._signed_in(lambda: self._client.post(path, document))

    def get(self, path: str) -> requests.Response:
        return self._signed_in(lambda: self._client.request("GET", path))

    def _signed_in(self, ask: Callable[[], requests.Response]) -> requests.Response:
        reply = self._patiently(ask)
        if reply.status_code == requests.codes.unauthorized and not self._has_own_token:
            reply.close()
            self._sign_in()  # also when the last token has expired, as under a `top` that is left open
            reply = self._patiently(ask)
        if not reply.ok:
            raise Problem(f"{self.name}: {self.field(reply, 'detail')!s:.1500}")
        return reply

    def field(self, reply: requests.Response, name: str) -> Any:
        try:
            with reply:
                return reply.json()[name]
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise self.no_hub(reply) from error

    def no_hub(self, reply: requests.Response) -> Problem:
        return Problem(f"{self.name} does not answer as a hub does (HTTP {reply.status_code})")

    def _patiently(self, ask: Callable[[], requests.Response]) -> requests.Response:
        for _ in range(_MOST_TRIES - 1):
            reply = ask()
            wait = re.fullmatch("[0-9]{1,6}", reply.headers.get("Retry-After", ""))
            if (
                reply.status_code != requests.codes.too_many_requests
                or not wait
                or int(wait[0]) > _LONGEST_WAIT_SECONDS
            ):
                return reply
            reply.close()
            time.sleep(int(wait[0]))
        return ask()

    def _sign_in(self) -> None:
        """The hub tells its uid. Hubs that share one URL can each have another."""
        if not munge.is_installed():
            raise Problem(f"{self.name} wants a token, and this machine has no MUNGE: {_ADVICE}")
        reply, tried = self._client.post(SIGN_IN_PATH, None), None
        for _ in range(_MOST_CHALLENGES):
            uid = re.search(rf"{munge.SCHEME} uid=([0-9]{{1,10}})", reply.headers.get("WWW-Authenticate", ""))
            if not uid or uid[1] == tried:
                break
            reply.close()
            self._client.authorize(munge.SCHEME, munge.credential(self.name, int(tried := uid[1])))
            reply = self._client.post(SIGN_IN_PATH, None)
        if not reply.ok:
            detail = f"{self.field(reply, 'detail')!s:.500}"
            raise Problem(f"{self.name}: {detail}" if tried else f"{self.name} wants a token, as {detail}: {_ADVICE}")
        self._client.authorize("Bearer", str(self.field(reply, "token")))
