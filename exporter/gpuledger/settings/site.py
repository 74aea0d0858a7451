"""site.yml: a site's thresholds, addresses and prices. The daemon never reads it."""

import os
import re
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

from gpuledger.common.errors import Problem
from gpuledger.common.promql import literal
from gpuledger.inputs.spelling import zone_named
from gpuledger.inputs.times import Clock
from gpuledger.settings import yaml_file as read
from gpuledger.settings.addresses import NO_MAILBOX
from gpuledger.settings.config import Config
from gpuledger.settings.policy import PolicySettings, policy
from gpuledger.settings.prices import Price, prices

DEFAULT_PATH = "/etc/gpuledger/site.yml"
ANY_LOGIN = "*"
PLAIN_LOGIN = r"[A-Za-z_][A-Za-z0-9._-]*"
"""Only such a login is put into the address for `*`."""


class SiteSettings(NamedTuple):
    """alerts/site.yml explains each."""

    idle_after: float = 3600
    partly_idle_after: float = 2 * 3600
    stuck_after: float = Config().stuck_after
    stuck_power_ratio: float = Config().stuck_power_ratio
    stuck_memory_ratio: float = Config().stuck_memory_ratio
    low_efficiency_ratio: float = 0.25
    low_efficiency_hours: float = 50
    misuse_after: float = 600
    down_after: float = 300
    throttled_ratio: float = 0.1
    xid_window: float = 3600
    exempt_users: tuple[str, ...] = ()
    exempt_partitions: tuple[str, ...] = ()
    exempt_jobs: tuple[str, ...] = ()
    unscheduled_nodes: tuple[str, ...] = ()
    scrape_job: str = "gpuledger"
    rule_shards: int = 1
    runbook_url: str = "file:///etc/gpuledger/assets/alerts/runbook.md"
    smtp_server: str = "localhost:25"
    smtp_tls: bool = False
    smtp_user: str = ""
    smtp_password_file: str = ""
    mail_from: str = "gpuledger@localhost"
    admin_addresses: tuple[str, ...] = ("root@localhost",)
    admin_webhook: str = ""
    mail_owners: bool = False
    addresses: Mapping[str, str] = {}
    digest_dormant_hours: float = 10
    currency: str = "USD"
    price_per_gpu_hour: float | None = None
    price_per_kwh: float | None = None
    co2_kg_per_kwh: float | None = None
    gres_types: Mapping[str, str] = {}
    prometheus_url: str = ""
    prometheus_ca_file: str = ""
    prometheus_cert_file: str = ""
    prometheus_key_file: str = ""
    prometheus_user: str = ""
    prometheus_password_file: str = ""
    prometheus_token_file: str = ""
    mask_accounts_and_pods: bool = False
    timezone: str = ""
    shards_per_gpu: int | None = None
    mps_per_gpu: int = 100
    retired_nodes: tuple[str, ...] = ()
    hub_url: str = ""
    hub_token_file: str = ""
    hub_ca_file: str = ""
    hub_cert_file: str = ""
    hub_key_file: str = ""
    personal_data_retention: float = 2 * 365 * 86400
    prices: tuple[Price, ...] = ()
    charge_faulty_gpus: bool = True
    slurm_tolerance: float = 300
    grafana_url: str = ""
    admins: tuple[str, ...] = ("root",)
    account_leaders: Mapping[str, tuple[str, ...]] = {}
    policy: PolicySettings = PolicySettings()

    def for_hub(self, url: str) -> "SiteSettings":
        """The site's token goes to the site's own hub alone."""
        return self if self.hub_url.rstrip("/") in ("", url.rstrip("/")) else self._replace(hub_token_file="")

    def for_server(self, url: str) -> "SiteSettings":
        """The site's credentials go to the site's own server alone."""
        if self.prometheus_url.rstrip("/") in ("", url.rstrip("/")):
            return self
        return self._replace(prometheus_password_file="", prometheus_token_file="")

    def address_of(self, login: str) -> str | None:
        if login in self.addresses:
            return self.addresses[login].replace("{login}", login)
        if ANY_LOGIN in self.addresses and re.fullmatch(PLAIN_LOGIN, login) and not re.fullmatch(NO_MAILBOX, login):
            return self.addresses[ANY_LOGIN].replace("{login}", login)
        return None


def pattern(names: tuple[str, ...]) -> str:
    """A regular expression, for Python and PromQL alike, for names in which `*` stands for anything."""
    return "|".join(".*".join(map(literal, name.split("*"))) for name in names)


def _name(value: object) -> str:
    if type(value) not in (str, int, float) or not re.fullmatch(r"[!-+\--~]+", str(value)):
        raise ValueError("a list of names such as [alice, bob], with quotes around `true` or `null`")
    return str(value)


def _single_name(value: object) -> str:
    if re.search(r"_\[|\[.*-|[A-Za-z-]\[\d", name := _name(value)):
        raise ValueError("a list without ranges in brackets: name each one, or use a *")
    return name


def _zone(value: object) -> str:
    if not (isinstance(value, str) and zone_named(value)):
        raise ValueError("a time zone such as Europe/Oslo")
    return value


_address = read.matching(r"(?:[\w.+'-]|\{login\})+@[\w.-]+", "a mail address such as name@example.org")
_url = read.matching(r"(https?|file)://[^\s{}]+", "a URL such as https://host/path")


def _addresses(value: object) -> dict[str, str]:
    if not isinstance(value, dict):
        raise ValueError("lines of `login: address`")
    addresses = {_name(login): _address(address) for login, address in value.items()}
    if "{login}" not in addresses.get(ANY_LOGIN, "{login}"):
        raise ValueError("given with {login} in the address for '*'")
    return addresses


def _gres_types(value: object) -> dict[str, str]:
    if not isinstance(value, dict):
        raise ValueError("lines of `GPU model or MIG profile: type`")
    return {str(device): _name(name) for device, name in value.items()}


def _login(value: object) -> str:
    if "*" in (name := _name(value)):
        raise ValueError("a list that names each user, with no *")
    return name


def _leaders(value: object) -> dict[str, object]:
    if not isinstance(value, dict) or any("*" in str(account) for account in value):
        raise ValueError("lines of `account: [login, login]`, with no *")
    return {read.text(account): read.each(_login)(logins) for account, logins in value.items()}


def _count(highest: int) -> read.Reader:
    def count(value: object) -> int:
        if type(value) is not int or not 1 <= value <= highest:
            raise ValueError(f"a whole number from 1 to {highest}")
        return value

    return count


def _readers(reader: read.Reader, keys: str) -> dict[str, read.Reader]:
    return dict.fromkeys(keys.split(), reader)


_READERS = {
    **_readers(read.at_least("1s"), "idle_after partly_idle_after stuck_after misuse_after down_after xid_window"),
    "slurm_tolerance": read.at_least("0s"),
    **_readers(read.number(1), "stuck_power_ratio stuck_memory_ratio low_efficiency_ratio throttled_ratio"),
    **_readers(read.number(1e9), "low_efficiency_hours digest_dormant_hours"),
    **_readers(read.number(1e9), "price_per_gpu_hour price_per_kwh co2_kg_per_kwh"),
    **_readers(read.each(_name), "exempt_users exempt_partitions"),
    **_readers(read.each(_single_name), "exempt_jobs unscheduled_nodes retired_nodes"),
    **_readers(read.flag, "smtp_tls mail_owners mask_accounts_and_pods charge_faulty_gpus"),
    **_readers(read.text, "scrape_job smtp_user currency prometheus_user"),
    **_readers(_url, "runbook_url admin_webhook prometheus_url hub_url grafana_url"),
    **_readers(read.path, "smtp_password_file prometheus_ca_file prometheus_cert_file prometheus_key_file"),
    **_readers(read.path, "prometheus_password_file prometheus_token_file"),
    **_readers(read.path, "hub_token_file hub_ca_file hub_cert_file hub_key_file"),
    "personal_data_retention": read.at_least("1d"),
    "smtp_server": read.matching(r"[\w.-]+:[0-9]{1,5}", "HOST:PORT"),
    "mail_from": _address,
    "admin_addresses": read.each(_address),
    "addresses": _addresses,
    "gres_types": _gres_types,
    "rule_shards": _count(8),
    **_readers(_count(1_000_000), "shards_per_gpu mps_per_gpu"),
    "timezone": _zone,
    "prices": prices,
    "admins": read.each(_login),
    "account_leaders": _leaders,
    "policy": lambda value: value,  # read last, since its days are those of `timezone`
}


def load(path: str | None) -> SiteSettings:
    if not path and not os.path.exists(DEFAULT_PATH):
        return SiteSettings()
    path = path or DEFAULT_PATH
    settings = read.read_yaml(path)
    for key in sorted((settings.keys() - _READERS.keys()) & set(Config._fields)):
        raise Problem(f"{path}: {key} belongs in the daemon's config, and the commands follow what the daemon booked")
    site = SiteSettings(**read.checked(settings, _READERS | {"prices": partial(prices, where=path)}, path))
    if "policy" in settings:
        site = site._replace(policy=policy(settings["policy"], path, Clock.in_zone(site.timezone or None).zone))
    if site.mail_owners and not site.addresses:
        raise Problem(f"{path}: mail_owners is on, but `addresses` names nobody")
    return site
