"""The constraint options give the same counterfactuals in Python, on the command line and in a benchmark file."""

import argparse

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier

import cfbench
from cfbench.cli import explain as command

OPTIONS = {
    "weights": {"debt": 3},
    "steps": {"term": 6},
    "ordered": {"grade": [3, 1, 2]},
    "increase_only": ["grade"],
    "transitions": {"branch": {1: [2], 2: []}},
    "rules": ["`net pay` <= 1.2 * old.`net pay`", "debt >= old.floor"],
    "derived": {"ratio": "debt / `net pay`"},
}
FLAGS = [
    *("--weights", "debt=3"),
    *("--steps", "term=6"),
    *("--ordered", "grade=3,1,2"),
    *("--increase-only", "grade"),
    *("--transitions", "branch=1:2", "branch={2 = []}"),
    *("--rules", *OPTIONS["rules"]),
    *("--derived", "ratio = debt / `net pay`"),
]
BENCHMARK = """
distances = ["manhattan"]
[datasets.loans]
path = "train.csv"
test = "rows.csv"
target = "label"
drop = ["floor"]
weights = { debt = 3 }
steps = { term = 6 }
ordered = { grade = [3, 1, 2] }
increase_only = ["grade"]
transitions = { branch = { 1 = [2], 2 = [] } }
rules = ["`net pay` <= 1.2 * old.`net pay`", "debt >= old.floor"]
derived = { ratio = "debt / `net pay`" }
[models.saved]
path = "model.txt"
[explainers.nearest_neighbour]
"""


@pytest.fixture
def expected(tmp_path, monkeypatch):
    """Write the input files, and return the counterfactuals of the Python call."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    ranges = {"net pay": (1000, 9000), "debt": (0, 60), "term": (6, 61), "grade": (1, 4), "branch": (1, 4)}
    train = pd.DataFrame({name: rng.integers(*ends, 300) for name, ends in ranges.items()})
    train["net pay"] /= 100
    train["ratio"] = train["debt"] / train["net pay"]
    labels = (train["ratio"] + train["term"] / 40 < 1.4).astype(int)
    model = LGBMClassifier(n_estimators=10, num_leaves=6, verbose=-1, n_jobs=1).fit(train, labels)
    model.booster_.save_model("model.txt")
    table = train.assign(floor=train["debt"] // 2, label=labels)
    table.to_csv("train.csv", index=False)
    table[:10].to_csv("rows.csv", index=False)

    result = cfbench.explain(model, table[:10], train=train, explainer="nearest_neighbour", **OPTIONS)
    counterfactuals = result.counterfactuals[result.status == "found"].astype(float)
    assert len(counterfactuals) >= 7
    assert (counterfactuals["debt"] >= counterfactuals["floor"]).all()
    return counterfactuals[train.columns]


def test_command_line_matches_python(expected):
    parser = argparse.ArgumentParser()
    command.add_arguments(parser)
    files = ["--model", "model.txt", "--train", "train.csv", "--rows", "rows.csv", "--out", "out.csv"]
    assert command.execute_command(parser.parse_args([*files, "--explainer", "nearest_neighbour", *FLAGS])) == 0
    written = pd.read_csv("out.csv")
    np.testing.assert_allclose(written[expected.columns].dropna(), expected, rtol=1e-12)


def test_benchmark_file_matches_python(expected, tmp_path, without_plots):
    (tmp_path / "benchmark.toml").write_text(BENCHMARK)
    cfbench.run("benchmark.toml", out="results", jobs=1)
    (path,) = (tmp_path / "results" / "counterfactuals").rglob("*.parquet")
    np.testing.assert_array_equal(pd.read_parquet(path)[expected.columns].astype(float).dropna(), expected)
