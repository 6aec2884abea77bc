"""With default parameters, `focus_multistart` finds valid counterfactuals."""

import io
import tracemalloc
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest
from cfbench_focus import Focus, restart_schedule
from hypothesis import given
from hypothesis import strategies as st
from sklearn.ensemble import RandomForestClassifier
from sklearn.tree import DecisionTreeClassifier

import cfbench
from cfbench.registry.plugins import get_installed_registry
from tests.plugins.focus.examples import (
    FAMILIES,
    HYPERPARAMETERS,
    INCOMPLETE,
    MIXED,
    fit_example,
    make_problem,
    needs_tensorflow,
    run_multistart,
)

FEATURE_NAMES = ["share", "income", "rate", "age", "job"]


def enumerate_optima(problem):
    """Return each row's optimal distance, by enumerating the product of the grid's intervals."""
    grid, nearest = problem.grid, []
    for index, (row, low, high) in enumerate(zip(problem.rows, *problem.space.limits(problem.rows), strict=True)):
        values = []
        for feature, value in enumerate(row):
            intervals = range(grid.offsets[feature], grid.offsets[feature + 1])
            projections = np.array(
                [cfbench.landing(grid, each, value, low[feature], high[feature]) for each in intervals]
            )
            values.append([value] if np.isnan(value) else np.append(projections[~np.isnan(projections)], value))
        points = np.stack(np.meshgrid(*map(np.unique, values)), axis=-1).reshape(-1, len(row))
        points = points[problem.space.changed(row, points).sum(axis=1) <= (problem.space.max_changes or len(row))]
        flips = problem.targets[index, problem.table.evaluate(points)[0]]
        nearest.append(problem.distance(row, points[flips]).min() if flips.any() else np.inf)
    return np.array(nearest)


@pytest.mark.parametrize(("family", "classes"), list(product(FAMILIES, [2, 3])))
def test_every_row_is_found_and_flips_after_a_csv_round_trip(family, classes):
    problem = make_problem(family, MIXED, classes)
    result = run_multistart(problem)
    assert (result.status == "found").all()
    model, train, _ = fit_example(family, MIXED, classes)
    text = problem.model.schema.decode(result.points).to_csv(index=False)
    read_back = pd.read_csv(io.StringIO(text), dtype=train.dtypes.to_dict())
    assert (model.predict(read_back) != problem.predicted).all()


@pytest.mark.parametrize("distance", ["euclidean", "manhattan"])
@pytest.mark.parametrize("family", ["decision_tree", "adaboost", "lightgbm"])
def test_distances_are_near_the_optimum(family, distance):
    problem = make_problem(family, distance=distance)
    assert 1 - 1e-6 <= run_multistart(problem).distance.sum() / enumerate_optima(problem).sum() < 1.15


@pytest.mark.parametrize("family", ["decision_tree", "xgboost", "lightgbm", "hist_gradient_boosting"])
def test_missing_values_stay_missing(family):
    problem = make_problem(family, INCOMPLETE)
    result = run_multistart(problem)
    assert (result.status == "found").all()
    np.testing.assert_array_equal(np.isnan(result.points), np.isnan(problem.rows))


@given(
    family=st.sampled_from(["decision_tree", "xgboost", "lightgbm"]),
    immutable=st.lists(st.sampled_from(FEATURE_NAMES), min_size=1, max_size=4, unique=True),
    increase_only=st.lists(st.sampled_from(["share", "age"]), unique=True),
    decrease_only=st.lists(st.sampled_from(["income", "rate"]), unique=True),
    bounds=st.sampled_from([{}, {"income": (2000, 3000)}, {"age": (20.5, 25.5), "share": (None, 0.5)}]),
    max_changes=st.sampled_from([None, 1, 2]),
    cutoff=st.sampled_from([None, 0.3, 0.6]),
)
def test_under_constraints_exactly_the_feasible_rows_are_found(family, **options):
    problem = make_problem(family, INCOMPLETE, **options).select(slice(6))
    expected = np.where(np.isfinite(enumerate_optima(problem)), "found", "not_found")
    np.testing.assert_array_equal(run_multistart(problem).status, expected)


def test_a_target_class_is_reached_in_a_multiclass_model():
    problem = make_problem("random_forest", classes=3, target=2)
    assert set(problem.predicted) == {0, 1}
    assert (problem.predict(run_multistart(problem).points) == 2).all()


@pytest.mark.parametrize("distance", ["manhattan", "cosine", "mahalanobis"])
def test_a_result_does_not_depend_on_batch_position_or_threads(distance):
    problem = make_problem("lightgbm", INCOMPLETE, distance=distance, max_changes=2, immutable=["share"])
    batched = run_multistart(problem).points
    order = np.random.default_rng(0).permutation(len(batched))
    np.testing.assert_array_equal(run_multistart(replace(problem.select(order), threads=3)).points, batched[order])
    for rows, threads in (([0], 1), ([17], 2), ([39], 8), ([3, 21], 5)):
        np.testing.assert_array_equal(
            run_multistart(replace(problem.select(rows), threads=threads)).points, batched[rows]
        )


def test_tied_votes_are_decided_as_the_native_model_does():
    _, train, rows = fit_example("random_forest")
    labels = np.random.default_rng(0).integers(2, size=len(train))
    model = RandomForestClassifier(4, random_state=0).fit(train, labels)
    assert (model.predict_proba(rows) == 0.5).any()
    assert (run_multistart(cfbench.make_problem(model, rows, train=train)).status == "found").all()


@pytest.mark.parametrize("distance", ["cosine", "mahalanobis"])
def test_constant_and_equal_columns_an_all_zero_row_and_a_row_out_of_range(distance):
    values = np.linspace(0, 1, 50)
    train = np.column_stack([values, values, np.zeros(50), values[::-1] ** 2])
    model = DecisionTreeClassifier(random_state=0).fit(train[:, :1].repeat(4, axis=1) * [1, 0, 0, 0], values > 0.5)
    result = run_multistart(
        cfbench.make_problem(model, [[0.0, 0, 0, 0], [3, 3, 0, -2]], train=train, distance=distance)
    )
    assert (result.status == "found").all()
    assert np.isfinite(result.distance).all()


def test_one_hot_columns_with_a_dropped_category():
    _, train, rows = fit_example("decision_tree", MIXED)
    train, rows = (pd.get_dummies(frame[["share", "job"]], drop_first=True) for frame in (train, rows))
    dummies = list(train.columns[1:])
    model = DecisionTreeClassifier(random_state=0).fit(train, train[dummies].any(axis=1))
    result = run_multistart(cfbench.make_problem(model, rows, train=train, one_hot={"job": dummies}))
    np.testing.assert_array_equal(result.distance, 1)


@pytest.mark.parametrize("extreme", [1e-30, 1e12])
def test_extreme_hyperparameters_give_no_invalid_candidate(extreme):
    problem = make_problem("lightgbm", INCOMPLETE, distance="squared_mahalanobis")
    for names in [*([name] for name in HYPERPARAMETERS), HYPERPARAMETERS]:
        params = HYPERPARAMETERS | dict.fromkeys(names, extreme)
        assert "invalid" not in run_multistart(problem, **params, iterations=20).status


def test_the_cosine_refinement_reduces_the_distance(monkeypatch):
    data = get_installed_registry().datasets["compas"]().load()
    train = data.table.drop(columns=data.target)
    model = DecisionTreeClassifier(max_depth=4, random_state=0).fit(train, data.table[data.target])
    problem = cfbench.make_problem(model, train[:100], train=train, distance="cosine")
    refined = run_multistart(problem).distance.mean()
    monkeypatch.setattr(restart_schedule, "COSINE_REFINEMENT", restart_schedule.INITIAL_RUN)
    assert refined < 0.95 * run_multistart(problem).distance.mean()


def test_tiny_columns_in_a_wide_range():
    rng = np.random.default_rng(0)
    train = np.vstack([rng.random((300, 3)) * 1e-3, np.ones((1, 3))])
    model = RandomForestClassifier(20, max_depth=3, random_state=0).fit(train, train.sum(axis=1) > 1.5e-3)
    assert (run_multistart(cfbench.make_problem(model, train[:30], train=train)).distance < 2e-3).all()


@pytest.mark.parametrize("options", [{"immutable": FEATURE_NAMES}, {"max_changes": 0}])
def test_nothing_is_found_where_nothing_may_change(options):
    assert (run_multistart(make_problem("xgboost", MIXED, **options)).status == "not_found").all()


@pytest.mark.parametrize("engine", ["numba", pytest.param("tensorflow", marks=needs_tensorflow)])
def test_a_model_of_one_leaf(engine):
    train = np.random.default_rng(0).random((20, 2))
    model = DecisionTreeClassifier(min_samples_split=99).fit(train, np.arange(20) < 5)
    result = run_multistart(cfbench.make_problem(model, train[:2], train=train), engine=engine, iterations=3)
    assert (result.status == "not_found").all()


def test_no_rows():
    assert run_multistart(make_problem("xgboost").select(slice(0))).points.shape == (0, 3)


def test_memory_grows_only_with_the_output():
    problem = make_problem("random_forest")

    def measure_peak(copies, iterations):
        repeated = problem.select(np.tile(np.arange(40), copies))
        tracemalloc.start()
        Focus(Focus.Params(**HYPERPARAMETERS, iterations=iterations)).explain(repeated)
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return peak_bytes

    measure_peak(1, 1)
    baseline = measure_peak(15, 5)
    assert measure_peak(15, 500) < 1.1 * baseline
    assert measure_peak(300, 5) < baseline + 2 * 300 * problem.rows.nbytes
