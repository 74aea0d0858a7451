import pytest
import trustme
import yaml


@pytest.fixture
def configure(tmp_path):
    """Writes a web config, beside a set of certificates."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.crt")
    for name, issued in {
        "server": authority.issue_cert("127.0.0.1"),
        "client": authority.issue_cert("prometheus.test"),
        "neighbour": authority.issue_cert("other.test"),
        "stranger": trustme.CA().issue_cert("prometheus.test"),
    }.items():
        issued.cert_chain_pems[0].write_to_path(tmp_path / f"{name}.crt")
        issued.private_key_pem.write_to_path(tmp_path / f"{name}.key")

    def write(**config):
        (tmp_path / "web.yml").write_text(yaml.dump(config, sort_keys=False))
        return str(tmp_path / "web.yml")

    return write
