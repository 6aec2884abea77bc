"""Built-in plugins through the whole harness, checked against models fitted here."""

from pathlib import Path

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from pandas.testing import assert_frame_equal

import cfbench
from cfbench.benchmark.config import read_config
from cfbench.benchmark.plan import make_plan
from cfbench.cli.main import main
from cfbench.results.loading import read_results

ROOT = Path(__file__).parents[2]


def test_the_default_benchmark_finds_every_row_and_beats_no_optimum(tmp_path, monkeypatch):
    monkeypatch.setenv("CFBENCH_HOME", str(tmp_path / "nothing fetched"))
    few_rows = "".join(f"[[override]]\ndatasets.{name}.rows = 4\n" for name in ("compas", "german", "adult"))
    (tmp_path / "benchmarks.toml").write_text((ROOT / "benchmarks.toml").read_text() + few_rows)
    summary = cfbench.run(tmp_path / "benchmarks.toml", out=tmp_path / "results")
    assert len(summary) == 3 * 5 * 6 * 4
    assert (summary["status"] == "ok").all()
    assert (summary.query("explainer in ['focus_multistart', 'exact']")["found"] == 4).all()
    assert summary["optimum_gap"].min() > -1e-3
    assert_frame_equal(
        summary.iloc[:, :13], pd.read_csv(tmp_path / "results/summary.csv").iloc[:, :13], check_dtype=False
    )


def test_stored_counterfactuals_flip_a_saved_model_under_its_constraints(project):
    rng = np.random.default_rng(0)
    features = pd.DataFrame(
        {
            "age": rng.integers(18, 80, 400),
            "distance": np.where(rng.random(400) < 0.1, np.nan, rng.normal(size=400)),
            "region": pd.Categorical(rng.choice(["north", "=SUM(A1)", "south"], 400)),
        }
    )
    labels = (features["distance"].fillna(0) + (features["region"] == "north") + features["age"] / 80 > 1).astype(int)
    model = LGBMClassifier(n_estimators=10, verbose=-1).fit(features[:350], labels[:350])
    model.booster_.save_model(project.directory / "model.txt")
    features.assign(label=labels)[:350].to_csv(project.directory / "train.csv", index=False, sep=";")
    features.assign(label=labels)[350:].to_parquet(project.directory / "test.parquet")
    project.write_config(
        datasets={"own": {"path": "train.csv", "test": "test.parquet", "target": "label", "immutable": ["age"]}},
        models={"saved": {"path": "model.txt"}},
        explainers={"exact": {}},
    )
    _, errors = project.run()
    assert "integer: age" in errors
    stored = project.read_counterfactuals()
    rows, points = features[350:].iloc[stored["row"]], stored[features.columns].astype(features.dtypes)
    assert len(stored) + project.read_summary().loc["exact", "infeasible"] == 50
    assert len(stored) > 40
    assert (model.predict(points) != model.predict(rows)).all()
    assert points["age"].tolist() == rows["age"].tolist()
    assert points["distance"].isna().tolist() == rows["distance"].isna().tolist()
    assert stored["age"].dtype == np.int64
    assert set(stored["distance_"]) == {"manhattan"}
    assert read_results(project.directory / "results").models.loc[0, "accuracy"] == model.score(
        features[350:], labels[350:]
    )


def test_the_starter_file_makes_a_plan_and_overwrites_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["init"]) == 0
    assert len(make_plan(read_config(Path("benchmarks.toml"))).groups) == 6
    Path("benchmarks.toml").write_text("mine")
    assert main(["init"]) == 2
    assert Path("benchmarks.toml").read_text() == "mine"


def test_any_label_makes_a_file_name_of_its_own(project):
    labels = ["../up", "..|up", "信" * 100, "信" * 101]
    project.write_config(datasets={label: {"use": "square", "rows": rows + 1} for rows, label in enumerate(labels)})
    project.run_in_subprocess()
    assert sorted(len(pd.read_parquet(each)) for each in project.directory.glob("results/counterfactuals/*")) == [
        1,
        2,
        3,
        4,
    ]
