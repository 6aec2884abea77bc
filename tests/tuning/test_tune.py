import shutil
import signal
import subprocess
import sys
import time
import tomllib
from pathlib import Path

import distributed
import filelock
import numpy as np
import pandas as pd
import pytest
import tomli_w
from sklearn.model_selection import train_test_split

import cfbench
from cfbench.benchmark.config import read_config
from cfbench.benchmark.plan import make_plan
from cfbench.cli.main import main

TEST_DIRECTORY = Path(__file__).parent


class Workspace:
    """A benchmark file with toy plugins in the working directory."""

    def __init__(self, capsys):
        self.capsys = capsys
        for plugin in (TEST_DIRECTORY / "fixed_step.py", TEST_DIRECTORY.parent / "toys.py"):
            shutil.copy(plugin, ".")
        self.write_config()

    def write_config(self, **keys):
        defaults = {
            "plugins": ["toys.py", "fixed_step.py"],
            "distances": ["manhattan"],
            "metrics": [],
            "datasets": {"square": {}},
            "models": {"halves": {}},
            "explainers": {"fixed_step": {}},
        }
        Path("b.toml").write_text(tomli_w.dumps(defaults | keys))

    def run_tune(self, *arguments, status=0):
        exit_status = main(["tune", "b.toml", "--jobs", "1", *map(str, arguments)])
        output, errors = self.capsys.readouterr()
        assert exit_status == status, errors
        return output, errors

    def read_tuned_params(self):
        """Read the tuned parameters, by explainer and distance."""
        entries = tomllib.loads(Path("b.tuned.toml").read_text())["override"]
        return {
            (label, entry["where"]["distance"]): table["params"]
            for entry in entries
            for label, table in entry["explainers"].items()
        }

    def read_trials(self, explainer="fixed_step"):
        (path,) = Path("b.tuning").glob(f"*-{explainer}-manhattan-*/trials.csv")
        return pd.read_csv(path)

    def pop_logged_lengths(self):
        """Return the lengths that the explainer received since the previous call."""
        lengths = set(map(float, Path("calls.log").read_text().split())) if Path("calls.log").exists() else set()
        Path("calls.log").unlink(missing_ok=True)
        return lengths

    def run_benchmark(self):
        return cfbench.run("b.toml", jobs=1).set_index("explainer")


@pytest.fixture
def workspace(tmp_path, monkeypatch, capsys, without_plots):
    monkeypatch.chdir(tmp_path)
    return Workspace(capsys)


def test_trials_are_ranked_by_missed_rows_then_distance(workspace):
    workspace.write_config(
        explainers={"fixed_step": {}, "fixed_offset": {"use": "fixed_step", "params": {"offset": 2}}, "mirror": {}}
    )
    output, _ = workspace.run_tune("--trials", 30, "--on-test-rows")

    trials = workspace.read_trials()
    best = trials.sort_values(["missed", "mean_distance"]).iloc[0]
    assert len(trials) == 30
    assert best["missed"] == 0 and trials["mean_distance"].min() < best["mean_distance"]
    # The explainer returns a candidate for every row, so only validation can produce these misses.
    assert trials.loc[trials["params.length"] < 0.45, "missed"].gt(0).all()
    tuned = workspace.read_tuned_params()
    assert tuned["fixed_step", "manhattan"] == {"length": best["params.length"], "offset": best["params.offset"]}
    assert isinstance(tuned["fixed_step", "manhattan"]["offset"], int)
    assert list(tuned["fixed_offset", "manhattan"]) == ["length"]
    assert len(tuned) == 2 and "mirror" not in output
    assert workspace.run_benchmark().loc["fixed_step", "mean_distance"] == pytest.approx(best["mean_distance"])

    importance = (
        pd.read_csv("b.tuning/importance.csv").query("explainer == 'fixed_step'").set_index("parameter")["importance"]
    )
    assert importance.sum() == pytest.approx(1) and importance["length"] > importance["offset"]
    assert "length" in Path("b.tuning/importance.svg").read_text()
    assert all("Found, of 120 rows" in path.read_text() for path in Path("b.tuning").glob("*/found.svg"))
    assert len(list(Path("b.tuning").glob("*/found.pdf"))) == 2


def test_fallbacks_find_the_rows_outside_the_sample_and_alternatives_reduce_distance(workspace):
    workspace.write_config(
        explainers={"fixed_step": {"params": {"offset": 0}}, "several": {"use": "fixed_step", "params": {"offset": 0}}}
    )
    workspace.run_tune("--trials", 24, "--rows", 3, "--on-test-rows", "--explainer", "fixed_step")
    without_alternatives = workspace.read_tuned_params()["fixed_step", "manhattan"]
    assert workspace.read_trials()["rows"].eq(3).all()
    assert (
        without_alternatives["length"] < 0.48 < without_alternatives["fallbacks"][-1]["length"]
        and "alternatives" not in without_alternatives
    )

    workspace.run_tune("--trials", 24, "--alternatives", 2, "--on-test-rows", "--explainer", "several")
    tuned = workspace.read_tuned_params()
    assert tuned["fixed_step", "manhattan"] == without_alternatives
    assert len(tuned["several", "manhattan"]["alternatives"]) == 2
    summary = workspace.run_benchmark()
    assert summary["reliability"].eq(1).all()
    assert (
        summary.loc["several", "mean_distance"]
        < 0.8 * workspace.read_trials("several").query("missed == 0").mean_distance.min()
    )


def test_resumed_search_is_identical_and_changed_model_invalidates_cache(workspace):
    workspace.write_config(distances=["manhattan", "euclidean"])
    command = [sys.executable, "-m", "cfbench", "tune", "b.toml", "--trials", "100000", "--jobs", "1"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        deadline = time.monotonic() + 90
        while not Path("calls.log").exists() or len(set(Path("calls.log").read_text().split())) < 12:
            assert process.poll() is None and time.monotonic() < deadline
            time.sleep(0.005)
        process.send_signal(signal.SIGKILL)
    before = workspace.pop_logged_lengths()
    count = len(before) + 8
    workspace.run_tune("--trials", count, "--distance", "manhattan")
    resumed = workspace.read_trials()
    first = set(resumed["params.length"][:10]) - set(resumed["params.length"][10:])
    assert first and first <= before and not first & workspace.pop_logged_lengths()
    workspace.run_tune("--trials", count)
    tuned = Path("b.tuned.toml").read_text()

    shutil.rmtree("b.tuning")
    Path("b.tuned.toml").unlink()
    workspace.run_tune("--trials", count, "--jobs", 2)
    pd.testing.assert_frame_equal(workspace.read_trials(), resumed, check_exact=True)
    assert Path("b.tuned.toml").read_text() == tuned

    workspace.pop_logged_lengths()
    workspace.write_config(models={"halves": {"params": {"threshold": 0.4}}})
    workspace.run_tune("--trials", 10)
    assert first <= workspace.pop_logged_lengths()
    assert not workspace.read_trials()["missed"].equals(resumed["missed"][:10])


def test_trials_that_fail_do_not_end_the_search(workspace):
    explainers = {
        "fixed_step": {"params": {"fault": "sometimes"}, "timeout": 1},
        "broken": {"use": "fixed_step", "params": {"fault": "always"}},
    }
    workspace.write_config(explainers=explainers)
    _, errors = workspace.run_tune("--trials", 15, status=1)
    trials = workspace.read_trials()
    assert trials["status"][:2].tolist() == ["error", "timeout"]
    assert trials["message"][2:].str.contains("too short", na=False).equals(trials["params.length"][2:] < 0.1)
    assert list(workspace.read_tuned_params()) == [("fixed_step", "manhattan")]
    assert "broken x manhattan is not tuned: RuntimeError: injected failure" in errors

    Path("fault_fixed").touch()
    workspace.run_tune("--trials", 15, "--explainer", "broken")
    assert len(workspace.read_tuned_params()) == 2


def test_defaults_with_lower_loss_are_kept(workspace):
    workspace.write_config(explainers={"fixed_step": {"params": {"has_optimal_default": True}}})
    workspace.run_tune("--trials", 12, "--space", "stepped", "--replace-defaults")
    assert workspace.read_tuned_params() == {("fixed_step", "manhattan"): {"length": 0.5}}
    assert set(workspace.read_trials()["params.length"]) <= set(np.arange(1, 7) / 10)

    output, _ = workspace.run_tune("--trials", 12, "--space", "stepped")
    assert workspace.read_tuned_params() == {} and "defaults" in output.splitlines()[3]


def test_the_default_rows_are_holdout_training_rows(workspace):
    workspace.write_config(explainers={"fixed_step": {"params": {"logs_rows": True}}})
    x_values = np.random.default_rng(0).random((400, 2))[:, 0]
    train, test = map(set, train_test_split(x_values, test_size=0.3, random_state=42))

    def pop_logged_rows():
        logs = [Path("rows.log"), Path("train.log")]
        logged_rows = [set(map(float, path.read_text().split())) for path in logs]
        for path in logs:
            path.unlink()
        return logged_rows

    assert "held-out training rows" in workspace.run_tune("--trials", 2)[0]
    explained, reference = pop_logged_rows()
    assert len(explained) == 70 and explained.isdisjoint(reference) and explained | reference == train
    workspace.run_tune("--trials", 2, "--on-test-rows")
    assert pop_logged_rows() == [test, train]


def test_each_seed_is_tuned_on_a_cluster_and_runs_with_its_own_parameters(workspace):
    def read_entries():
        return tomllib.loads(Path("b.tuned.toml").read_text())["override"]

    arguments = ["--trials", 3, "--replace-defaults"]
    workspace.write_config(seed=2)
    workspace.run_tune(*arguments)
    (local_entry,) = read_entries()
    assert "seed" not in local_entry["where"]

    workspace.write_config(seeds=[1, 2])
    shutil.rmtree("b.tuning")
    with distributed.LocalCluster(
        n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        workspace.run_tune(*arguments, "--scheduler", cluster.scheduler_address)
    assert [entry["where"]["seed"] for entry in read_entries()] == ["1", "2"]
    first, second = (entry["explainers"]["fixed_step"]["params"] for entry in read_entries())
    assert first != second == local_entry["explainers"]["fixed_step"]["params"]
    assert [group.cells[0].params for group in make_plan(read_config(Path("b.toml"))).groups] == [first, second]
    assert workspace.run_benchmark().loc["fixed_step", "status"] == "ok"


def test_focus_with_the_published_search_space(workspace):
    models = {"dt": {"use": "decision_tree", "params": {"max_depth": 3}}}
    workspace.write_config(plugins=[], datasets={"compas": {"rows": 64}}, models=models, explainers={"focus": {}})
    workspace.run_tune("--trials", 12, "--rows", 16, "--on-test-rows", "--space", "paper", "--replace-defaults")
    params = workspace.read_tuned_params()["focus", "manhattan"]
    assert params.keys() - {"fallbacks"} == {"sigma", "distance_weight", "learning_rate"}
    assert params["sigma"] in range(1, 21)
    assert workspace.run_benchmark().loc["focus", "reliability"] == 1


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--scheduler", "nonsense://"], 2, "no Dask scheduler at nonsense://"),
        (["--trials", 0], 2, "--trials must be at least 1, not 0"),
        (["--model", "halfs"], 2, "--model: unknown model 'halfs'. Did you mean 'halves'?"),
        (["--explainer", "mirror"], 2, "no `search_space` is declared by mirror"),
        (["--space", "steped"], 2, "explainers.fixed_step: unknown search space 'steped'. Did you mean 'stepped'?"),
        (["--space", "backwards"], 1, "invalid search space"),
        (["--explainer", "fixed"], 0, "the benchmark file sets every parameter"),
    ],
)
def test_nothing_is_written_without_a_search(workspace, arguments, status, message):
    fixed = {"use": "fixed_step", "params": {"length": 1, "offset": 0}}
    workspace.write_config(explainers={"fixed_step": {}, "mirror": {}, "fixed": fixed})
    assert message in workspace.run_tune(*arguments, status=status)[1]
    assert not Path("b.tuned.toml").exists()


def test_locked_directory_and_corrupt_cache_are_rejected(workspace):
    Path("b.tuning").mkdir()
    with filelock.FileLock("b.tuning/.lock"):
        assert "another search is using b.tuning" in workspace.run_tune(status=2)[1]
    Path("b.tuning/trials.sqlite").write_text("not a database" * 100)
    assert "trials.sqlite is corrupt" in workspace.run_tune(status=2)[1]
