"""`gpuledger hub serve` as a process of its own, and servers that stand in for nodes."""

import json
import threading
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import requests
from gpuledger.hub import tokens
from gpuledger.hub.database import Database

from tests.support.daemon import Daemon
from tests.support.waiting import until

NODE_TOKEN = "the-sites-secret"


class HubServer(Daemon):
    def __init__(self, directory, url, targets, *arguments, interval=0.2):
        directory.mkdir()
        self.database_flags, self.targets_file = ("--database", url), directory / "targets.json"
        self.set_targets(targets)
        (directory / "node-token").write_text(f"{NODE_TOKEN}\n")
        with closing(Database.open("", url)) as database:
            self.token = tokens.issue(database, tokens.Caller("root", True))
        self.token_file = directory / "admin-token"
        self.token_file.write_text(self.token)
        own = "--targets", self.targets_file, "--node-token-file", directory / "node-token", "--poll-interval", interval
        super().__init__(directory, ["hub", "serve", *self.database_flags, *own, *arguments], {})
        self.source = "--hub", self.url, "--hub.token-file", self.token_file

    def set_targets(self, targets):
        """Each an address, perhaps with a folder, or a whole group."""

        def group(target):
            address, _, folder = target.partition("/")
            return {"targets": [address], "labels": {"__metrics_path__": f"/{folder}/metrics"} if folder else {}}

        draft = self.targets_file.with_suffix(".new")
        draft.write_text(json.dumps([group(target) if isinstance(target, str) else target for target in targets]))
        draft.replace(self.targets_file)

    def get(self, path, token=None, **parameters):
        with requests.Session() as session:
            session.trust_env = False
            headers = {"Authorization": f"Bearer {token or self.token}"} if token != "" else {}
            return session.get(self.url + path, params=parameters, headers=headers, timeout=60)

    def nodes(self):
        reply = self.get("/api/v1/nodes")
        return {row["target"]: row for row in reply.json()["rows"]} if reply.ok else {}

    def node_when(self, target, condition):
        def found():
            return (row := self.nodes().get(target)) and condition(row) and row

        try:
            return until(found, pause=0.2)
        except AssertionError as error:
            error.args = (*error.args, self.nodes(), self.log)
            raise

    def has(self, target):
        """Waits until it has all that a node has."""
        return self.node_when(target, lambda row: row["gpus"] and (not row["cause"] or "stands still" in row["cause"]))


@contextmanager
def feeds(**answers):
    """Yields its address. Each answer serves one folder, and is given the cursor and the request's handler."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            url = urlsplit(self.path)
            with suppress(OSError):
                if page := answers[url.path.split("/")[1]](parse_qs(url.query).get("cursor", [""])[0], self):
                    self.reply(json.dumps(page._asdict()).encode())

        def reply(self, body, status=200, **headers):
            self.send_response(status)
            for name, value in ({"Content_Length": len(body)} | headers).items():
                self.send_header(name.replace("_", "-"), value)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
