"""The datasets of scikit-learn and UCI. Fetches are from a directory."""

import pytest
from cfbench_datasets.scikit_learn import SCIKIT_LEARN_DATASETS
from cfbench_datasets.uci import UCI_DATASETS, Seeds

import cfbench
from cfbench.cli.main import main

# Rows, features and classes (0 for regression), as the data sets' own descriptions give them.
EXPECTED_SHAPES = {
    "breast_cancer": (569, 30, 2),
    "iris": (150, 4, 3),
    "digits": (1797, 64, 10),
    "diabetes": (442, 10, 0),
    "taiwan_credit": (30_000, 23, 2),
    "bank_marketing": (45_211, 15, 2),
    "spambase": (4601, 57, 2),
    "student": (649, 30, 0),
    "south_german": (1000, 20, 2),
    "banknote": (1372, 4, 2),
    "ionosphere": (351, 34, 2),
    "seeds": (210, 7, 3),
    "obesity": (2111, 16, 7),
    "letter": (20_000, 16, 26),
    "concrete": (1030, 8, 0),
    "abalone": (4177, 8, 0),
    "bike": (731, 11, 0),
}


@pytest.fixture(autouse=True)
def use_empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CFBENCH_HOME", str(tmp_path / "home"))


@pytest.mark.parametrize("dataset", [*SCIKIT_LEARN_DATASETS, *UCI_DATASETS], ids=lambda dataset: dataset.name)
def test_shape_and_classes(dataset, request):
    if dataset in UCI_DATASETS:
        dataset().fetch(str(request.getfixturevalue("shared") / "datasets"))
    data = dataset().load()
    is_regression = not data.options.keys().isdisjoint({"target_range", "target_shift"})
    class_count = 0 if is_regression else data.table[data.target].nunique()
    assert (len(data.table), data.table.shape[1] - 1, class_count) == EXPECTED_SHAPES[dataset.name]
    assert not data.table.isna().any(axis=None)


def test_every_dataset_runs_with_its_defaults_or_another_interval(shared, tmp_path, without_plots):
    assert main(["fetch", *(each.name for each in UCI_DATASETS), "--from", str(shared / "datasets")]) == 0
    tables = "".join(f"[datasets.{name}]\nrows = 3\n" for name in EXPECTED_SHAPES)
    (tmp_path / "all.toml").write_text(
        f'distances = ["manhattan"]\nmetrics = []\n{tables}'
        '[datasets.busy_days]\nuse = "bike"\nrows = 3\ntarget_range = [6000, inf]\n'
        "[models.decision_tree]\nparams = { max_depth = 5 }\n[explainers.nearest_neighbour]\n"
    )
    summary = cfbench.run(tmp_path / "all.toml", out=tmp_path / "results", jobs=1)
    assert summary["status"].tolist() == ["ok"] * 18 and (summary["rows"] == 3).all()


def test_a_missing_dataset_names_its_fetch_command():
    with pytest.raises(cfbench.Unavailable, match="cfbench fetch seeds"):
        Seeds().load()


def test_a_wrong_file_is_refused_and_the_others_are_fetched(shared, tmp_path, capsys):
    (tmp_path / "seeds.csv").write_text("1,2,3\n")
    (tmp_path / "concrete.csv").write_bytes((shared / "datasets" / "concrete.csv").read_bytes())
    assert main(["fetch", "seeds", "concrete", "--from", str(tmp_path)]) == 2
    assert "seeds.csv is corrupt" in capsys.readouterr().err
    assert [path.name for path in (tmp_path / "home" / "uci").iterdir()] == ["concrete.csv"]
