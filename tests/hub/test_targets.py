import pytest
from gpuledger.common.errors import Problem
from gpuledger.hub import targets
from gpuledger.hub.targets import Target

BOTH = {Target("gpu1:19400", "010"), Target("[::1]:9", "010")}


@pytest.mark.parametrize(
    "content",
    [
        b'[{"targets": ["gpu1:19400", "[::1]:9"], "labels": {"cluster": "010"}}]',
        b'\xef\xbb\xbf[\r\n\t{"targets": ["GPU1", "gpu1:19400", " [::1]:9"], "labels": {"cluster": "010"}}\r\n]',
        b"# from sinfo\n- targets:\n  - gpu1\n  - '[::1]:9'\n  labels: {cluster: 010, rack: 7}\n- targets: []\n",
    ],
)
def test_it_is_read_as_people_save_it(tmp_path, content):
    (tmp_path / "targets").write_bytes(content)
    assert targets.read(str(tmp_path / "targets")) == BOTH


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("gpu1:19400\ngpu2:19400", "a list of groups"),
        ("", "it is empty"),
        ("- targets: [a]\n- targets: `b`", "line 2: found character"),
        ("- gpu1:19400", "groups such as"),
        ("- targets: gpu1", "must be a list"),
        ("- targets: ['http://gpu1:19400']", "HOST:PORT"),
        ("- targets: ['gpu[1-4]:19400']", "HOST:PORT"),
        ("- targets: ['me@gpu1:19400']", "HOST:PORT"),
        ("- targets: [gpu1:99999]", "HOST:PORT"),
        ("- {targets: [gpu1], labels: {__scheme__: ftp}}", "http or https"),
    ],
)
def test_a_mistake_is_named(tmp_path, content, cause):
    (tmp_path / "targets").write_text(content)
    with pytest.raises(Problem, match=cause):
        targets.read(str(tmp_path / "targets"), may_be_empty=False)
