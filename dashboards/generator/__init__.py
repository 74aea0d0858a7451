"""Generates the dashboards in the folder above: `make generate`."""

from grafana_foundation_sdk.cog.encoder import JSONEncoder

from dashboards.generator import cluster, health, job, node, user, users


def dashboards() -> dict[str, str]:
    """Each one's JSON, by its path."""
    files = {}
    for module in (cluster, users, user, job, node, health):
        built = module.build().build()
        for number, panel in enumerate(built.panels or (), 1):
            panel.id_val = number
        files[f"dashboards/{built.uid}.json"] = JSONEncoder(sort_keys=True, indent=1).encode(built) + "\n"
    return files
