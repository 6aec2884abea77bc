"""Inputs on which an adapter's optimized prediction could differ from that of the user's own object."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from cfbench_model_adapters.scikit_learn_models import ForestModel, SklearnModel
from lightgbm import LGBMClassifier
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline, make_union
from sklearn.preprocessing import MaxAbsScaler, OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier
from xgboost import DMatrix, XGBClassifier, train

import cfbench
from cfbench.features.one_hot import find_groups
from cfbench.registry.plugins import Registry, get_installed_registry

RNG = np.random.default_rng(11)
NUMBERS = pd.DataFrame({"rooms": RNG.integers(1, 9, 300), "area": RNG.uniform(20, 200, 300)})
HEATING = RNG.choice(["gas", "oil", "wood"], 300)
LABELS = (NUMBERS.rooms / 8 + NUMBERS.area / 200 + RNG.normal(0, 0.1, 300) > 1.1).to_numpy().astype(int)


def make_lightgbm(**params):
    return LGBMClassifier(**{"n_estimators": 8, "num_leaves": 6, "verbose": -1, "n_jobs": 1} | params)


def make_tree():
    return DecisionTreeClassifier(max_depth=4, random_state=0)


def explain_and_check(model, data, **options):
    result = cfbench.explain(model, data[:40], train=data, **options)
    assert result.found.all()
    np.testing.assert_array_equal(result.predicted, model.predict(data[:40]))
    assert (model.predict(result.counterfactuals) != result.predicted).all()
    return result


def test_validation_does_not_use_the_adapters_optimized_prediction(monkeypatch):
    model = make_tree().fit(NUMBERS, LABELS)
    monkeypatch.setattr(SklearnModel, "predict", lambda self, frame: np.zeros(len(frame), dtype=int))
    explain_and_check(model, NUMBERS)


@pytest.mark.parametrize("dtype", ["int8", "int16", "Int16", "int64"])
def test_integers_beside_float32_through_a_scaler(dtype):
    frame = NUMBERS.astype({"rooms": dtype, "area": "float32"})
    result = explain_and_check(make_pipeline(StandardScaler(), make_lightgbm()).fit(frame, LABELS), frame)
    assert result.proved.all() and result.counterfactuals.dtypes.equals(frame.dtypes)


def test_infeasible_rows_do_not_change_the_precision_of_the_others():
    frame = NUMBERS.astype({"rooms": "int16", "area": "float32"})
    model = make_pipeline(StandardScaler(), make_lightgbm()).fit(frame, LABELS)
    result = cfbench.explain(model, frame, train=frame, immutable="rooms", increase_only="area")
    assert 0 < result.found.sum() < len(frame)
    assert (model.predict(result.counterfactuals[result.found]) != result.predicted[result.found]).all()


def test_none_and_nan_are_different_categories():
    heating = pd.Series(np.resize(np.array([None, np.nan, "gas"], dtype=object), 300), dtype=object)
    frame = NUMBERS.assign(heating=heating)
    is_none = np.arange(300) % 3 == 0
    encoder = make_column_transformer((OneHotEncoder(), ["heating"]), remainder="passthrough")
    model = make_pipeline(encoder, make_tree()).fit(frame, is_none ^ (frame.area > 90))
    for rows in (frame[0:30:3], frame[1:30:3]):
        result = cfbench.explain(model, rows, train=frame)
        np.testing.assert_array_equal(result.predicted, model.predict(rows))
        assert (model.predict(result.counterfactuals) != result.predicted).all()
    with pytest.raises(cfbench.InputError, match=r"'heating'.* both NaN and None"):
        cfbench.explain(model, frame[:2], train=frame)


def test_lightgbm_rounds_an_integer_array_to_float32():
    array = (NUMBERS.to_numpy() * [1, 1e5] + [0, 2**30]).astype(np.int64)
    result = explain_and_check(make_lightgbm().fit(array, LABELS), array)
    assert result.proved.all() and result.counterfactuals.dtype == np.int64


@pytest.mark.parametrize("structure", ["nested", "search", "union", "matrix", "zero_as_missing"])
def test_zero_takes_the_missing_branch(structure):
    frame = pd.DataFrame({"loan": np.arange(300.0) * (np.arange(300) % 4 > 0), "heating": HEATING})
    labels = ((frame.loan == 0) | (frame.loan > 250)).astype(int)
    booster, parts = (
        XGBClassifier(n_estimators=5, n_jobs=1),
        [("passthrough", ["loan"]), (OneHotEncoder(), ["heating"])],
    )
    columns = make_column_transformer(*parts, sparse_threshold=1)
    model = {
        "nested": make_pipeline(columns, make_pipeline(MaxAbsScaler(), booster)),
        "search": make_pipeline(columns, GridSearchCV(booster, {"max_depth": [2]}, cv=2)),
        "union": make_pipeline(make_union(*map(make_column_transformer, parts)), booster),
        "matrix": booster,
        "zero_as_missing": make_pipeline(columns, make_lightgbm(zero_as_missing=True, learning_rate=0.5)),
    }[structure]
    data = sparse.csr_matrix(frame[["loan"]].to_numpy()) if structure == "matrix" else frame
    model.fit(data, labels)
    result = cfbench.explain(model, data[49:50], train=data, decrease_only=[0 if structure == "matrix" else "loan"])
    assert result.changes.new.tolist() == [0] and result.proved.all()
    assert model.predict(result.counterfactuals).tolist() == [1]
    explain_and_check(model, data)


def test_explicit_zeros_are_refused_for_xgboost():
    matrix = sparse.csr_matrix(NUMBERS.to_numpy())
    model = XGBClassifier(n_estimators=2, n_jobs=1).fit(matrix, LABELS)
    matrix.data[0] = 0
    with pytest.raises(cfbench.InputError, match="eliminate_zeros"):
        cfbench.explain(model, matrix[:2], train=matrix)


@pytest.mark.parametrize("base", [Pipeline, GridSearchCV])
def test_subclass_with_its_own_predict_is_opaque(base):
    class Inverted(base):
        def predict(self, frame):
            return 1 - super().predict(frame)

    arguments = [[("scale", StandardScaler()), ("tree", make_tree())]] if base is Pipeline else [make_tree(), {}]
    model = Inverted(*arguments).fit(NUMBERS, LABELS)
    explain_and_check(model, NUMBERS, explainer="nearest_neighbour")
    with pytest.raises(cfbench.Unsupported, match="Inverted"):
        cfbench.explain(model, NUMBERS[:1], train=NUMBERS)


def test_subclass_with_its_own_transform_is_declined():
    class FoldingScaler(StandardScaler):
        def transform(self, frame):
            return np.abs(super().transform(frame))

    with pytest.raises(cfbench.Unsupported, match="FoldingScaler"):
        cfbench.node_table(make_pipeline(FoldingScaler(), make_tree()).fit(NUMBERS, LABELS))


def test_lightgbm_early_stopping_in_prediction():
    model = make_lightgbm(pred_early_stop=True, pred_early_stop_freq=1, pred_early_stop_margin=0.1)
    explain_and_check(model.fit(NUMBERS, LABELS), NUMBERS, explainer="nearest_neighbour")
    with pytest.raises(cfbench.Unsupported, match="pred_early_stop"):
        cfbench.node_table(model)


def test_one_versus_all_table_follows_the_cutoff():
    model = make_lightgbm(objective="multiclassova", num_class=2, learning_rate=0.3).fit(NUMBERS, LABELS)
    table = cfbench.make_problem(model, NUMBERS, train=NUMBERS, cutoff=0.8).table
    np.testing.assert_array_equal(table.predict(NUMBERS), model.predict_proba(NUMBERS)[:, 1] >= 0.8)


def test_one_hot_groups_in_any_order():
    frame = pd.get_dummies(pd.DataFrame({"heating": HEATING, "rooms": NUMBERS.rooms % 2}).astype(str))
    names = ["heating_oil", "rooms_0", "heating_wood", "rooms_1", "heating_gas"]
    groups = find_groups(names, frame[names].to_numpy(float), names)
    assert groups == {"heating": ("heating_oil", "heating_wood", "heating_gas"), "rooms": ("rooms_0", "rooms_1")}


@pytest.mark.parametrize(("last", "explainer"), [(make_tree(), "exact"), (LogisticRegression(), "nearest_neighbour")])
def test_dropped_columns_are_carried_unchanged(last, explainer):
    carried = pd.DataFrame({"id": 2**60 + np.arange(300), "built": pd.date_range("1990", periods=300)})
    frame = pd.concat([carried, NUMBERS], axis=1)
    model = make_pipeline(make_column_transformer((StandardScaler(), list(NUMBERS))), last).fit(frame, LABELS)
    result = explain_and_check(model, frame, explainer=explainer, immutable="id")
    pd.testing.assert_frame_equal(result.counterfactuals[list(carried)], carried[:40])
    explain_and_check(model, NUMBERS, explainer=explainer)


def test_dropped_column_of_an_array():
    array = np.column_stack([np.arange(300), NUMBERS])
    model = make_pipeline(make_column_transformer((StandardScaler(), [1, 2])), make_tree()).fit(array, LABELS)
    np.testing.assert_array_equal(explain_and_check(model, array).counterfactuals[:, 0], np.arange(40))
    np.testing.assert_array_equal(cfbench.node_table(model).predict(array), model.predict(array))


def test_polars_frame_keeps_its_schema_and_identifiers():
    frame = pl.from_pandas(NUMBERS.assign(heating=HEATING)).with_columns(
        pl.col("heating").cast(pl.Enum(["wood", "oil", "gas"])),
        id=pl.Series([None, *range(2**60, 2**60 + 299)]),
        built=pl.date(1990, 1, 1),
    )
    columns = make_column_transformer((StandardScaler(), list(NUMBERS)), (OneHotEncoder(), ["heating"]))
    model = make_pipeline(columns, make_tree()).fit(frame, LABELS ^ (HEATING == "oil"))
    counterfactuals = explain_and_check(model, frame).counterfactuals
    assert counterfactuals.schema == frame.schema
    assert counterfactuals["id", "built"].equals(frame["id", "built"][:40])


def test_unseen_category_names_its_row_and_column():
    frame = NUMBERS.assign(area=NUMBERS.area.mask(NUMBERS.rooms == 1), heating=HEATING)
    columns = make_column_transformer((OneHotEncoder(), ["heating"]), remainder="passthrough")
    model = make_pipeline(columns, make_tree()).fit(frame, LABELS)
    with pytest.raises(cfbench.InputError, match=r"data row 24, column 'heating'.*'solar'"):
        cfbench.make_problem(model, frame.assign(heating=np.where(frame.index == 23, "solar", HEATING)), train=frame)


def test_xgboost_file_without_categories_refuses_integer_labels():
    frame = NUMBERS.assign(rooms=NUMBERS.rooms.astype("category"))
    saved = json.loads(
        train({"objective": "binary:logistic"}, DMatrix(frame, LABELS, enable_categorical=True)).save_raw("json")
    )
    del saved["learner"]["gradient_booster"]["model"]["cats"]
    saved["version"] = [3, 0, 0]
    model = get_installed_registry().load_model(json.dumps(saved).encode(), "model.json", False)
    with pytest.raises(cfbench.InputError, match=r"'rooms'.* 1 to 8"):
        cfbench.explain(model, NUMBERS[:5], train=NUMBERS)
    result = cfbench.explain(model, frame[:40], train=frame)
    probabilities = model.native.predict(DMatrix(result.counterfactuals, enable_categorical=True))
    assert ((probabilities > 0.5) != result.predicted).all()


def test_pipeline_finds_a_third_party_adapter_for_its_last_step():
    class OwnTree(DecisionTreeClassifier):
        def predict(self, frame):
            return super().predict(frame)

    class OwnAdapter(cfbench.ModelAdapter):
        name = "own_tree"

        def wrap(self, native):
            return ForestModel(native) if isinstance(native, OwnTree) else None

    registry = Registry()
    registry.models.classes[OwnAdapter.name] = OwnAdapter
    model = make_pipeline(StandardScaler(), OwnTree(max_depth=3)).fit(NUMBERS, LABELS)
    np.testing.assert_array_equal(cfbench.node_table(registry.wrap(model)).predict(NUMBERS), model.predict(NUMBERS))
