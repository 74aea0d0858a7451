"""Web configs, and clients that keep their connection."""

import base64
import http.client
import socket
import ssl
from contextlib import suppress

import bcrypt
import requests

from tests.support.waiting import until

HASH = bcrypt.hashpw(b"secret", bcrypt.gensalt(4)).decode().replace("$2b$", "$2y$")
TLS = {"cert_file": "server.crt", "key_file": "server.key"}
MUTUAL = TLS | {"client_ca_file": "ca.crt", "client_auth_type": "RequireAndVerifyClientCert"}


def status(url, directory, **options):
    """None where the connection is refused or dropped."""
    with requests.Session() as session:
        session.trust_env = False
        try:
            return session.get(url, verify=str(directory / "ca.crt"), timeout=30, **options).status_code
        except requests.ConnectionError:
            return None


def launch(prepare, path):
    daemon = prepare("--web.config.file", path).launch()
    until(lambda: "serving on" in daemon.log)
    return daemon


def basic(password, user="prom"):
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


def request(password="secret", user="prom", path="/-/healthy"):
    return f"GET {path} HTTP/1.1\r\nAuthorization: {basic(password, user)}\r\n\r\n".encode()


def connect(address, directory=None, certificate=None, source="127.0.0.1"):
    """Under TLS if given the directory of the certificates."""
    connection = socket.create_connection(address.split(":"), timeout=30, source_address=(source, 0))
    if not directory:
        return connection
    context = ssl.create_default_context(cafile=directory / "ca.crt")
    if certificate:
        context.load_cert_chain(directory / f"{certificate}.crt", directory / f"{certificate}.key")
    return context.wrap_socket(connection, server_hostname="127.0.0.1")


def reply(connection):
    """The status, or None if the server has closed the connection."""
    with suppress(ConnectionError, ssl.SSLError), http.client.HTTPResponse(connection) as response:
        response.begin()
        response.read()
        return response.status


def ask(connection, *arguments, **options):
    with suppress(ConnectionError, ssl.SSLError):
        connection.sendall(request(*arguments, **options))
        return reply(connection)
