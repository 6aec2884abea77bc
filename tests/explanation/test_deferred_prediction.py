"""A later small call makes one native prediction, which still decides every result."""

import functools
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import ExtraTreesRegressor, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

import cfbench
from cfbench.registry.plugins import get_installed_registry
from tests.explanation.test_api import APPROVED, TRAIN
from tests.explanation.test_context_cache import MODELS

ROW = TRAIN[7:8]


def patch_predict(monkeypatch, estimator_class, edit_classes=lambda rows, classes: classes):
    """Record the rows of each `predict`, and edit its result. No fingerprint can detect this change."""
    calls, predict = [], estimator_class.predict

    @functools.wraps(predict)
    def patched_predict(self, rows, **keywords):
        calls.append(pd.DataFrame(rows, columns=TRAIN.columns))
        return edit_classes(calls[-1], predict(self, rows, **keywords))

    monkeypatch.setattr(estimator_class, "predict", patched_predict)
    return calls


@pytest.mark.parametrize("name", MODELS)
def test_one_native_call_predicts_the_row_and_its_counterfactual(name, monkeypatch):
    model = MODELS[name]().fit(TRAIN, APPROVED)
    expected = cfbench.explain(pickle.loads(pickle.dumps(model)), ROW, train=TRAIN)
    cfbench.explain(model, TRAIN[:1], train=TRAIN)
    calls = patch_predict(monkeypatch, type(model))
    result = cfbench.explain(model, ROW, train=TRAIN)

    (predicted_rows,) = calls
    for frame in (ROW, result.counterfactuals):
        assert (predicted_rows.to_numpy() == frame.to_numpy()).all(axis=1).any()
    pd.testing.assert_frame_equal(result.counterfactuals, expected.counterfactuals, check_exact=True)
    assert str(result) == str(expected)
    assert result.output_after == pytest.approx(model.predict_proba(result.counterfactuals).max(), abs=1e-6)


def test_a_linear_model_gives_the_same_result_in_a_later_call():
    model = LogisticRegression(max_iter=1000).fit(TRAIN, APPROVED)
    first, later = (cfbench.explain(model, ROW, train=TRAIN) for _ in range(2))
    assert later.found.all() and str(later) == str(first)
    assert model.predict(later.counterfactuals) != model.predict(ROW)


def test_a_linear_model_is_called_once_and_its_result_survives_a_refit(monkeypatch):
    train = TRAIN.astype(float)
    model = LogisticRegression(max_iter=1000).fit(train, APPROVED)
    expected = cfbench.explain(model, train[7:8], train=train)
    calls = patch_predict(monkeypatch, LogisticRegression)
    result = cfbench.explain(model, train[7:8], train=train)
    assert len(calls) == 1
    assert result.output_after == pytest.approx(model.predict_proba(result.counterfactuals).max(), abs=1e-12)
    expected_text = str(expected)
    model.fit(train, ~APPROVED)
    assert str(result) == expected_text


@pytest.mark.parametrize("model", [DecisionTreeClassifier(max_depth=3), LogisticRegression(max_iter=1000)])
def test_a_result_pickles(model):
    train = TRAIN.astype(float)
    model.fit(train, APPROVED)
    for _ in range(2):
        result = cfbench.explain(model, train[:1], train=train)
        assert str(pickle.loads(pickle.dumps(result))) == str(result)


def test_a_counterfactual_that_the_native_model_rejects_is_invalid(monkeypatch):
    model = MODELS["tree"]().fit(TRAIN, APPROVED)
    row_class = cfbench.explain(model, ROW, train=TRAIN).predicted[0]
    patch_predict(monkeypatch, DecisionTreeClassifier, lambda rows, classes: np.full_like(classes, row_class))
    result = cfbench.explain(model, ROW, train=TRAIN, immutable=iter(()))
    assert result.status.tolist() == ["invalid"] and not result.proved.any()


def test_the_native_model_decides_the_class_of_the_row(monkeypatch):
    model = MODELS["tree"]().fit(TRAIN, APPROVED)
    (other_class,) = set(model.classes_) - set(cfbench.explain(model, ROW, train=TRAIN).predicted)
    patch_predict(monkeypatch, DecisionTreeClassifier, lambda rows, classes: np.full_like(classes, other_class))
    result = cfbench.explain(model, ROW, train=TRAIN, target=other_class)
    assert result.predicted.tolist() == [other_class] and result.distance.tolist() == [0]


def test_a_declined_table_is_built_once(monkeypatch):
    model = LogisticRegression(max_iter=1000).fit(TRAIN, APPROVED)
    model_class, calls = type(get_installed_registry().wrap(model)), []
    monkeypatch.setattr(model_class, "trees", lambda self: calls.append(self) or cfbench.Model.trees(self))
    for _ in range(2):
        with pytest.raises(cfbench.Unsupported, match="not a tree model"):
            cfbench.explain(model, ROW, train=TRAIN, explainer="feature_tweaking")
    assert len(calls) == 1


@pytest.mark.parametrize("missing", [np.nan, 3.0])
def test_xgboost_reads_an_array_as_it_reads_numeric_columns(missing):
    rng, row_count = np.random.default_rng(0), 400
    columns = {dtype: rng.normal(0, 3, row_count).astype(dtype) for dtype in ("f2", "f4", "f8", "i1", "?")}
    frame = pd.DataFrame(columns).assign(large=2**24 + rng.integers(40, size=row_count))
    frame.loc[::7, "f8"] = np.nan
    model = XGBClassifier(n_estimators=20, missing=missing).fit(frame, rng.integers(2, size=row_count))
    adapted = get_installed_registry().wrap(model).with_container(cfbench.Container("pandas"))
    assert np.array_equal(adapted.predict_proba_native(frame), model.predict_proba(frame))


@pytest.mark.parametrize("forest_class", [RandomForestClassifier, ExtraTreesRegressor])
def test_the_optimized_forest_prediction_is_bit_identical(forest_class):
    model = forest_class(20, min_samples_leaf=3, random_state=0).fit(TRAIN, TRAIN.age.astype(int) % 3)
    adapted = get_installed_registry().wrap(model)
    assert np.array_equal(adapted.predict(TRAIN), model.predict(TRAIN))
    if not adapted.is_regressor:
        assert np.array_equal(adapted.probabilities(TRAIN), model.predict_proba(TRAIN))
