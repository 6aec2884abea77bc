import itertools
import shutil
from pathlib import Path

import pandas as pd
import pytest
from cfbench_focus import Focus

import cfbench
from cfbench.benchmark.config import ExplainerTable, read_config
from cfbench.cli.main import main

EXPERIMENTS = Path(__file__).parents[2] / "experiments"


def iter_focus_params(name):
    config = read_config(EXPERIMENTS / f"{name}.toml")
    benchmark = config.benchmark
    for dataset, model, distance in itertools.product(benchmark.datasets, benchmark.models, benchmark.distances):
        labels = {"dataset": dataset, "model": model, "explainer": "focus", "distance": distance}
        if not any(where.match_labels(labels) for where in benchmark.exclude):
            yield Focus.Params(**config.resolve_table(ExplainerTable, labels).params)


@pytest.mark.parametrize(("name", "cell_count"), [("paper_pretrained", 42), ("paper_retrained", 60)])
def test_every_cell_is_tuned(name, cell_count):
    assert [bool(params.sigma) for params in iter_focus_params(name)] == [True] * cell_count


@pytest.mark.parametrize(("name", "cell_count"), [("paper_settings_pretrained", 2), ("paper_settings_retrained", 48)])
def test_every_cell_has_one_run_from_the_paper(name, cell_count):
    cell_params = list(iter_focus_params(name))
    assert len(cell_params) == cell_count
    assert all(params.sigma and params.distance_weight and params.learning_rate for params in cell_params)
    assert not any(params.alternatives or params.fallbacks for params in cell_params)


def test_multistart_reaches_the_hardest_cells_of_table_1(shared, tmp_path, monkeypatch, without_plots):
    monkeypatch.setenv("CFBENCH_HOME", str(tmp_path / "home"))
    assert main(["fetch", "--from", str(shared / "focus-paper")]) == 0
    file = tmp_path / "wine.toml"
    file.write_text(
        'distances = ["euclidean", "manhattan"]\nmetrics = []\n[datasets.wine]\n[models.paper_ab]\n'
        "[explainers.focus_multistart]\n"
    )
    shutil.copy(EXPERIMENTS / "paper_pretrained.tuned.toml", tmp_path / "wine.tuned.toml")
    summary = cfbench.run(file, tmp_path / "results", jobs=1).set_index("distance")

    published = pd.read_csv(shared / "expected/published.csv").query("table == 1 and dataset == 'wine'")
    original = published.query("model == 'ab' and measured_by == 'Lucic et al. 2022'").set_index("distance")
    assert summary["found"].eq(1470).all()
    assert (summary["mean_distance"].round(3) <= original["mean_distance"][summary.index]).all()
