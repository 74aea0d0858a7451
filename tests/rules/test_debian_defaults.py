"""The files in deploy/prometheus, as Debian's units would use them. Only places and ports are changed."""

import json
import re
import shlex

from scripts import servers, tools
from tests.support.daemon import get, gpuledger
from tests.support.waiting import until


def test_both_servers_start_with_the_shipped_flags_and_find_each_other(tmp_path):
    assert gpuledger("assets", tmp_path).returncode == 0
    folder = tmp_path / "deploy/prometheus"
    (folder / "targets").mkdir()  # as targets-from-sinfo does
    addresses = {port: servers.free_address() for port in ("9090", "9093")}
    for path in (*folder.glob("*.default"), folder / "prometheus.yml"):
        text = path.read_text().replace("/etc/gpuledger/assets", str(tmp_path))
        path.write_text(re.sub(r"127\.0\.0\.1:(\d+)", lambda port: addresses[port[1]], text))

    def start(program, name, port, storage):
        flags = shlex.split(re.search('^ARGS="(.*)"$', (folder / f"{name}.default").read_text(), re.M)[1])
        command = [tools.find(program), *flags, f"{storage}={tmp_path / name}"]
        return servers.running(command, tmp_path / f"{name}.log", f"http://{addresses[port]}/-/ready")

    with (
        start("prometheus-alertmanager", "alertmanager", "9093", "--storage.path"),
        start("prometheus", "prometheus", "9090", "--storage.tsdb.path"),
    ):
        server = servers.Prometheus(f"http://{addresses['9090']}")
        assert server.api("status/runtimeinfo")["storageRetention"] in ("400d", "1y35d")
        assert {rule["type"] for group in server.api("rules")["groups"] for rule in group["rules"]} == {
            "recording",
            "alerting",
        }
        (found,) = until(lambda: server.api("alertmanagers")["activeAlertmanagers"])
        assert found["url"] == f"http://{addresses['9093']}/api/v2/alerts"
        assert json.loads(get(found["url"])[1]) == []
        assert "admins" in get(f"http://{addresses['9093']}/api/v2/receivers")[1]
    for name in ("prometheus", "alertmanager"):
        assert not re.findall(r"(?i).*(?:level=error|deprecated).*", (tmp_path / f"{name}.log").read_text())
