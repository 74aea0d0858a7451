"""Puts the files together."""

from itertools import groupby
from pathlib import Path

import yaml

from gpuledger.assets import (
    alertmanager,
    card_alerts,
    dashboard_settings,
    health_alerts,
    hub_alerts,
    job_alerts,
    recording,
)
from gpuledger.assets.alert import Alert
from gpuledger.settings.site import SiteSettings

_FILES = Path(__file__).with_name("files")
_COPIED = ("alerts/site.yml", "alerts/*.tmpl", "dashboards/*.json", "deploy/**/*")
_HEADER = "# Written by `gpuledger assets`. Change site.yml and run it again, rather than this file.\n"


class _Dumper(yaml.SafeDumper):
    def represent_str(self, data: str) -> yaml.ScalarNode:
        return self.represent_scalar("tag:yaml.org,2002:str", data, style="|" if "\n" in data else None)

    def ignore_aliases(self, data: object) -> bool:
        return True


_Dumper.add_representer(str, _Dumper.represent_str)


def _yaml(document: object) -> str:
    return _HEADER + yaml.dump(document, Dumper=_Dumper, sort_keys=False, width=1000, allow_unicode=True)


def _alerts(site: SiteSettings) -> dict[str, list[Alert]]:
    health = health_alerts.nodes(site) + card_alerts.cards(site)
    hub = hub_alerts.itself(site) + hub_alerts.nodes(site)
    return {"waste": job_alerts.waste(site), "misuse": job_alerts.misuse(site), "health": health, "hub": hub}


def generated(site: SiteSettings) -> dict[str, str]:
    alerts = _alerts(site)
    groups = [
        {
            "name": f"gpuledger-{kind}",
            "interval": "1m",
            "rules": [a.as_rule(kind, site.runbook_url, site.hub_url) for a in listed],
        }
        for kind, listed in alerts.items()
    ]
    runbook = ["# Runbook\n\nWhat each alert means, and the next command to type. The thresholds are in `site.yml`.\n"]
    for kind, listed in alerts.items():
        runbook.append(f"## {kind.capitalize()}\n")
        for name, rules in groupby(listed, lambda alert: alert.name):
            runbook += [f"### {name}\n", *dict.fromkeys(alert.as_runbook_entry() for alert in rules)]
    return {
        "alerts/recording.rules.yml": _yaml({"groups": recording.groups(site.rule_shards)}),
        "alerts/alerting.rules.yml": _yaml({"groups": groups}),
        "alerts/alertmanager.yml": _yaml(alertmanager.config(site)),
        "alerts/runbook.md": "\n".join(runbook),
    }


def everything(site: SiteSettings) -> dict[str, str]:
    """Each file's text, by its path."""
    paths = sorted(path for pattern in _COPIED for path in _FILES.glob(pattern) if path.is_file())
    files = {str(path.relative_to(_FILES)): path.read_text(encoding="utf-8") for path in paths}
    files |= {name: dashboard_settings.applied(text, site) for name, text in files.items() if name.startswith("dash")}
    return files | generated(site)
