"""Alertmanager's routes and receivers."""

from typing import Any

from gpuledger.analysis.faults import REBOOT, RESET
from gpuledger.assets.card_alerts import REMEDY
from gpuledger.assets.hub_alerts import CARD_REPORTED
from gpuledger.common.promql import quoted
from gpuledger.definitions import wasted
from gpuledger.settings.addresses import NO_MAILBOX, distinct
from gpuledger.settings.site import ANY_LOGIN, PLAIN_LOGIN, SiteSettings

_OF_A_BROKEN_CARD = f'{REMEDY}!=""', 'alertname="GpuledgerRowRemapFailed"'


def _mail(address: str, reader: str) -> dict[str, Any]:
    return {
        "to": address,
        "headers": {
            "Subject": f'{{{{ template "gpuledger.{reader}.subject" . }}}}',
            "Auto-Submitted": "auto-generated",
        },
        "text": f'{{{{ template "gpuledger.{reader}.text" . }}}}',
        "html": "",
        "send_resolved": False,
    }


def _owners(site: SiteSettings) -> list[tuple[str, list[str], str]]:
    """Each one's receiver, matchers and address; the pattern for all others comes last."""
    addresses = dict(site.addresses) if site.mail_owners else {}
    others = addresses.pop(ANY_LOGIN, "").replace("{login}", "{{ .GroupLabels.user }}")
    owners = [(f"owner-{login}", [f"user={quoted(login)}"], site.address_of(login) or "") for login in addresses]
    return (
        [*owners, ("owners", [f"user=~{quoted(PLAIN_LOGIN)}", f"user!~{quoted(NO_MAILBOX)}"], others)]
        if others
        else owners
    )


def config(site: SiteSettings) -> dict[str, Any]:
    owners = _owners(site)
    smtp = {
        "smtp_smarthost": site.smtp_server,
        "smtp_from": site.mail_from,
        "smtp_auth_username": site.smtp_user,
        "smtp_auth_password_file": site.smtp_password_file,
    }
    admins = {
        "name": "admins",
        "email_configs": [_mail(address, "admin") for address in distinct(site.admin_addresses)],
        "webhook_configs": [{"url": site.admin_webhook}] if site.admin_webhook else [],
    }
    to_owners = [
        {"matchers": [wasted.for_its_owner_matcher(), *matchers], "receiver": name} for name, matchers, _ in owners
    ]
    waste = {
        "group_by": ["alertname", "cluster", "user"],
        "group_wait": "2m",
        "group_interval": "4h",
        "routes": to_owners,
    }
    return {
        "global": {key: value for key, value in smtp.items() if value} | {"smtp_require_tls": site.smtp_tls},
        "templates": ["gpuledger.tmpl"],
        "route": {
            "receiver": "admins",
            "group_by": ["alertname", "cluster", REMEDY],
            "group_wait": "30s",
            "group_interval": "5m",
            "repeat_interval": "24h",
            "routes": [
                {"matchers": ['alertname="GpuledgerUserLowEfficiency"'], "repeat_interval": "4d", **waste},
                {"matchers": ['category="waste"'], **waste},
                {"matchers": [f'alertname="{CARD_REPORTED}"'], "receiver": "webhook"},
                # The hub's mail says more, so it is given the time to come first.
                *({"matchers": [matcher], "group_wait": "5m"} for matcher in _OF_A_BROKEN_CARD if site.hub_url),
            ],
        },
        "inhibit_rules": [
            {
                "source_matchers": ['alertname=~"GpuledgerExporterDown|GpuledgerDriverFailing"'],
                "target_matchers": ['alertname=~"Gpuledger.+"', 'gpu!=""'],
                "equal": ["cluster", "instance"],
            },
            # Of a broken card's alerts, the strongest remedy counts, and among those the Xid, which tells most.
            {
                "source_matchers": [f'{REMEDY}="{REBOOT}"'],
                "target_matchers": [f'{REMEDY}="{RESET}"'],
                "equal": ["cluster", "instance", "gpu"],
            },
            {
                "source_matchers": ['alertname="GpuledgerHardwareXid"'],
                "target_matchers": ['alertname!="GpuledgerHardwareXid"', f'{REMEDY}!=""'],
                "equal": ["cluster", "instance", "gpu", REMEDY],
            },
            *(
                {"source_matchers": [f'alertname="{CARD_REPORTED}"'], "target_matchers": [matcher], "equal": ["uuid"]}
                for matcher in _OF_A_BROKEN_CARD
            ),
        ],
        "receivers": [
            admins,
            {"name": "webhook", "webhook_configs": admins["webhook_configs"]},
            *({"name": name, "email_configs": [_mail(to, "owner")]} for name, _, to in owners),
        ],
    }
