"""Prometheus's HTTP API, and an exporter's own page."""

import os
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

import requests

from gpuledger.common.errors import Problem
from gpuledger.settings.site import SiteSettings
from gpuledger.settings.yaml_file import read_bytes

Labels = Mapping[str, str]
Series = frozenset[tuple[str, str]]
_CONNECT_SECONDS = 10


def _secret(path: str) -> bytes:
    return read_bytes(path).strip()


def first_error(error: BaseException) -> BaseException:
    while cause := error.__cause__ or error.__context__:
        error = cause
    return error


def root_cause(error: BaseException) -> str:
    error = first_error(error)
    if isinstance(error, ConnectionError) and error.errno:  # asyncio puts its own words in place of the cause
        return os.strerror(error.errno)
    return getattr(error, "strerror", None) or str(error)


class Client:
    def __init__(self, url: str, site: SiteSettings, patience: float = 180) -> None:
        self._timeouts = min(_CONNECT_SECONDS, patience), patience
        self._url = (url if "://" in url else f"http://{url}").rstrip("/")
        try:
            parts = urlsplit(self._url)
        except ValueError as error:
            raise Problem(f"that is no URL: {error}") from error
        self.name = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
        self._verify = site.prometheus_ca_file or True
        self._session = session = requests.Session()
        session.trust_env = parts.hostname not in ("localhost", "127.0.0.1", "::1")
        if site.prometheus_cert_file:
            session.cert = (site.prometheus_cert_file, site.prometheus_key_file or site.prometheus_cert_file)
        if site.prometheus_password_file:
            session.auth = (site.prometheus_user.encode(), _secret(site.prometheus_password_file))  # type: ignore[assignment]
        if site.prometheus_token_file:
            session.headers["Authorization"] = b"Bearer " + b"".join(_secret(site.prometheus_token_file).split())

    def get(self, path: str, **parameters: Any) -> requests.Response:
        reply = self.request("GET", path, params=parameters)
        if reply.status_code in (401, 403):
            raise Problem(f"{self.name} refuses the credentials, or wants some (HTTP {reply.status_code})")
        return reply

    def authorize(self, scheme: str, secret: str) -> None:
        self._session.headers["Authorization"] = f"{scheme} {secret}"

    def post(self, path: str, document: object) -> requests.Response:
        """Its body is still to be read."""
        return self.request("POST", path, json=document, stream=True)

    def request(self, method: str, path: str, **options: Any) -> requests.Response:
        try:
            return self._session.request(
                method, self._url + path, timeout=self._timeouts, verify=self._verify, **options
            )
        except (OSError, ValueError) as error:
            raise Problem(f"cannot reach {self.name}: {root_cause(error)}") from error

    def _result(self, path: str, **parameters: Any) -> list[Any]:
        reply = self.get(f"/api/v1/{path}", nocache=1, **parameters)
        try:
            answer = reply.json()
            if answer["status"] != "success":
                raise Problem(f"{self.name} could not answer: {answer['error']!r:.300}")
            if answer.get("warnings") or answer.get("isPartial"):
                cause = answer.get("warnings", "some storage did not answer")
                raise Problem(f"{self.name} gave only a partial answer: {cause!r:.300}")
            return list(answer["data"] or () if path.startswith(("label/", "series")) else answer["data"]["result"])
        except (ValueError, LookupError, TypeError) as error:
            raise Problem(f"{self.name} does not answer as Prometheus does (HTTP {reply.status_code})") from error

    def instant(self, query: str, at: float) -> list[tuple[Labels, float]]:
        return [(row["metric"], float(row["value"][1])) for row in self._result("query", query=query, time=f"{at:.3f}")]

    def label_values(self, label: str, selector: str, since: float, until: float) -> set[str]:
        """From the index alone, so it may have values from shortly before and after."""
        limits = {"match[]": selector, "start": f"{since:.3f}", "end": f"{until:.3f}"}
        return set(self._result(f"label/{label}/values", **limits))

    def series(self, selector: str, since: float, until: float) -> list[Labels]:
        """Also from the index alone."""
        return self._result("series", **{"match[]": selector, "start": f"{since:.3f}", "end": f"{until:.3f}"})

    def by_series(self, query: str, at: float) -> dict[Series, float]:
        return {series_of(labels): value for labels, value in self.instant(query, at)}

    def samples(self, query: str, **times: float) -> dict[Series, list[tuple[float, float]]]:
        """Of a range selector at a `time`, or of an expression from `start` to `end` by `step`."""
        rows = self._result("query" if "time" in times else "query_range", query=query, **times)
        return {series_of(row["metric"]): [(at, float(value)) for at, value in row["values"]] for row in rows}


def series_of(labels: Labels) -> Series:
    return frozenset(pair for pair in labels.items() if pair[0] != "__name__")


def pick(labels: Labels, *names: str) -> tuple[str, ...]:
    """With the target's own labels first, which tell nodes and clusters apart."""
    return tuple(labels.get(name, "") for name in ("cluster", "instance", *names))
