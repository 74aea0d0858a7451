from pytest import approx

from tests.support import uio
from tests.support.rig import Rig, states


def test_five_days_of_a_real_node(data, tmp_path):
    rig = Rig(tmp_path, uio.STEP, uio.START, keep_finished_jobs=7 * 86400)
    for number, _ in enumerate(uio.replay(rig, data)):
        assert number < 1501
    scrape = rig.scrape()

    assert scrape.total("gpu_seconds_total") / 3600 == approx(500)
    assert scrape.total("job_gpu_seconds_total") / 3600 == approx(292.92, abs=0.005)
    for user, hours in uio.USER_HOURS.items():
        assert scrape.total("job_gpu_seconds_total", user=user) / 3600 == approx(hours, abs=0.005)
    assert len(scrape.select("job_info")) == 35
    assert states(scrape, "job_gpu", jobid=2447150) == {"idle": 248 * 300}
    assert scrape.total("job_dormant_seconds_total", jobid=2447150) == 248 * 300 - 15 * 60
