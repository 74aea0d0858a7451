"""The jobs that a site leaves in peace: they raise no waste or misuse alert, and are in nobody's digest."""

import re

from gpuledger.common.promql import quoted
from gpuledger.settings.site import SiteSettings, pattern


def _patterns(site: SiteSettings) -> dict[str, str]:
    """By a label of gpuledger_job_info, which is also a field of a usage record. A job exempts its parts."""
    names = {
        "user": site.exempt_users,
        "partition": site.exempt_partitions,
        "jobid": site.exempt_jobs,
        "array_id": (*site.exempt_jobs, *(f"{job}{mark}*" for job in site.exempt_jobs for mark in "_+")),
    }
    return {label: pattern(listed) for label, listed in names.items() if listed}


def is_exempt(job: object, site: SiteSettings) -> bool:
    return any(re.fullmatch(names, getattr(job, label)) for label, names in _patterns(site).items())


def unless_exempt_promql(site: SiteSettings) -> str:
    """To follow an expression whose series have a job's labels."""
    return "".join(
        f"unless on (cluster, jobid, user) gpuledger_job_info{{{label}=~{quoted(names)}}}\n"
        for label, names in _patterns(site).items()
    )


def user_matchers_promql(site: SiteSettings) -> str:
    """To follow another matcher of users' series. Those name no job, so an exempt job's hours stay in them."""
    patterns = _patterns(site)
    return "".join(f", {label}!~{quoted(patterns[label])}" for label in ("user", "partition") if label in patterns)
