"""The few system calls that Python does not offer."""

import ctypes
import os
import signal
import struct

_libc = ctypes.CDLL(None, use_errno=True)

_SYS_BPF = {"x86_64": 321, "aarch64": 280, "ppc64le": 361}
_CGROUP_VERSIONS = {0x27E0EB: 1, 0x63677270: 2}
_PR_SET_PDEATHSIG, _PR_SET_NAME, _PR_CAPBSET_DROP, _PR_SET_NO_NEW_PRIVS, _PR_CAP_AMBIENT = 1, 15, 24, 38, 47
_PR_CAP_AMBIENT_CLEAR_ALL, _PR_SET_CHILD_SUBREAPER = 4, 36
_CAPABILITY_VERSION_3 = 0x20080522
_NS_GET_PARENT, _NS_GET_OWNER_UID = 0xB702, 0xB704


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def _prctl(option: int, argument: int) -> int:
    return int(_libc.prctl(option, *map(ctypes.c_ulong, (argument, 0, 0, 0))))


def bpf(command: int, attributes: bytes) -> tuple[int, bytes]:
    """The call's result, and its attributes as the kernel left them."""
    buffer = ctypes.create_string_buffer(attributes, 128)
    number = _SYS_BPF.get(os.uname().machine, -1)
    return _checked(_libc.syscall(ctypes.c_long(number), command, buffer, len(buffer))), buffer.raw


def cgroup_version(path: str) -> int | None:
    """None unless the path lies on a real cgroup filesystem."""
    buffer = ctypes.create_string_buffer(256)
    if _libc.statfs(os.fsencode(path), buffer) < 0:
        return None
    return _CGROUP_VERSIONS.get(struct.unpack_from("l", buffer)[0])


def inotify_init() -> int:
    return _checked(_libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))


def inotify_add_watch(descriptor: int, path: str, mask: int) -> int:
    return _checked(_libc.inotify_add_watch(descriptor, os.fsencode(path), mask))


def inotify_rm_watch(descriptor: int, watch: int) -> None:
    _libc.inotify_rm_watch(descriptor, watch)  # refused if the kernel has dropped it already


def user_namespace_owner(path: str) -> int:
    """Who made the outermost user namespace around the one at `path`, below ours. Raises OSError."""
    chain = [os.open(path, os.O_RDONLY)]
    try:
        while (parent := _libc.ioctl(chain[-1], _NS_GET_PARENT)) >= 0:
            chain.append(parent)
        uid = ctypes.c_uint32()
        _checked(_libc.ioctl(chain[-2:][0], _NS_GET_OWNER_UID, ctypes.byref(uid)))
        return uid.value
    finally:
        for descriptor in chain:
            os.close(descriptor)


def die_with_parent() -> None:
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def adopt_orphans() -> None:
    """A descendant whose parent ends becomes this process's child, and not init's."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def become_child(name: str) -> None:
    """Show under this name in `top`, die with the parent, and pass no capability to a program."""
    _libc.prctl(_PR_SET_NAME, name.encode(), 0, 0, 0)
    die_with_parent()
    _prctl(_PR_CAP_AMBIENT, _PR_CAP_AMBIENT_CLEAR_ALL)


def drop_capabilities() -> None:
    """For good. Call it before starting a thread: capabilities belong to threads."""
    for capability in range(64):
        _prctl(_PR_CAPBSET_DROP, capability)  # refused without CAP_SETPCAP, and moot after the next line
    _checked(_prctl(_PR_SET_NO_NEW_PRIVS, 1))
    header = ctypes.create_string_buffer(struct.pack("Ii", _CAPABILITY_VERSION_3, 0))
    _checked(_libc.capset(header, ctypes.create_string_buffer(24)))
