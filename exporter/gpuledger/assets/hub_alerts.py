"""Alerts on the hub. Each needs a series from its scrape job, so a site with no hub gets none."""

from gpuledger.assets.alert import NODE, Alert
from gpuledger.common.promql import quoted
from gpuledger.settings.site import SiteSettings

CARD_REPORTED = "GpuledgerHubCardReported"
_JOB = "gpuledger-hub"
_HUB = f"The hub on {NODE}"
_ITS_NODE = "{{ $labels.node }}, the target {{ $labels.target }},"
_LOG = "journalctl -u gpuledger-hub -n 20"
_LIST = "sudo gpuledger hub nodes"
_POLL_FAILS = "gpuledger_hub_node_poll_failing == 1"


def _fails(part: str) -> str:
    return f'gpuledger_hub_working{{part="{part}"}} == 0'


def _for_each_node(condition: str, reported_already: str) -> str:
    """Once, however many hubs share the database. A node's `instance` is its target, or else its name."""
    lines = [f"max by (cluster, node, target) ({condition})"]
    for label in ("target", "node"):
        renamed = f'label_replace({reported_already}, "{label}", "$1", "instance", "(.+)")'
        lines.append(f"unless on (cluster, {label}) {renamed}")
    return "\n".join(lines) + "\n"


def itself(site: SiteSettings) -> list[Alert]:
    return [
        Alert(
            "GpuledgerHubDown",
            "critical",
            f'up{{job="{_JOB}"}} == 0',
            site.down_after,
            "The hub does not answer.",
            f"{_HUB} cannot be scraped.",
            "Commands that use the hub fail. The nodes keep their books, and the hub fetches them when it is back.",
            "systemctl status gpuledger-hub",
        ),
        Alert(
            "GpuledgerHubDatabaseFailing",
            "critical",
            _fails("database"),
            site.down_after,
            "The hub cannot use its database.",
            f"{_HUB} cannot store or read its record.",
            "Look for a full disk, or a PostgreSQL that is down. The hub catches up by itself afterwards.",
            _LOG,
        ),
        Alert(
            "GpuledgerHubChoresFailing",
            "warning",
            'gpuledger_hub_working{part=~"maintenance|figures|bills"} == 0\n'
            f"unless on (instance) {_fails('database')}\n",
            max(site.down_after, 900),
            "The hub's chores fail.",
            f"{_HUB} cannot merge old spans, sum up jobs, erase old names or copy a closed month.",
            "Until this is mended, the database grows faster, and names outlast `personal_data_retention`.",
            _LOG,
        ),
        Alert(
            "GpuledgerHubSlurmFailing",
            "warning",
            f"{_fails('slurm')}\nunless on (instance) {_fails('database')}\n",
            max(site.down_after, 3600),
            "The hub cannot read Slurm's records.",
            f"{_HUB} gets no answer from Slurm's commands.",
            "The log names the cause. The hub catches up by itself afterwards. If it is not to read Slurm, give it "
            "`--no-slurm`.",
            _LOG,
        ),
        Alert(
            "GpuledgerHubDiffersFromSlurm",
            "info",
            'max by (cluster) (gpuledger_hub_slurm_unexplained_seconds{period="7d"}) / 3600 > 1',
            max(site.down_after, 3600),
            "The books and Slurm's records differ, for no known cause.",
            "The last week's jobs in the cluster '{{ $labels.cluster }}' differ by {{ $value | humanize }} GPU-hours.",
            "A bill may be wrong by that much. Look for a node whose daemon was down, or that is not a target.",
            "gpuledger report --reconcile --since 7d",
        ),
        Alert(
            "GpuledgerHubPolicyFailing",
            "warning",
            f'gpuledger_hub_working{{part=~"policy|enforce"}} == 0\nunless on (instance) {_fails("database")}\n',
            max(site.down_after, 900),
            "The hub cannot send its mail, or nothing carries out the policy.",
            _HUB + " reports that its part `{{ $labels.part }}` fails.",
            "For `policy`, look at the mail server and the webhook. For `enforce`, see that gpuledger-enforce runs and "
            "is an Operator in Slurm. Meanwhile no job is cancelled without its warnings.",
            "journalctl -u gpuledger-hub -u gpuledger-enforce -n 20",
        ),
        Alert(
            "GpuledgerHubPolicyPaused",
            "info",
            "max(gpuledger_hub_policy_paused) == 1",
            86400,
            "The policy on idle jobs has been paused for a day.",
            "Nobody is warned, and no job is cancelled.",
            "The command says why. When that is dealt with, run `gpuledger policy resume`.",
            "gpuledger policy status",
        ),
        Alert(
            CARD_REPORTED,
            "critical",
            "max by (cluster, node, uuid) (gpuledger_hub_card_reported) == 1",
            0,
            "A GPU is broken, and the hub has mailed the admins about it.",
            "{{ $labels.node }} has a fault on {{ $labels.uuid }}.",
            "The hub's mail has the jobs that were hit, and the commands. This alert goes to the webhook alone, and "
            "holds back the card's other alerts.",
            "gpuledger policy log --since 1d",
        ),
        Alert(
            "GpuledgerHubTargetsWrong",
            "warning",
            _fails("targets"),
            site.down_after,
            "The hub's file of targets is wrong or cannot be read.",
            f"{_HUB} keeps the list that it had.",
            "Mend the file, which the log names. Until then the hub misses new nodes, and would not start again.",
            _LOG,
        ),
        Alert(
            "GpuledgerHubDiskFull",
            "warning",
            "gpuledger_hub_disk_free_bytes < 20 * 2^30\n"
            "and gpuledger_hub_disk_free_bytes / gpuledger_hub_disk_size_bytes < 0.1\n",
            site.down_after,
            "The hub's disk is nearly full.",
            _HUB + " has {{ $value | humanize1024 }}B left.",
            "Under a tenth of the disk is free, and under 20 GiB. Make room before the hub has to stop storing.",
            "df -h /var/lib/gpuledger-hub",
        ),
    ]


def nodes(site: SiteSettings) -> list[Alert]:
    """They leave out a node whose fault has an alert already."""
    down = f"up{{job={quoted(site.scrape_job)}}} == 0"
    cannot_save = 'gpuledger_collector_success{collector="store"} == 0'
    return [
        Alert(
            "GpuledgerHubPollFailing",
            "warning",
            _for_each_node(_POLL_FAILS, down),
            max(site.down_after, 900),
            "The hub cannot read a node that is not known to be down.",
            f"{_ITS_NODE} gives the hub no records.",
            "The list names the cause. Look for a wrong token, an expired certificate, a firewall or an old release.",
            _LIST,
        ),
        Alert(
            "GpuledgerHubNodeBehind",
            "warning",
            _for_each_node(f"gpuledger_hub_node_missing == 1 unless {_POLL_FAILS}", f"{down} or {cannot_save}")
            + f"unless on () {_fails('database')}\n",
            max(site.down_after, 3600),
            "The hub lacks a node's records.",
            f"{_ITS_NODE} is behind or absent, though no poll of it fails.",
            "The list names the cause. If the node is gone for good, run `gpuledger hub retire` with its name.",
            _LIST,
        ),
    ]
