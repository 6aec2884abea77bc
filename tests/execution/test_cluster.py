import os
import signal

import distributed
import psutil
import pytest
from pandas.testing import assert_frame_equal

from tests.toy_project import is_running


@pytest.fixture(scope="module")
def cluster():
    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as local_cluster:
        yield local_cluster


def test_a_cluster_gives_the_local_results_even_when_a_worker_is_killed(project, cluster):
    call_log = project.directory / "call_log"
    explainers = {
        "crash": {"use": "mirror", "params": {"fault": "segfault"}},
        "mirror": {"params": {"row_seconds": 0.05, "call_log": str(call_log)}},
    }
    project.write_config(datasets={"square": {}}, explainers=explainers, metrics=["height", "fragile"])
    process = project.start_run("--scheduler", cluster.scheduler_address)

    def get_worker_pids():
        return {int(line.split()[1]) for line in call_log.read_text().splitlines()} if call_log.exists() else set()

    # Once the plan is made the plugin's file can be deleted: workers get it from the harness.
    project.wait_until((project.directory / "results").exists)
    source = (project.directory / "toys.py").read_text()
    (project.directory / "toys.py").unlink()
    project.wait_until(lambda: len(get_worker_pids()) == 2)  # The one large cell is split between the workers.
    dask_worker = psutil.Process(min(get_worker_pids())).parent()
    assert dask_worker.pid in [nanny.pid for nanny in cluster.workers.values()]
    os.kill(dask_worker.pid, signal.SIGKILL)
    _, errors = process.communicate(timeout=240)
    assert process.returncode == 1, errors
    assert "fragile failed" in errors
    assert project.read_summary()["status"].to_dict() == {"crash": "error", "mirror": "ok"}
    project.wait_until(lambda: not any(map(is_running, get_worker_pids())))

    (project.directory / "toys.py").write_text(source)
    project.run("--out", "local", status=1)
    assert_frame_equal(project.read_counterfactuals(), project.read_counterfactuals("local"), check_exact=True)
    assert_frame_equal(project.read_outcomes(), project.read_outcomes("local"), check_exact=True)


def test_a_killed_harness_frees_the_cluster(project, cluster):
    call_log = project.directory / "call_log"
    project.write_config(explainers={"mirror": {"params": {"fault": "hang", "call_log": str(call_log)}}})
    process = project.start_run("--scheduler", cluster.scheduler_address, "--jobs", 1)
    project.wait_until(lambda: call_log.exists() and call_log.read_text())
    process.kill()
    process.communicate()
    ((_, worker_pid, *_),) = project.pop_call_log()
    project.wait_until(lambda: not is_running(worker_pid))


def test_an_invalid_scheduler_address_is_reported(project):
    assert "no Dask scheduler at nonsense://" in project.run("--scheduler", "nonsense://", status=2)[1]
