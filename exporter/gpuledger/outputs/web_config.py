"""The file given to --web.config.file, in the format of Prometheus's exporter-toolkit."""

import os
import re
import ssl
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any, NamedTuple

from gpuledger.common.errors import Problem
from gpuledger.settings import yaml_file as read

_VERSIONS = {"TLS12": ssl.TLSVersion.TLSv1_2, "TLS13": ssl.TLSVersion.TLSv1_3}
_CLIENT_AUTH = {
    "NoClientCert": ssl.CERT_NONE,
    "VerifyClientCertIfGiven": ssl.CERT_OPTIONAL,
    "RequireAndVerifyClientCert": ssl.CERT_REQUIRED,
}
_CIPHERS = {
    f"TLS_ECDHE_{key}_WITH_{theirs}": f"ECDHE-{key}-{ours}"
    for key in ("ECDSA", "RSA")
    for theirs, ours in (
        ("AES_128_GCM_SHA256", "AES128-GCM-SHA256"),
        ("AES_256_GCM_SHA384", "AES256-GCM-SHA384"),
        ("CHACHA20_POLY1305_SHA256", "CHACHA20-POLY1305"),
    )
}
_HEADERS = (
    "Content-Security-Policy",
    "Strict-Transport-Security",
    "X-Content-Type-Options",
    "X-Frame-Options",
    "X-XSS-Protection",
)
_UNSUPPORTED = {"curve_preferences", "rate_limit"}
_PEMS = ("cert", "key", "client_ca")


class WebConfig(NamedTuple):
    tls: ssl.SSLContext | None
    allowed_names: tuple[str, ...]
    hashes: Mapping[str, str]
    headers: Mapping[str, str]
    files: tuple[str, ...]
    protections: tuple[str, ...] = ()
    """What the file turns on, in words for the log."""
    empty_sections: tuple[str, ...] = ()
    tls_terms: tuple[object, ...] = ()
    """All that a handshake demands of a client."""


def _section(value: object) -> dict[Any, Any]:
    if not isinstance(value, dict | None):
        raise ValueError("a section with indented `key: value` lines")
    return value or {}


def _one_of(names: Mapping[str, Any]) -> read.Reader:
    return lambda value: names[read.matching("|".join(names), f"one of {', '.join(names)}")(value)]


def _off(value: object) -> None:
    if read.flag(value):
        raise ValueError("false, since only HTTP/1.1 is supported")


_TLS_READERS: dict[str, read.Reader] = {
    **{name + suffix: read.text for name in _PEMS for suffix in ("", "_file")},
    "client_auth_type": _one_of(_CLIENT_AUTH),
    "client_allowed_sans": read.each(read.text),
    "min_version": _one_of(_VERSIONS),
    "max_version": _one_of(_VERSIONS),
    "cipher_suites": read.each(_one_of(_CIPHERS)),
    "prefer_server_cipher_suites": read.flag,
}


def _checked(settings: Mapping[Any, Any], readers: Mapping[str, read.Reader], path: str) -> dict[str, Any]:
    for key in _UNSUPPORTED.intersection(settings):
        raise Problem(f"{path}: {key} is not supported")
    return read.checked(settings, readers, path)


def load(path: str, read_file: Callable[[str], bytes] = read.read_bytes) -> WebConfig:
    sections = dict.fromkeys(("tls_server_config", "http_server_config", "basic_auth_users"), _section)
    top = _checked(read.parse_yaml(read_file(path), path), sections, path)
    tls = _checked(top.get("tls_server_config", {}), _TLS_READERS, path)
    http = _checked(top.get("http_server_config", {}), {"http2": _off, "headers": _section}, path)
    headers = _checked(http.get("headers", {}), dict.fromkeys(_HEADERS, read.matching("[ -~]+", "one line")), path)
    hashes = {str(user): str(hashed) for user, hashed in top.get("basic_auth_users", {}).items()}
    for user, hashed in hashes.items():
        if not re.fullmatch(r"\$2[aby]\$(0[4-9]|1[0-6])\$[./A-Za-z0-9]{53}", hashed):
            raise Problem(f"{path}: the password of {user!r} must be a bcrypt hash of cost 4 to 16: try `htpasswd -nB`")
    files = {name: os.path.join(os.path.dirname(path), tls[f"{name}_file"]) for name in _PEMS if f"{name}_file" in tls}
    for name in files.keys() & tls.keys():
        raise Problem(f"{path}: give {name} or {name}_file, not both")
    pems = {name: tls[name].encode() for name in _PEMS if name in tls}
    pems |= {name: read_file(file) for name, file in files.items()}
    context = _context(path, tls, pems) if tls else None
    demands = {key: value for key, value in tls.items() if key.removesuffix("_file") not in _PEMS}
    return WebConfig(
        context,
        tls.get("client_allowed_sans", ()),
        hashes,
        headers,
        (path, *files.values()),
        _protections(tls, hashes),
        tuple(name for name in ("tls_server_config", "basic_auth_users") if top.get(name) == {}),
        (demands, pems.get("client_ca")) if tls else (),
    )


def _protections(tls: Mapping[str, Any], hashes: Mapping[str, str]) -> tuple[str, ...]:
    found = {
        "TLS": tls,
        "client certificates": tls.get("client_auth_type") == ssl.CERT_REQUIRED,
        **{key: tls.get(key) for key in ("client_allowed_sans", "min_version", "cipher_suites")},
        "passwords": hashes,
    }
    return tuple(name for name, is_on in found.items() if is_on)


def _context(path: str, tls: Mapping[str, Any], pems: Mapping[str, bytes]) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.verify_mode = tls.get("client_auth_type", ssl.CERT_NONE)
    context.minimum_version = tls.get("min_version", _VERSIONS["TLS12"])
    context.maximum_version = tls.get("max_version", _VERSIONS["TLS13"])
    verifies = context.verify_mode != ssl.CERT_NONE
    for is_wrong, cause in (
        (not {"cert", "key"} <= pems.keys(), "TLS needs both cert_file and key_file"),
        (verifies != ("client_ca" in pems), "client_ca_file and a client_auth_type that verifies go together"),
        (tls.get("client_allowed_sans") and not verifies, "client_allowed_sans needs a client_auth_type that verifies"),
        (context.minimum_version > context.maximum_version, "min_version is above max_version"),
    ):
        if is_wrong:
            raise Problem(f"{path}: {cause}")
    if tls.get("cipher_suites"):
        context.set_ciphers(":".join(tls["cipher_suites"]))
    if not tls.get("prefer_server_cipher_suites", True):
        context.options &= ~ssl.OP_CIPHER_SERVER_PREFERENCE
    with ExitStack() as stack:
        files = {}
        for name, pem in pems.items():  # ssl loads keys only from a path
            file = stack.enter_context(open(os.memfd_create(name), "wb", buffering=0))
            file.write(pem)
            files[name] = f"/proc/self/fd/{file.fileno()}"
        try:
            context.load_cert_chain(files["cert"], files["key"], password="")
            if verifies:
                context.load_verify_locations(files["client_ca"])
        except ssl.SSLError as error:
            cause = "the key does not match the certificate" if error.reason == "KEY_VALUES_MISMATCH" else ""
            raise Problem(f"{path}: {cause or 'a certificate or key is not PEM, or has a passphrase'}") from error
    return context
