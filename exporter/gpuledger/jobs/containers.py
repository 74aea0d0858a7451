"""Docker and Podman. A container reserves no GPU, so it is work outside any scheduler, as one job."""

import re

_CONTAINER = re.compile(r"/(docker|libpod)(?:_parent/libpod)?[-/]([0-9a-f]{12})[0-9a-f]{52}(?:\.scope)?(?:/|$)")
_ROOTLESS = re.compile(r"/user\.slice/user-([0-9]{1,10})\.slice/")


def container_of(cgroup_paths: list[str], uid: int) -> tuple[str, int] | None:
    """Its job id and its user: for a rootless container, whoever started it, not the uid mapped inside."""
    for path in cgroup_paths:
        if container := _CONTAINER.search(path):
            starter = _ROOTLESS.match(path)
            return f"{container[1].replace('libpod', 'podman')}-{container[2]}", int(starter[1]) if starter else uid
    return None
