import random
import resource
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from cfbench.execution.progress import iter_batches

SECOND = """
import cfbench, toys

class Second(toys.Mirror):
    name = "second"

@cfbench.hookimpl
def cfbench_explainers():
    return [Second]
"""


def make_explainer_table(**params):
    return {"use": "mirror", "params": {"call_log": "call_log", **params}}


def test_a_second_run_repeats_nothing_and_an_edit_reruns_only_that_explainer(project):
    (project.directory / "second.py").write_text(SECOND)
    project.write_config(
        plugins=["toys.py", "second.py"],
        explainers={"mirror": make_explainer_table(), "second": {"params": {"call_log": "two"}}},
    )
    first, _ = project.run()
    assert (len(project.pop_call_log()), len(project.pop_call_log("two"))) == (24, 24)
    assert project.run()[0] == first
    assert (project.pop_call_log(), project.pop_call_log("two")) == ([], [])
    (project.directory / "second.py").write_text(SECOND + "EDITED = True\n")
    project.run()
    assert (len(project.pop_call_log()), len(project.pop_call_log("two"))) == (0, 24)


def test_a_failed_cell_resumes_after_its_finished_rows(project):
    project.write_config(explainers={"mirror": make_explainer_table(row_seconds=0.1) | {"timeout": 1}})
    project.run(status=1)
    finished_count = project.read_summary().loc["mirror", "found"]
    assert 0 < finished_count < 10
    project.pop_call_log()
    project.write_config(explainers={"mirror": make_explainer_table(row_seconds=0.1)})
    project.run(jobs=2)
    assert sorted(index for index, *_ in project.pop_call_log()) == list(range(finished_count, 24))
    assert project.read_summary().loc["mirror", "found"] == 24

    project.write_config(explainers={"mirror": make_explainer_table(row_seconds=0.1) | {"timeout": 1}})
    project.run(status=1)
    assert project.read_summary().loc["mirror", "seconds"] <= 1


def test_an_earlier_configs_results_are_kept_but_not_shown(project):
    project.write_config(explainers={"old": make_explainer_table()})
    project.run()
    before = (project.directory / "results" / "summary.csv").read_text()
    project.write_config(explainers={"new": make_explainer_table()}, models={"halves": {"params": {"threshold": 0.55}}})
    output, errors = project.run()
    assert "old" not in output.split()
    assert project.read_summary().index.tolist() == ["new"]
    assert "history" in errors
    assert [each.read_text() for each in project.directory.glob("results/history/*/summary.csv")] == [before]
    project.pop_call_log()
    project.write_config(explainers={"old": make_explainer_table()})
    project.run()
    assert project.pop_call_log() == []
    assert (project.directory / "results" / "summary.csv").read_text() == before


def test_a_damaged_batch_is_run_again(project):
    project.write_config(explainers={"mirror": make_explainer_table()})
    project.run()
    expected = project.read_counterfactuals()
    project.pop_call_log()
    next(project.directory.glob("results/store/*/*/rows-8-16.parquet")).write_bytes(b"")
    project.run()
    assert sorted(index for index, *_ in project.pop_call_log()) == list(range(8, 16))
    assert_frame_equal(project.read_counterfactuals(), expected)


def test_cells_of_two_different_fits_are_never_mixed(project, monkeypatch):
    models = {"halves": {"params": {"fault": "unrepeatable"}}}
    datasets = {"square": {"rows": 4, "test_share": 0.99}}
    project.write_config(models=models, datasets=datasets)
    project.run()
    monkeypatch.setenv("TOY_REFIT", "1")
    project.write_config(models=models, datasets=datasets, explainers={"mirror": {}, "later": make_explainer_table()})
    project.run(status=1)
    assert project.read_summary()["status"].to_dict() == {"mirror": "ok", "later": "error"}
    project.run("--force")
    assert project.read_summary()["status"].to_dict() == {"mirror": "ok", "later": "ok"}


def test_a_run_killed_at_eight_random_times_equals_an_uninterrupted_one(project):
    keys = {"seeds": [1, 2, 3], "distances": ["manhattan", "euclidean", "cosine"], "datasets": {"square": {}}}
    project.write_config(**keys)
    project.run("--out", "uninterrupted")
    project.write_config(**keys, explainers={"mirror": make_explainer_table(row_seconds=0.004)})

    def count_stored_batches():
        return len(list(project.directory.glob("results/store/*/*/rows-*")))

    rng = random.Random(0)
    for kill in range(8):
        process, before = project.start_run("--jobs", 2), count_stored_batches()
        if kill % 4:
            project.wait_until(
                lambda process=process, before=before: count_stored_batches() > before or process.poll() is not None
            )
        time.sleep(rng.uniform(0, 0.1 if kill % 4 else 1.5))
        process.kill()
        process.communicate(timeout=60)
    assert count_stored_batches() >= 6
    project.run(jobs=2)
    assert_frame_equal(project.read_counterfactuals(), project.read_counterfactuals("uninterrupted"), check_exact=True)
    assert_frame_equal(project.read_outcomes(), project.read_outcomes("uninterrupted"), check_exact=True)
    assert project.read_counterfactuals().groupby("seed")["y"].sum().nunique() == 3
    project.wait_until(lambda: not project.list_processes())


def test_two_runs_cannot_share_a_directory(project):
    project.write_config(explainers={"mirror": make_explainer_table(fault="hang")})
    first = project.start_run()
    try:
        project.wait_until((project.directory / "call_log").exists)
        assert "another run is using results" in project.run(status=2)[1]
    finally:
        first.kill()
        first.communicate()


def test_a_full_disk_is_reported_and_loses_nothing(project):
    project.write_config(explainers={"mirror": make_explainer_table()})
    # Batches fit under this size limit, and the page does not.
    _, errors = project.run_in_subprocess(
        status=2, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (6000, 6000))
    )
    assert "the disk is full" in errors
    assert len(project.pop_call_log()) == 24
    project.run()
    assert project.pop_call_log() == []
    assert project.read_summary().loc["mirror", "found"] == 24
    assert not list(project.directory.rglob("*.partial"))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [("summary.csv", "mine", "would be overwritten"), ("format.json", '{"format_version": 3}', "format version 3")],
)
def test_a_foreign_directory_is_not_modified(project, name, content, message):
    (project.directory / "results").mkdir()
    (project.directory / "results" / name).write_text(content)
    assert message in project.run(status=2)[1]
    assert {each.name: each.read_text() for each in (project.directory / "results").iterdir()} == {name: content}


@given(st.integers(0, 5000), st.integers(1, 3000), st.booleans())
def test_batches_cover_each_row_once(rows, batch_rows, has_timeout):
    spans = list(iter_batches(rows, batch_rows, has_timeout))
    assert [row for span in spans for row in range(*span)] == list(range(rows))
    assert all(0 < stop - start <= batch_rows for start, stop in spans)
