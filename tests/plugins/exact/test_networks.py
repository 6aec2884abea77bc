"""`exact` on scikit-learn's own linear models and networks, through `cfbench.explain`, and on edge cases."""

import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_wine
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, KBinsDiscretizer, OneHotEncoder, StandardScaler

import cfbench
from tests.plugins.exact.network_problems import RandomModel, list_counterfactuals, make_frame, run_exact

WINE, CULTIVAR = load_wine(return_X_y=True, as_frame=True)


def fit_network(frame, hidden_sizes=(12, 6), **params):
    with warnings.catch_warnings(action="ignore"):
        network = MLPClassifier(hidden_sizes, max_iter=40, learning_rate_init=0.01, random_state=0, **params)
        return make_pipeline(StandardScaler(), network).fit(frame, CULTIVAR)


def make_regressor(coefficients, frame):
    model = LinearRegression().fit(frame, np.arange(len(frame)))
    model.coef_, model.intercept_ = np.array(coefficients, dtype=float), 0.0
    return model


@pytest.mark.parametrize("first_step", [KBinsDiscretizer(4), FunctionTransformer(np.log1p)])
def test_encoding_pipeline_is_proved_and_holds_under_its_own_predict(first_step):
    frame = make_frame(np.random.default_rng(0), ["number", "missing", "category"], is_continuous=True)
    encoder = make_column_transformer(
        (first_step, ["number0"]), (SimpleImputer(), ["missing1"]), (OneHotEncoder(), ["category2"])
    )
    model = make_pipeline(encoder, LogisticRegression()).fit(frame, frame.number0 > 2.5)
    result = cfbench.explain(model, frame[:4], train=frame)
    assert result.proved.all()
    assert (model.predict(result.counterfactuals) != model.predict(frame[:4])).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("activation", ["relu", "identity"])
def test_network_is_proved_in_its_own_precision(dtype, activation):
    frame = WINE.astype(dtype)
    model = fit_network(frame, activation=activation)
    result = cfbench.explain(model, frame[::12], train=frame, continuous=list(frame))
    assert result.proved.all()
    assert (model.predict(result.counterfactuals) != model.predict(frame[::12])).all()


@pytest.mark.parametrize(
    ("activation", "distance"), [("tanh", "manhattan"), ("logistic", "euclidean"), ("relu", "mahalanobis")]
)
def test_fallback_beats_the_nearest_neighbour_and_has_a_positive_bound(activation, distance):
    model = fit_network(WINE, activation=activation)
    options = {"train": WINE, "continuous": list(WINE), "distance": distance}
    result = cfbench.explain(model, WINE[::45], **options)
    neighbours = cfbench.explain(model, WINE[::45], explainer="nearest_neighbour", **options)
    assert (result.distance < neighbours.distance).all()
    assert ((result.lower_bound > 0) & (result.lower_bound <= result.distance)).all()


def test_result_does_not_depend_on_the_batch_or_the_threads():
    model = fit_network(WINE)
    options = {"train": WINE, "continuous": list(WINE), "params": {"max_nodes": 40}}
    together = cfbench.explain(model, WINE[::30], threads=2, **options)
    alone = cfbench.explain(model, WINE[60:61], threads=1, **options)
    pd.testing.assert_frame_equal(together.counterfactuals[2:3], alone.counterfactuals, check_exact=True)


@pytest.mark.parametrize(("target", "expected"), [((12, 12), [0, 4]), ((7, 7), [2, 1]), ((1, 1), None)])
def test_interval_of_one_value_is_met_exactly_or_proved_infeasible(target, expected):
    frame = pd.DataFrame({"a": [0, 1, 2, 5], "b": [0, 5, 3, 1]})
    result = cfbench.explain(make_regressor([2, 3], frame), frame[:1], train=frame, target=target)
    if expected is None:
        assert list(result.status) == ["infeasible"]
    else:
        assert result.proved.all()
        assert result.counterfactuals.iloc[0].tolist() == expected


def test_value_beside_its_grid_point_is_not_moved_onto_it():
    frame = pd.DataFrame(np.random.default_rng(0).integers(0, 25, (400, 3)) * (1 / 24), columns=list("abc"))
    result = cfbench.explain(make_regressor([3, 2, 1], frame), frame[:60], train=frame, target=(3.01, None))
    assert result.proved.all()


class SquareRootCosts(cfbench.Distance):
    name = "square_root"

    def values(self, rows, points):
        return np.sqrt(np.abs(points - rows)).sum(axis=1)

    def compute_feature_costs(self, rows, points):
        return np.sqrt(np.abs(points - rows) / self.space.scale)

    @property
    def geometry(self):
        return cfbench.Geometry("sum")


@pytest.mark.parametrize("hidden_sizes", [(), (6,)])
def test_plugin_costs_are_proved(hidden_sizes):
    rng = np.random.default_rng(0)
    frame = make_frame(rng, ["affine", "log", "bins"], is_continuous=False)
    model = RandomModel(rng, frame, hidden_sizes, class_count=2)
    problem = cfbench.make_problem(model, frame[:4], train=frame, distance=SquareRootCosts)
    result, is_proved = run_exact(problem)
    assert is_proved.all()
    np.testing.assert_allclose(result.distance, [list_counterfactuals(problem, row)[1].min() for row in range(4)])


def test_derived_is_declined_by_name():
    frame = pd.DataFrame({"a": [1.5, 2.1, 3.7], "b": [2.2, 1.3, 4.9]}).assign(ratio=lambda frame: frame.a / frame.b)
    with pytest.raises(cfbench.Unsupported, match="derived"):
        cfbench.explain(
            make_regressor([1, 1, 1], frame), frame, train=frame, target=(9, None), derived={"ratio": "a / b"}
        )


@pytest.mark.parametrize("options", [{"count": 3}, {"max_changes": 2}, {"distance": "chebyshev"}])
def test_linear_rows_are_solved_together_and_as_one_at_a_time(options, monkeypatch):
    frame = make_frame(np.random.default_rng(3), ["affine"] * 4 + ["category"], is_continuous=True)
    model = RandomModel(np.random.default_rng(3), frame, (), class_count=2)
    problem = cfbench.make_problem(model, frame[:8], train=frame, **options)
    with monkeypatch.context() as patch:
        patch.setattr("cfbench_exact.networks.method.Method.solve_row", None)
        together, is_proved = run_exact(problem)
    assert is_proved.all()
    monkeypatch.setattr("cfbench_exact.networks.method.Method.is_linear", False)
    one_at_a_time, _ = run_exact(problem)
    np.testing.assert_allclose(*((each.alternatives or each).distance for each in (together, one_at_a_time)), rtol=2e-7)
