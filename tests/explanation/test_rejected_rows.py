"""A row that the model cannot predict gets the status `rejected`, and the other rows are explained as without it."""

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import AdaBoostClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from xgboost import XGBClassifier

import cfbench
from cfbench.cli.main import main
from tests.explanation.test_api import APPROVED, TRAIN

JOBS = TRAIN.assign(job=np.where(TRAIN.age % 2, "cook", "nurse"))
LABELS = APPROVED ^ (JOBS.job == "cook")
ROWS = JOBS[:5].assign(job=["pilot", "cook", "nurse", "cok", "cook"])
IS_REJECTED = np.array([True, False, False, True, False])


def fit_pipeline(estimator, train=JOBS, **encoder_params):
    columns = make_column_transformer((OneHotEncoder(**encoder_params), ["job"]), remainder="passthrough")
    return make_pipeline(columns, estimator).fit(train, LABELS)


def fit_xgboost():
    return XGBClassifier(n_estimators=5, enable_categorical=True).fit(JOBS.astype({"job": "category"}), LABELS)


@pytest.mark.parametrize("fit_model", [lambda: fit_pipeline(DecisionTreeClassifier(max_depth=4)), fit_xgboost])
def test_other_rows_are_explained_as_without_the_unseen_categories(fit_model, caplog):
    model, min_probability = fit_model(), np.array([0.9, 0.6, 0.7, 0.9, 0.55])
    result = cfbench.explain(model, ROWS, train=JOBS, min_probability=min_probability)
    expected = cfbench.explain(model, ROWS[~IS_REJECTED], train=JOBS, min_probability=min_probability[~IS_REJECTED])

    assert expected.found.all()
    assert result.status.tolist() == ["rejected", "found", "found", "rejected", "found"]
    pd.testing.assert_frame_equal(result.counterfactuals[~IS_REJECTED], expected.counterfactuals, check_dtype=False)
    pd.testing.assert_frame_equal(result.changes, expected.changes)
    pd.testing.assert_frame_equal(result.alternatives, expected.alternatives)
    assert result.predicted[~IS_REJECTED].tolist() == expected.predicted.tolist()
    assert result.counterfactuals[IS_REJECTED].isna().all(axis=None)
    assert result.predicted[IS_REJECTED].tolist() == [None, None]
    assert not result.proved[IS_REJECTED].any()
    for values in (result.distance, result.lower_bound, result.output_before, result.output_after):
        assert np.isnan(values[IS_REJECTED]).all()
    assert "row 3: the model cannot predict it; column 'job': unknown category 'cok'. Did you mean 'cook'?" in str(
        result
    )
    assert str(result).endswith("5 rows: 3 found (3 proved nearest), 2 that the model cannot predict")
    assert "cannot predict 2 rows" in caplog.text


def test_a_regressor_rejects_rows_too():
    result = cfbench.explain(fit_pipeline(DecisionTreeRegressor(max_depth=4)), ROWS, train=JOBS, target=(0.9, None))
    assert (result.status == "rejected").tolist() == np.isnan(result.predicted).tolist() == IS_REJECTED.tolist()


def test_a_label_that_the_model_accepts_is_explained():
    lenient = fit_pipeline(DecisionTreeClassifier(max_depth=4), handle_unknown="ignore")
    assert cfbench.explain(lenient, ROWS, train=JOBS).found.all()
    knows_pilots = fit_pipeline(DecisionTreeClassifier(max_depth=4), categories=[["cook", "nurse", "pilot"]])
    assert cfbench.explain(knows_pilots, ROWS, train=JOBS).found.tolist() == [True, True, True, False, True]


def test_a_missing_value_that_the_model_rejects_fails_only_its_row():
    model = AdaBoostClassifier(n_estimators=5).fit(TRAIN, APPROVED)
    result = cfbench.explain(model, TRAIN[:3].assign(income=[3e4, np.nan, 4e4]), train=TRAIN)
    assert result.status.tolist() == ["found", "rejected", "found"]
    assert "column 'income': the value is missing" in str(result)


def test_an_error_is_raised_if_every_row_is_rejected():
    with pytest.raises(cfbench.InputError, match=r"data row 1, column 'job'.*'pilot'"):
        cfbench.explain(fit_xgboost(), ROWS[IS_REJECTED], train=JOBS)


def test_command_keeps_the_position_of_a_rejected_row(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fit_xgboost().save_model("model.json")
    JOBS.to_csv("train.csv", index=False)
    ROWS.to_csv("rows.csv", index=False)
    files = ["--model", "model.json", "--train", "train.csv", "--rows", "rows.csv", "--out", "out.csv"]
    assert main(["explain", *files, "--with-status"]) == 1
    assert (pd.read_csv("out.csv").status == "rejected").tolist() == IS_REJECTED.tolist()
