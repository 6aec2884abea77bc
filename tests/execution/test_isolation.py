import os
import signal

import pytest

from cfbench.results.loading import read_results

# Each fault starts at row 16 of 24. The values are the expected status, message and log text.
FAULTS = {
    "raise": ("error", "RuntimeError: on purpose", "in trigger_fault"),
    "hang": ("timeout", "timeout of 2 s", "about to hang"),
    "hang_with_child": ("timeout", "timeout of 2 s", "about to hang"),
    "segfault": ("error", "SIGSEGV", "in trigger_fault"),
    "exit": ("error", "EXIT(3)", "about to exit"),
    "exit_with_child": ("error", "EXIT(3)", "about to exit"),
    "sys_exit": ("error", "SystemExit", "in trigger_fault"),
    "memory": ("error", "limit of 0.6 GB", "about to memory"),
    "edit": ("error", "read-only", "in modify_problem"),
    "shape": ("error", "points of shape", "about to shape"),
}


@pytest.fixture(scope="module")
def finished(module_project):
    def make_explainer_table(fault, **keys):
        return {"use": "mirror", "params": {"fault": fault, "fault_row": 16}, "memory": 0.6} | keys

    faults = [*FAULTS, "force_edit", "nan", "input", "decline", "warm_up_hang"]
    explainers = {fault: make_explainer_table(fault, **({"timeout": 2} if "hang" in fault else {})) for fault in faults}
    module_project.write_config(
        explainers={"before": {"use": "mirror"}, **explainers, "after": make_explainer_table("")}
    )
    module_project.run_in_subprocess("--jobs", 2, status=1)
    return module_project


def get_cell(finished, explainer):
    return read_results(finished.directory / "results").cells.set_index("explainer").loc[explainer]


def get_statuses(finished, explainer):
    return finished.read_outcomes().query("explainer == @explainer")["status"].tolist()


@pytest.mark.parametrize("fault", FAULTS)
def test_a_bad_plugin_ends_its_cell_with_its_log_and_its_finished_rows(finished, fault):
    status, message, logged = FAULTS[fault]
    cell = get_cell(finished, fault)
    assert cell["status"] == status
    assert message in cell["message"]
    assert logged in (finished.directory / "results" / cell["log"]).read_text()
    statuses = get_statuses(finished, fault)
    assert statuses[:15] == ["found"] * 15
    assert statuses[16:] == [status] * 8


def test_a_hang_in_warm_up_is_a_timeout(finished):
    assert get_statuses(finished, "warm_up_hang") == ["timeout"] * 24


@pytest.mark.parametrize("fault", ["nan", "input"])
def test_validation_rejects_candidates_that_do_not_flip(finished, fault):
    assert get_cell(finished, fault)["status"] == "ok"
    assert set(get_statuses(finished, fault)[16:]) == {"invalid"}


def test_declining_is_not_an_error(finished):
    assert get_cell(finished, "decline")[["status", "message"]].tolist() == ["unsupported", "not today"]


@pytest.mark.parametrize("explainer", ["force_edit", "after"])
def test_neither_validation_nor_later_cells_see_a_plugins_edits(finished, explainer):
    summary = finished.read_summary()
    assert summary.loc[explainer, "found"] == 24
    assert summary.loc[explainer, "mean_distance"] == summary.loc["before", "mean_distance"]


def test_no_process_outlives_the_run(finished):
    finished.wait_until(lambda: not finished.list_processes())


def test_a_model_that_fails_ends_only_its_own_cells(project):
    models = {fault: {"use": "halves", "params": {"fault": fault}} for fault in ("raise", "segfault", "decline", "")}
    models["hang"] = {"use": "halves", "params": {"fault": "hang"}, "timeout": 1}
    models["valid"] = models.pop("")
    project.write_config(models=models)
    project.run_in_subprocess(status=1)
    statuses = project.read_summary().set_index("model")["status"].to_dict()
    assert statuses == {
        "raise": "error",
        "segfault": "error",
        "decline": "unsupported",
        "hang": "timeout",
        "valid": "ok",
    }


def test_a_failing_metric_does_not_affect_the_others(project):
    project.write_config(metrics=["fragile", "height"])
    _, errors = project.run()
    assert "fragile failed" in errors
    outcomes, rows = project.read_outcomes(), read_results(project.directory / "results").rows_of(0)
    assert outcomes["fragile"].isna().all()
    assert outcomes["height"].tolist() == (project.read_counterfactuals()["y"].to_numpy() - rows["y"]).tolist()
    assert outcomes["manhattan_distance"].tolist() == outcomes["value"].tolist()


@pytest.mark.parametrize(("signal_number", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_stopping_the_harness_stops_a_hung_worker_and_its_children(project, signal_number, status):
    explainers = {
        fault: {"use": "mirror", "params": {"fault": fault, "call_log": fault}} for fault in ("hang", "hang_with_child")
    }
    project.write_config(explainers=explainers)
    process = project.start_run(
        "--jobs", 2, start_new_session=True, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler)
    )
    project.wait_until(lambda: all((project.directory / fault).exists() for fault in explainers))
    assert len(project.list_processes()) >= 3
    os.killpg(process.pid, signal_number)
    _, errors = process.communicate(timeout=60)
    assert process.returncode == status
    assert "Traceback" not in errors
    project.wait_until(lambda: not project.list_processes())


@pytest.mark.parametrize(("jobs", "arguments", "threads"), [(1, ["--threads", 3], 3), (64, [], 1)])
def test_workers_are_reused_and_get_their_thread_count(project, jobs, arguments, threads):
    explainers = {
        f"m{index}": {"use": "mirror", "params": {"call_log": "call_log", "fault_row": index}} for index in range(2)
    }
    project.write_config(explainers=explainers, datasets={"square": {"rows": 1}})
    project.run(*arguments, jobs=jobs)
    _, processes, *counts = map(set, zip(*project.pop_call_log(), strict=True))
    assert len(processes) <= min(jobs, 2)
    assert counts == [{threads}, {threads}]
    assert read_results(project.directory / "results").cells["threads"].tolist() == [threads] * 2


BARRIER_PLUGIN = """
import time
from pathlib import Path

import cfbench


class Early(cfbench.Explainer):
    name = "early"

    def warm_up(self, problem):
        Path(f"{self.name}.began").touch()
        while len(list(Path().glob("*.began"))) < 2:
            time.sleep(0.01)

    def explain(self, problem):
        return 1 - problem.rows


class Late(Early):
    name = "late"


@cfbench.hookimpl
def cfbench_explainers():
    return [Early, Late]
"""


def test_workers_begin_with_different_explainers_so_that_they_compile_concurrently(project):
    (project.directory / "barrier.py").write_text(BARRIER_PLUGIN)
    explainers = {name: {"timeout": 20} for name in ("early", "late")}
    project.write_config(plugins=["toys.py", "barrier.py"], explainers=explainers, distances=["manhattan", "euclidean"])
    project.run(jobs=2)
    assert project.read_summary()["status"].tolist() == ["ok"] * 4
