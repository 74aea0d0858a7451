"""Docker, Podman, LXC, LXD and Incus. A container reserves no GPU, so it is work outside any scheduler, as one job."""

import re

from gpuledger.common.text import identifier
from gpuledger.jobs.procfs import Procfs, Status

_CONTAINER = re.compile(
    r"/(?:(?P<engine>docker|libpod)(?:_parent/libpod|-payload)?[-/](?P<id>[0-9a-f]{12})[0-9a-f]{52}(?:\.scope)?"
    r"|lxc(?:\.payload[./]|/)(?P<name>[^/]+))(?:/|$)"
)
_ROOTLESS = re.compile(r"/user\.slice/user-([0-9]{1,10})\.slice/")


def container_of(cgroup_paths: list[str], uid: int) -> tuple[str, int] | None:
    """Its job id and its user: for a rootless container, whoever started it, not the uid mapped inside."""
    for path in cgroup_paths:
        if container := _CONTAINER.search(path):
            engine = (container["engine"] or "lxc").replace("libpod", "podman")
            starter = _slices_user([path])
            return identifier(f"{engine}-{container['id'] or container['name']}"), uid if starter is None else starter
    return None


def container_path(cgroup_paths: list[str]) -> str | None:
    """The container's own cgroup."""
    return next((path[: match.end()].rstrip("/") for path in cgroup_paths if (match := _CONTAINER.search(path))), None)


def real_user(procfs: Procfs, process: Status, cgroup_paths: list[str]) -> int:
    """A uid that exists only for a user namespace is nobody's. It stands for whoever made that namespace."""
    mapping = procfs.uid_mapping(process)
    if mapping is None or mapping.inside == mapping.outside == 0:
        return process.uid
    if maker := procfs.user_namespace_owner(process.pid):
        return maker
    # A real account is let in by itself or under its own number; subordinate uids come in blocks.
    if mapping.length == 1 or mapping.inside == mapping.outside:
        return process.uid
    return _slices_user(cgroup_paths) or 0


def _slices_user(cgroup_paths: list[str]) -> int | None:
    return next((int(match[1]) for path in cgroup_paths if (match := _ROOTLESS.match(path))), None)
